"""Memory-mapped arrays that are filled photo by photo, and can be stopped at any time."""

import hashlib
import json
import math
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import track

from sgg_backbone.errors import DataError
from sgg_backbone.features.networks import NetworkName
from sgg_backbone.files import atomic_write, read_json

FORMAT_VERSION = 1

T = TypeVar("T")
Layout = dict[str, tuple[tuple[int, ...], type]]
"""The shape and dtype of each array."""

_SAVE_SECONDS = 10
_READ_AHEAD = 4
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def cache_folder() -> Path:
    """Return where stores are kept: ``$QPHEAD_CACHE``, or else the user's cache folder."""
    return Path(os.environ.get("QPHEAD_CACHE") or user_cache_path("qphead")).expanduser()


class Store:
    """What one network gives for some photos. docs/photos.md describes the files.

    The folder is named by a hash of all that the arrays depend on, so stale values are never read.
    A file counts as the same while its name, length and time of change are.

    Args:
        kind: What it holds, such as "features".
        network: What makes it.
        photos: One for each image.
        inputs: Other arrays that the result depends on.
    """

    def __init__(
        self, kind: str, network: NetworkName, photos: Sequence[Path], *inputs: np.ndarray
    ) -> None:
        self.kind, self.network, self.photos = kind, network, photos
        weights = sorted(filter(Path.is_file, network.folder.iterdir())) if network.folder else []
        digest = hashlib.sha256(f"{FORMAT_VERSION} {network}".encode(errors="replace"))
        for file in (*weights, *photos):
            with suppress(OSError):  # The key of a missing photo fits no finished store.
                status = file.stat()
                digest.update(ascii((file.name, status.st_size, status.st_mtime_ns)).encode())
        for array in inputs:
            digest.update(array.tobytes())
        label = re.sub(r"[^\w.@-]", "_", Path(str(network)).name)[:60]
        self.path = cache_folder() / kind / f"{label}-{digest.hexdigest()[:20]}"
        self._manifest = self.path / "store.json"

    @property
    def notes(self) -> dict[str, Any]:
        """The manifest; empty before the store is begun."""
        return read_json(self._manifest) if self._manifest.exists() else {}

    @property
    def finished(self) -> bool:
        """Whether every photo is in it."""
        return self.notes.get("done") == len(self.photos)

    def array(self, name: str, mode: Any = "r") -> np.memmap:
        """Map one of its arrays."""
        try:
            return np.load(self.path / f"{name}.npy", mode)
        except (OSError, ValueError, EOFError) as error:
            raise DataError(
                f"{self.path} is damaged: {error}. Delete it to build it anew."
            ) from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the one writer; a second waits, and then finds the work done."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OSError(
                f"{self.path} cannot be made: {error.strerror}. Set QPHEAD_CACHE to another folder."
            ) from None
        with FileLock(self.path / ".lock"):
            yield

    def fill(
        self,
        layout: Layout,
        notes: dict[str, Any],
        prepare: Callable[[Path], T],
        write: Callable[[dict[str, np.memmap], int, T], None],
    ) -> None:
        """Go through the photos that are not yet done, while `locked`.

        Args:
            layout: The arrays.
            notes: To keep in the manifest.
            prepare: Reads a photo. It runs in other threads, ahead of ``write``.
            write: Puts the result for an image, given by its number, into the arrays.
        """
        total, done = len(self.photos), self.notes.get("done", 0)
        arrays = {name: self.array(name, "r+") for name in layout} if done else self._create(layout)
        notes = {"format_version": FORMAT_VERSION, "network": str(self.network)} | notes

        def save() -> None:
            for array in arrays.values():
                array.flush()
            with atomic_write(self._manifest) as temporary:
                temporary.write_text(json.dumps(notes | {"images": total, "done": done}, indent=2))

        _console.print(f"Storing the {self.kind} of {total - done:,} photos in {self.path}")
        prepared = _read_ahead(prepare, self.photos[done:])
        bar = {"console": _console, "transient": True, "disable": not _console.is_terminal}
        saved = time.monotonic()
        try:
            for item in track(prepared, self.kind.capitalize(), total, done, **bar):  # type: ignore[arg-type]
                write(arrays, done, item)
                done += 1
                if time.monotonic() > saved + _SAVE_SECONDS:
                    save()
                    saved = time.monotonic()
        finally:
            save()

    def _create(self, layout: Layout) -> dict[str, np.memmap]:
        # A full disk under a memory map kills the process with no message.
        needed = sum(math.prod(shape) * np.dtype(kind).itemsize for shape, kind in layout.values())
        if needed > (free := shutil.disk_usage(self.path).free):
            raise OSError(
                f"{self.path} needs {needed / 1e9:.1f} GB, but {free / 1e9:.1f} GB are free. "
                "Set QPHEAD_CACHE to a folder on a larger disk."
            )
        return {
            name: np.lib.format.open_memmap(self.path / f"{name}.npy", "w+", dtype, shape)
            for name, (shape, dtype) in layout.items()
        }


def _read_ahead(prepare: Callable[[Path], T], photos: Sequence[Path]) -> Iterator[T]:
    with ThreadPoolExecutor(2) as pool:
        waiting: deque[Future[T]] = deque()
        for photo in photos:
            waiting.append(pool.submit(prepare, photo))
            if len(waiting) > _READ_AHEAD:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
