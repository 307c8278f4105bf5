"""What the readers of record-by-record files share."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from sgg_backbone.arrays import offsets_of
from sgg_backbone.data.dataset import SPLITS
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.vocabulary import index_of, name_key
from sgg_backbone.errors import DataError
from sgg_backbone.photos import photo_size

T = TypeVar("T")


def _not_blank(name: str) -> str:
    if not any(map(str.isprintable, "".join(name.split()))):
        raise ValueError("a name is needed")
    return name.strip()


Id = Annotated[int | str, Field(union_mode="left_to_right")]
"""``7``, ``7.0`` and ``"7"`` are one id; any other text is an id too."""
Name = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_not_blank)]
Box = tuple[float, float, float, float]

_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def validated(content: Any, schema: type[T]) -> T:
    """Return parsed JSON as ``schema``, or name the first record that does not fit it."""
    try:
        return _adapter(schema).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        record = "".join(f"[{part!r}]" for part in first["loc"]) or "the top level"
        found = "" if first["type"] == "missing" else f", but found {first['input']!r:.60}"
        raise DataError(f"at {record}: {first['msg']}{found}.") from None


def split_named(name: str) -> str | None:
    """Return the last split that a file's name mentions."""
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def folder_split(folder: Path) -> str | None:
    """Return the split of a folder such as ``Train`` or ``val2017``, but not ``test-project``."""
    name = folder.absolute().name.lower()
    return _SPLIT_WORDS.get(re.sub(r"[-_ ]?(\d+|set|split|images)$", "", name))


def files_by_split(files: Iterable[Path]) -> dict[str, Path]:
    """Tell each file's split from its own name or its folder's; with no hint, it is training."""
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


def numbering(names: Mapping[Any, str], vocabulary: Sequence[str]) -> dict[Any, int]:
    """Map a file's ids to the indices of their names in ``vocabulary``, if it has them."""
    index = index_of(vocabulary)
    return {id_: index[key] for id_, name in names.items() if (key := name_key(name)) in index}


@dataclass(slots=True)
class ImageRecord:
    """One image, while its boxes and relations are being collected."""

    name: str
    size: tuple[float, float] | None = None
    photo: Path | None = None
    boxes: list[Box] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    relations: list[tuple[int, int, int]] = field(default_factory=list)
    places: dict[Hashable, int] = field(default_factory=dict)

    def add_box(self, identity: Hashable, box: Box, label: int) -> int:
        """Return the index of the box called ``identity``, adding it if it is new."""
        place = self.places.setdefault(identity, len(self.boxes))
        if place == len(self.boxes):
            self.boxes.append(box)
            self.labels.append(label)
        return place


def join_records(images: Sequence[ImageRecord]) -> Scenes:
    """Return the images as one split."""
    photos = tuple(image.photo for image in images if image.photo)
    sizes = [i.size or (photo_size(i.photo) if i.photo else (np.nan, np.nan)) for i in images]
    return Scenes(
        boxes=np.array([box for image in images for box in image.boxes]),
        labels=np.array([label for image in images for label in image.labels]),
        box_offsets=offsets_of([len(image.boxes) for image in images]),
        relations=np.array([relation for image in images for relation in image.relations]),
        relation_offsets=offsets_of([len(image.relations) for image in images]),
        sizes=np.array(sizes),
        names=tuple(image.name for image in images),
        photos=photos or None,
    )
