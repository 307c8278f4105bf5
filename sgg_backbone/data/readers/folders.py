"""Finding a data set's files, and inferring their splits, from their names."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from sgg_backbone.data.dataset import SPLITS
from sgg_backbone.data.vocabulary import name_key
from sgg_backbone.io.errors import DataError

_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def split_named(name: str) -> str | None:
    """Return the last split that a file's name mentions."""
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def folder_split(folder: Path) -> str | None:
    """Return the split of a folder such as ``Train`` or ``val2017``, but not ``test-project``."""
    name = folder.absolute().name.lower()
    return _SPLIT_WORDS.get(re.sub(r"[-_ ]?(\d+|set|split|images)$", "", name))


def files_by_split(files: Iterable[Path]) -> dict[str, Path]:
    """Infer each file's split from its own name or its folder's; with no hint, it is training."""
    found: dict[str, Path] = {}
    for file in files:
        split = split_named(file.stem) or folder_split(file.parent) or "train"
        if found.setdefault(split, file) != file:
            raise DataError(
                f"{found[split]} and {file} would both be the {split} split. "
                "Put train, val or test in the name of each file or its folder, or pass one file."
            )
    return {split: found[split] for split in SPLITS if split in found}


def visible(folder: Path) -> list[Path]:
    """List a folder, without the hidden files that editors and archivers leave."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def named(paths: Iterable[Path], pattern: str) -> list[Path]:
    """Return the paths whose names match a regular expression, in whatever letter case."""
    return [path for path in paths if re.fullmatch(pattern, path.name, re.IGNORECASE)]


def child(folder: Path, *names: str) -> Path | None:
    """Return the first of the lower-case ``names`` in ``folder``, in whatever letter case."""
    entries = {path.name.lower(): path for path in folder.iterdir()}
    return next((entries[name] for name in names if name in entries), None)


def find_photos(places: Sequence[Path], names: Sequence[str]) -> list[Path | None]:
    """Return the file that each name stands for, in the first of ``places`` that has one.

    Annotations that were made on Windows or macOS may spell a name with other capitals, accents or
    slashes than the disk does. Such a name is found too, unless several files fit it.
    """

    @cache
    def listed(folder: str) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for entry in os.listdir(folder) if os.path.isdir(folder) else ():  # noqa: PTH112, PTH208
            spellings.setdefault(name_key(entry), []).append(entry)
        return spellings

    def find(place: Path, name: str) -> Path | None:
        parent, slash, last = name.replace("\\", "/").rpartition("/")
        folder = place / (parent + slash) if slash else place
        found = listed(str(folder)).get(name_key(last), [])
        return folder / last if last in found else folder / found[0] if len(found) == 1 else None

    return [next(filter(None, (find(place, name) for place in places)), None) for name in names]


def photo_paths(places: Sequence[Path], names: Sequence[str]) -> tuple[Path, ...]:
    """Return where each named photo lies or should lie; nothing if there are no ``places``."""
    if not places:
        return ()
    found = find_photos(places, names)
    return tuple(photo or places[0] / name for photo, name in zip(found, names, strict=True))
