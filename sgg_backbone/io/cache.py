"""The cache folder, and cached content hashes of files."""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from sgg_backbone.io.files import atomic_write

# A file newer than this could change again with no change in its timestamp, so it is not cached.
_SETTLING_SECONDS = 2.0


def cache_folder() -> Path:
    """Return ``$QPHEAD_CACHE``, or else the user's cache folder."""
    return Path(os.environ.get("QPHEAD_CACHE") or user_cache_path("qphead")).expanduser()


def content_digest(files: Sequence[Path]) -> bytes:
    """Return the SHA-256 of the files' SHA-256s, in order. One that cannot be read has zeros."""
    return hashlib.sha256(b"".join(each or bytes(32) for each in file_digests(files))).digest()


def file_digests(files: Sequence[Path]) -> Sequence[bytes | None]:
    """Return each file's SHA-256, or None for one that cannot be read."""
    return read_once("sha256", files, _file_digest, 32)


def read_once(
    kind: str, files: Sequence[Path], read: Callable[[Path], bytes | None], length: int
) -> Sequence[bytes | None]:
    """Return what ``read`` gives for each file: ``length`` bytes, or None if it fails.

    As in Git's index, results are cached under ``kind`` and the files' paths, sizes, inodes and
    timestamps, so that unchanged files are read only once. The timestamps include ``ctime``, which
    no program can set back. Windows has no such timestamp, so nothing is cached there.
    """
    state, latest = hashlib.sha256(kind.encode()), 0.0
    for file in files:
        marks: tuple[int, ...] = ()
        with suppress(OSError, ValueError):
            status = file.stat()
            marks = status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
            latest = max(latest, status.st_ctime)
        state.update(ascii((str(file), marks)).encode())
    memo = cache_folder() / "digests" / state.hexdigest()
    with suppress(OSError):
        if len(joined := memo.read_bytes()) == length * len(files):
            return [joined[start : start + length] for start in range(0, len(joined), length)]
    settled = time.time() - latest >= _SETTLING_SECONDS and sys.platform != "win32"
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(read, files))
    if settled and results and all(results):
        with suppress(OSError), atomic_write(memo) as temporary:  # The cache may be read-only.
            temporary.write_bytes(b"".join(filter(None, results)))
    return results


def _file_digest(file: Path) -> bytes | None:
    with suppress(OSError):
        if file.is_file():  # Reading a pipe or a device may never end.
            with file.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").digest()
    return None
