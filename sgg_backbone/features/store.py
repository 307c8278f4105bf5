"""The on-disk cache of features and detections, which is filled photo by photo and can resume."""

import hashlib
import math
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock, Timeout

from sgg_backbone.features.networks import NetworkName
from sgg_backbone.io.cache import cache_folder, content_digest
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import read_json, write_json, writing
from sgg_backbone.io.progress import console, with_bar

FORMAT_VERSION = 1

T = TypeVar("T")
Layout = dict[str, tuple[tuple[int, ...], type]]
"""The shape and dtype of each array."""
Pieces = dict[str, tuple[int, Any]]
"""What one photo adds to each array: its first row there, and the values."""

_SAVE_SECONDS = 10
_READ_AHEAD = 4


class Store:
    """One network's cached outputs for a list of photos. docs/photos.md describes the files.

    The folder is named by a hash of all that the arrays depend on, so stale values are never read.
    Photos and local weights count by their content, so a copy of the data finds the same store.

    Args:
        kind: What it holds, such as "features".
        network: The network that computes it.
        photos: One for each image.
        inputs: Other arrays that the result depends on.
    """

    def __init__(
        self, kind: str, network: NetworkName, photos: Sequence[Path], *inputs: np.ndarray
    ) -> None:
        self.kind, self.network, self.photos = kind, network, photos
        weights = sorted(filter(Path.is_file, network.folder.iterdir())) if network.folder else []
        name = Path(str(network)).name if network.folder else str(network)
        digest = hashlib.sha256(f"{FORMAT_VERSION} {name}".encode(errors="replace"))
        for files in filter(None, (weights, photos)):
            digest.update(content_digest(files))
        for array in inputs:
            digest.update(array.tobytes())
        label = re.sub(r"[^\w.@-]", "_", Path(name).name)[:60]
        self.path = cache_folder() / kind / f"{label}-{digest.hexdigest()[:20]}"
        self._manifest = self.path / "store.json"

    @property
    def notes(self) -> dict[str, Any]:
        """The manifest; empty before the store is begun."""
        if not self._manifest.exists():
            return {}
        with self._damage():
            notes = read_json(self._manifest)
            if not 0 <= notes["done"] <= len(self.photos):
                raise ValueError(f"it counts {notes['done']} of {len(self.photos)} photos")
            return notes

    @property
    def finished(self) -> bool:
        """Whether every photo is in it."""
        return self.notes.get("done") == len(self.photos)

    def array(self, name: str) -> np.memmap:
        """Return one of its arrays as a read-only memory map."""
        with self._damage():
            return np.lib.format.open_memmap(self.path / f"{name}.npy", "r")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the file lock. A second process waits for it, and then finds the work done."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OSError(
                f"{self.path} cannot be made: {error.strerror}. Set QPHEAD_CACHE to another folder."
            ) from None
        lock = FileLock(self.path / ".lock")
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            console.print(f"Waiting for another process, which is writing {self.path}")
            held = lock.acquire()
        with held:
            yield

    def fill(
        self,
        layout: Layout,
        notes: dict[str, Any],
        prepare: Callable[[int], T],
        compute: Callable[[int, T], Pieces],
    ) -> None:
        """Compute and store the photos that are not yet done. Call it inside `locked`.

        Args:
            layout: The arrays.
            notes: To keep in the manifest.
            prepare: Reads an image's photo, given its number. It runs in other threads, ahead of
                ``compute``.
            compute: Gives the result for an image, from its number and its prepared photo.
        """
        total, done = len(self.photos), self.notes.get("done", 0)
        if not done:
            self._create(layout)
        arrays = {name: self.array(name) for name in layout}
        notes = {"format_version": FORMAT_VERSION, "network": str(self.network)} | notes
        console.print(
            f"Storing the {self.kind} of {total - done:,} photos in {self.path}. "
            "If this is stopped, the same command resumes it."
        )
        prepared = _read_ahead(prepare, range(done, total))
        # Not through the memory maps: under one, a full disk kills the process with no message.
        with writing(self.path), ExitStack() as stack:
            files = {n: stack.enter_context((self.path / f"{n}.npy").open("rb+")) for n in layout}

            def save() -> None:
                for file in files.values():
                    file.flush()
                    os.fsync(file.fileno())
                write_json(self._manifest, notes | {"images": total, "done": done}, indent=2)

            stack.callback(save)
            saved = time.monotonic()
            for item in with_bar(prepared, self.kind.capitalize(), total, done):
                for name, (row, values) in compute(done, item).items():
                    array = arrays[name]
                    files[name].seek(array.offset + int(row) * array.strides[0])
                    files[name].write(np.asarray(values, array.dtype).tobytes())
                done += 1
                if time.monotonic() > saved + _SAVE_SECONDS:
                    save()
                    saved = time.monotonic()

    def _create(self, layout: Layout) -> None:
        for name in layout:  # A process that was killed before its first save may have left them.
            (self.path / f"{name}.npy").unlink(missing_ok=True)
        needed = sum(math.prod(shape) * np.dtype(kind).itemsize for shape, kind in layout.values())
        if needed > (free := shutil.disk_usage(self.path).free):
            raise OSError(
                f"{self.path} needs {needed / 1e6:,.1f} MB, but {free / 1e6:,.1f} MB are free. "
                "Set QPHEAD_CACHE to a folder on a larger disk."
            )
        with writing(self.path):
            for name, (shape, dtype) in layout.items():
                np.lib.format.open_memmap(self.path / f"{name}.npy", "w+", dtype, shape)

    @contextmanager
    def _damage(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, EOFError, KeyError, TypeError) as error:
            raise DataError(
                f"{self.path} is damaged: {error}. Delete it to have it rebuilt."
            ) from None


def _read_ahead(prepare: Callable[[int], T], images: range) -> Iterator[T]:
    with ThreadPoolExecutor(2) as pool:
        waiting: deque[Future[T]] = deque()
        for image in images:
            waiting.append(pool.submit(prepare, image))
            if len(waiting) > _READ_AHEAD:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
