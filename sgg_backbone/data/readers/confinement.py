"""Path-traversal checks: a data set may only refer to files in the user's own data folders."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from sgg_backbone.io.errors import DataError, listing

FOLDERS_VARIABLE = "QPHEAD_DATA_FOLDERS"


def require_inside(files: Iterable[Path | None], source: Path, *others: Path) -> None:
    """Refuse files that ``..``, an absolute path or a link puts outside the user's folders.

    Annotations come from other people, and must not get a private file opened or copied.

    Args:
        files: The paths that the data leads to. They need not exist.
        source: The folder that the user named, or a file in it.
        others: Further folders to allow, with no links in their paths. Those that
            ``$QPHEAD_DATA_FOLDERS`` lists are always allowed.
    """
    named = [source if source.is_dir() else source.parent]
    named += map(Path, filter(None, os.environ.get(FOLDERS_VARIABLE, "").split(os.pathsep)))
    folders = [*(folder.expanduser().resolve() for folder in named), *others]

    @cache
    def allowed(folder: str) -> bool:
        # No file has a null byte in its path, and realpath refuses one.
        return "\0" in folder or any(map(Path(os.path.realpath(folder)).is_relative_to, folders))

    # Plain strings, since a data set may have a hundred thousand photos in a few folders.
    paths = map(str, filter(None, files))
    targets = (os.path.realpath(p) if os.path.islink(p) else p for p in paths)  # noqa: PTH114
    outside = [path for path in targets if not allowed(os.path.dirname(path))]  # noqa: PTH120
    if outside:
        raise DataError(
            f"The files that data names must lie inside {folders[0]}, but {len(outside):,} lie "
            f"outside it. Move them there or, if they are yours to use, list their folder in "
            f"the environment variable {FOLDERS_VARIABLE}:"
            + listing([os.path.realpath(path) for path in outside[:5]])
        )
