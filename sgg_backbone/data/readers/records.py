"""Validating JSON records, and collecting them into scenes."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from sgg_backbone.data.readers.confinement import confined
from sgg_backbone.data.readers.folders import photo_paths
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.vocabulary import index_of, name_key, tidy
from sgg_backbone.io.arrays import offsets_of
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.io.files import read_json
from sgg_backbone.io.photos import photo_size

T = TypeVar("T")


def _not_blank(name: str) -> str:
    if not tidy(name):
        raise ValueError("a name is needed")
    return name.strip()


Id = Annotated[int | str, Field(union_mode="left_to_right")]
"""``7``, ``7.0`` and ``"7"`` are one id; any other text is an id too."""
Name = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_not_blank)]
Box = tuple[float, float, float, float]


class Category(TypedDict):
    """A row of COCO's ``categories``."""

    id: Id
    name: Name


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


def has_record(content: Any, *keys: str) -> bool:
    """Whether parsed JSON is a list in which some record has all the ``keys``."""
    return isinstance(content, list) and any(
        isinstance(record, dict) and all(key in record for key in keys) for record in content
    )


def read_records(file: Path, schema: type[T]) -> T:
    """Read a JSON file, and validate it against ``schema``."""
    content = read_json(file)
    with located(file):
        return validated(content, schema)


def category_names(categories: Sequence[Category], key: str) -> dict[Id, str]:
    """Return the names in the table ``key`` by id, with numeric ids in rising order."""
    names: dict[Id, str] = {}
    for row, category in enumerate(categories):
        if names.setdefault(category["id"], category["name"]) != category["name"]:
            raise DataError(f"{key}[{row}] repeats the id {category['id']!r}.")
    return dict(sorted(names.items(), key=lambda item: (isinstance(item[0], str), item[0])))


def numbering(names: Mapping[Any, str], vocabulary: Sequence[str]) -> dict[Any, int]:
    """Map a file's ids to the indices of their names in ``vocabulary``, if it has them."""
    index = index_of(vocabulary)
    return {id_: index[key] for id_, name in names.items() if (key := name_key(name)) in index}


def look_up(table: Mapping[int, T], number: int, kind: str) -> T:
    """Return the entry for an index into a list of names."""
    if number not in table:
        raise DataError(f"{kind} {number} is not among the {len(table)} listed, counted from 0.")
    return table[number]


def check_ends(relations: Iterable[Sequence[int]], num_boxes: int) -> None:
    """Refuse a relation whose first two numbers are not indices of an image's boxes."""
    for row, (subject, object_, *_) in enumerate(relations):
        if not (0 <= subject < num_boxes and 0 <= object_ < num_boxes):
            raise DataError(
                f"relation {row} joins boxes {subject} and {object_}, but the image has "
                f"{num_boxes}, counted from 0."
            )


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


def join_with_photos(images: Sequence[ImageRecord], source: Path, places: Iterable[Path]) -> Scenes:
    """Return the images as one split, with the photos of their names in any of ``places``."""
    folders = list(filter(Path.is_dir, places))
    photos = photo_paths(folders, [image.name for image in images])
    for image, photo in zip(images, photos, strict=False):
        image.photo = photo
    return join_records(images, source, *folders)


def join_records(images: Sequence[ImageRecord], *folders: Path) -> Scenes:
    """Return the images as one split, with their photos `confined` to ``folders``."""
    photos = confined((image.photo for image in images if image.photo), *folders)
    sizes = [
        image.size or (photo_size(photos[i]) if photos else (np.nan, np.nan))
        for i, image in enumerate(images)
    ]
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
