"""File locks, atomic writes and corruption errors for run and study folders."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import atomic_write, read_json

T = TypeVar("T")

COPY_AGAIN = "Copy the run again."
# What `atomic_write` leaves if its process is killed.
_PARTIAL = f".{'[0-9a-f]' * 32}.partial*"


@contextmanager
def write_lock(folder: Path, activity: str, inner: Sequence[str] = ()) -> Iterator[None]:
    """Make a folder, lock it, and clear away a killed writer's temporary files.

    The system frees the lock if the process dies.

    Args:
        folder: Where to write.
        activity: What the writer does, for messages.
        inner: Glob patterns of the folders within it that are written to, the outer ones first.
            Symbolic links are refused, since they could redirect the writes to any place.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _refuse_links([folder / ".lock"])
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise BlockingIOError(
            f"Another process is {activity} in {folder}. Wait for it, or use another folder."
        ) from None
    with lock:
        places = [place for pattern in inner for place in folder.glob(pattern)]
        _refuse_links(places)
        for place in filter(Path.is_dir, [folder, *places]):
            for leftover in place.glob(_PARTIAL):
                leftover.unlink()
        yield


def _refuse_links(paths: Sequence[Path]) -> None:
    if link := next(filter(Path.is_symlink, paths), None):
        raise DataError(
            f"{link} is a link, and qphead writes nothing outside the folder that you name. "
            "Remove it, or put what it points to in its place."
        )


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any) -> None:
    """Store tensors with JSON ``notes`` in one file, so that one atomic write covers both."""
    # Copies, because safetensors refuses tied weights, which share their memory.
    plain = {key: each.detach().to("cpu", copy=True).contiguous() for key, each in tensors.items()}
    with atomic_write(path) as temporary:
        temporary.write_bytes(save(plain, {"qphead": json.dumps(notes)}))


def require_file(path: Path, advice: str = COPY_AGAIN) -> None:
    """Raise an error with this advice if a stored file is missing."""
    if not path.exists():
        raise DataError(f"{path} is missing. {advice}")


def read_tensors(path: Path, advice: str = COPY_AGAIN) -> tuple[dict[str, Tensor], Any]:
    """Return the tensors and notes that `write_tensors` stored."""
    require_file(path, advice)
    with reporting_corruption(path, advice), safe_open(path, "pt") as file:
        return file.get_tensors(), json.loads(file.metadata()["qphead"])


def read_parsed(path: Path, parse: Callable[[Any], T], advice: str = COPY_AGAIN) -> T:
    """Read a JSON file, and return ``parse(content)``."""
    try:
        content = read_json(path)
    except DataError as error:
        raise DataError(f"{error} {advice}") from None
    with reporting_corruption(path, advice):
        return parse(content)


def require_version(path: Path, version: int, advice: str = COPY_AGAIN) -> None:
    """Refuse a JSON file with another ``format_version``."""
    if (found := read_parsed(path, lambda content: content["format_version"], advice)) != version:
        raise DataError(
            f"{path} has format version {found!r}, but this qphead reads version {version}. "
            "Upgrade qphead."
        )


@contextmanager
def reporting_corruption(path: Path, advice: str = COPY_AGAIN) -> Iterator[None]:
    """Turn any error in parsing a file into a `DataError` that names the file."""
    try:
        yield
    except (ValueError, TypeError, LookupError, RuntimeError, SafetensorError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(f"{path} is damaged or cut off: {cause}. {advice}") from None
