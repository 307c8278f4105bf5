"""Reading JSON and text, and atomic writes of files and folders."""

import errno
import json
import os
import re
import shutil
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock, Timeout

from sgg_backbone.io.errors import DataError


def read_json(path: str | Path) -> Any:
    """Return the content of a JSON file in UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        return parse_json(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path}: not Unicode text (byte {error.start}). Save it as UTF-8."
        ) from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: not valid JSON, or cut off: {error}.") from None


def parse_json(text: str | bytes) -> Any:
    """Return the content of JSON text, or raise a `ValueError`."""
    return json.loads(text, object_pairs_hook=_without_conflicts)


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a key with two values, of which ``json`` would silently keep the last."""
    content = dict(pairs)
    if len(content) < len(pairs):
        for key, value in pairs:
            if value is not content[key] and value != content[key]:
                raise ValueError(f"the key {key!r} has two different values")
    return content


JSON_DECODER = json.JSONDecoder(object_pairs_hook=_without_conflicts)
"""Parses as `parse_json` does."""


def open_text(path: str | Path, errors: str = "strict") -> TextIO:
    """Open text in any encoding that `read_json` takes, with its line ends as they are."""
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from None
    return path.open(encoding=encoding, errors=errors, newline="")


def write_json(path: str | Path, content: Any, indent: int | None = None) -> None:
    """Write strict JSON atomically."""
    separators = (",", ":") if indent is None else None
    text = json.dumps(content, indent=indent, separators=separators, allow_nan=False)
    with atomic_write(path) as temporary:
        temporary.write_text(text + "\n")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add ``path`` and advice to a disk-full error, which by itself names no file."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        cause = os.strerror(error.errno)
        raise OSError(
            error.errno, f"{path} could not be written: {cause}. Make room, and run again."
        ) from None


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces ``path`` if the block succeeds.

    The temporary file is hidden and keeps the suffix, for writers that choose a format by it::

        with atomic_write(folder / "curves.png") as temporary:
            figure.savefig(temporary)
    """
    path = Path(path)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def staged_folder(folder: str | Path, job: str, *, resume: bool) -> Iterator[Path]:
    """Yield a hidden folder that becomes ``folder``, which must be new or empty, on success.

    A file lock keeps other writers out. With ``resume``, a failed ``job`` keeps its partial files.
    """
    folder = Path(folder).expanduser().resolve()
    if folder == Path.cwd() or os.path.ismount(folder):
        raise DataError(
            f"{folder} is the working folder or a mounted volume, so the result cannot take its "
            f"place. Choose a new folder in it, such as {folder / 'data'}."
        )
    staging = folder.with_name(f".{folder.name}.{job}.partial")
    lock = FileLock(folder.with_name(f".{folder.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise DataError(f"Another process is writing {folder}. Let it finish.") from None
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise DataError(f"{folder} already exists and is not empty. Choose a new folder.")
        if not resume:
            shutil.rmtree(staging, ignore_errors=True)
        with writing(folder):
            staging.mkdir(exist_ok=True)
            yield staging
        staging.replace(folder)
    finally:
        if not resume:
            shutil.rmtree(staging, ignore_errors=True)
        if folder.exists():  # The lock is no longer needed: a full folder is refused above.
            Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def safe_name(name: str, taken: set[str]) -> str:
    """Return a plain file name like ``name``, which is not in ``taken`` and is added to it."""
    last = unicodedata.normalize("NFC", re.split(r"[/\\]", name)[-1])
    # Letters, numbers, and the marks that scripts such as Devanagari write vowels with.
    plain = "".join(
        c if unicodedata.category(c)[0] in "LNM" or c in " .()+-" else "_" for c in last
    )
    stem = plain.encode()[-200:].decode(errors="ignore").strip(". ") or "image"
    # A photo must not be mistaken for an annotation file.
    candidate = f"{stem}_" if stem.lower().endswith((".json", ".h5", ".hdf5", ".npz")) else stem
    while candidate.casefold() in taken:
        candidate = f"{len(taken)}-{candidate}"
    taken.add(candidate.casefold())
    return candidate
