"""Finding an image by a name that another tool, machine or person gave it."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

from sgg_backbone.data.vocabulary import name_key
from sgg_backbone.io.photos import SUFFIXES

# Any other full stop is part of the name, as in "frame.001".
_EXTENSIONS = {*SUFFIXES, ".heic", ".heif", ".json", ".npy", ".npz", ".pt", ".pth"}


class NameIndex:
    """Paths of images, in which letter case, the extension and leading folders may differ."""

    def __init__(self, names: Iterable[str | PurePath]) -> None:
        self._paths = [_parsed(name) for name in names]
        # By a shared ending, the paths with each further part. It is filled as it is needed.
        self._branches: dict[tuple[str, ...], dict[str, list[int]]] = {}

    def nearest(self, name: str | PurePath) -> list[int]:
        """Return the paths with this file name that share the most folders with it.

        Of several, those with its extension are preferred, and then those with none.
        """
        parts, extension = _parsed(name)
        found: list[int] = []
        for depth, part in enumerate(parts):
            if (branches := self._branches.get(parts[:depth])) is None:
                branches = self._branches[parts[:depth]] = defaultdict(list)
                for each in found if depth else range(len(self._paths)):
                    if len(own := self._paths[each][0]) > depth:
                        branches[own[depth]].append(each)
            if part not in branches:
                break
            if len(found := branches[part]) == 1:
                break
        for wanted in (extension, ""):
            if same := [each for each in found if self._paths[each][1] == wanted]:
                return same
        return list(found)


def _parsed(name: str | PurePath) -> tuple[tuple[str, ...], str]:
    """Return a path's parts, from the file's stem to its first folder, and its extension."""
    *folders, last = map(str.strip, name_key(str(name)).replace("\\", "/").split("/"))
    stem, dot, ending = last.rpartition(".")
    extension = dot + ending if dot + ending in _EXTENSIONS else ""
    return (stem if extension else last, *filter(None, reversed(folders))), extension
