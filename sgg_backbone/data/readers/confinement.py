"""Path-traversal checks: a data set may only refer to files in the user's own data folders."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from sgg_backbone.io.errors import DataError, listing

FOLDERS_VARIABLE = "QPHEAD_DATA_FOLDERS"

# No file can lie under the null device. The name after this is the real path, in hexadecimal.
_BLOCKED = str(Path(os.devnull, "outside-"))


def confined(files: Iterable[Path], source: Path, *places: Path) -> tuple[Path, ...]:
    """Replace each file outside the user's folders with a path that cannot be opened.

    Annotations come from other people, and must not get a private file opened or copied through
    ``..``, an absolute path or a link. They stay usable without it; see `require_inside`.

    Args:
        files: The paths that the data leads to. They need not exist.
        source: The folder that the user named, or a file in it.
        places: Where the format keeps its files. The user may have linked these to any folder.
            The folders that ``$QPHEAD_DATA_FOLDERS`` lists are allowed too.
    """
    named = [source if source.is_dir() else source.parent, *places]
    named += map(Path, filter(None, os.environ.get(FOLDERS_VARIABLE, "").split(os.pathsep)))
    folders = [os.path.realpath(folder.expanduser()) for folder in named]

    @cache
    def allowed(folder: str) -> bool:
        # No file has a null byte in its path, and realpath refuses one.
        return "\0" in folder or any(map(Path(os.path.realpath(folder)).is_relative_to, folders))

    def checked(file: Path) -> Path:
        # Plain strings, since a data set may have a hundred thousand photos in a few folders.
        path = os.path.realpath(file) if os.path.islink(file) else str(file)  # noqa: PTH114
        if "\0" in path or allowed(os.path.dirname(path)):  # noqa: PTH120
            return file
        return Path(_BLOCKED + os.fsencode(os.path.realpath(path)).hex())

    return tuple(map(checked, files))


def blocked_target(file: Path) -> str | None:
    """Return the outside file that `confined` replaced with ``file``; None for any other path."""
    name = str(file)
    return os.fsdecode(bytes.fromhex(name[len(_BLOCKED) :])) if name.startswith(_BLOCKED) else None


def require_inside(files: Iterable[Path]) -> None:
    """Refuse to go on with files that `confined` found outside the user's folders."""
    if outside := list(filter(None, map(blocked_target, files))):
        raise DataError(
            "The files that data names must lie inside its folder or its photo folders, but "
            f"{len(outside):,} lie outside, through '..', an absolute path or a link. Move them "
            "there or, if they are yours to use, list their folder in the environment variable "
            f"{FOLDERS_VARIABLE}:" + listing(outside[:5])
        )
