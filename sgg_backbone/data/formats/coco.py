"""COCO with relations: ``rel_categories`` and ``rel_annotations`` beside the usual keys."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.readers.confinement import confined, require_inside
from sgg_backbone.data.readers.folders import files_by_split, find_photos
from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.records import (
    Box,
    Category,
    Id,
    ImageRecord,
    Name,
    category_names,
    join_records,
    numbering,
    validated,
)
from sgg_backbone.data.readers.source import Source
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.stored import StoredRows
from sgg_backbone.data.vocabulary import Vocabulary, distinct_names
from sgg_backbone.io.errors import DataError, located

FILE_NAME = "_annotations.coco.json"
FEATURES_FILE, MAPS_FILE = "_features.npy", "_maps.npy"
"""COCO has no place for features, so its records give their rows in these files beside it."""


class _Image(TypedDict):
    id: Id
    file_name: NotRequired[Name]
    width: NotRequired[float | None]
    height: NotRequired[float | None]
    map_row: NotRequired[int]


class _Annotation(TypedDict):
    id: Id
    image_id: Id
    category_id: Id
    bbox: Box
    feature_row: NotRequired[int]


class _Relation(TypedDict):
    image_id: NotRequired[Id]
    subject_id: Id
    object_id: Id
    predicate_id: Id


class _File(TypedDict):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[Category]
    rel_categories: list[Category]
    rel_annotations: list[_Relation]


def _is_coco(content: Any) -> bool:
    return isinstance(content, dict) and bool(
        content.keys() & {"rel_categories", "rel_annotations"}
    )


def _read(found: list[Path], source: Source) -> Dataset:
    return read_coco(files_by_split(found), lambda _, file: source.pop_json(file), source.path)


def read_coco(files: Mapping[str, Path], load: Callable[[str, Path], Any], source: Path) -> Dataset:
    """Read one file for each split. Their categories are joined by name, not by id.

    Args:
        files: By split.
        load: Gives the parsed content of a split's file.
        source: The file or folder that the user named.
    """
    contents, classes, predicates = {}, {}, {}
    for split, file in files.items():
        with located(file):
            contents[file] = content = validated(load(split, file), _File)
            classes[file] = category_names(content["categories"], "categories")
            predicates[file] = category_names(content["rel_categories"], "rel_categories")
    vocabulary = Vocabulary.from_names(
        distinct_names(name for names in classes.values() for name in names.values()),
        distinct_names(name for names in predicates.values() for name in names.values()),
    )
    splits = {}
    for split, file in files.items():
        with located(file):
            label_of = numbering(classes[file], vocabulary.classes)
            predicate_of = numbering(predicates[file], vocabulary.predicates)
            content = contents.pop(file)
            places = (file.parent, file.parent / "images", file.parent / split)
            images = _images(content["images"], places)
            _annotate(images, content, label_of, predicate_of)
            scenes = join_records(list(images.values()), source, *places)
            splits[split] = _with_arrays(scenes, content, file.parent, source)
    return Dataset(vocabulary, splits, str(source))


def _annotate(
    images: Mapping[Id, ImageRecord],
    content: _File,
    label_of: Mapping[Id, int],
    predicate_of: Mapping[Id, int],
) -> None:
    # Some tools restart annotation ids in each image, so an id may belong to several images.
    owners: dict[Id, Id | None] = {}
    for row, box in enumerate(content["annotations"]):
        image = images.get(box["image_id"])
        if image is None:
            raise _dangling(f"annotations[{row}]", box, "image_id", "images")
        if box["category_id"] not in label_of:
            raise _dangling(f"annotations[{row}]", box, "category_id", "categories")
        if box["id"] in image.places:
            raise DataError(f"annotations[{row}] repeats the id {box['id']!r}.")
        x, y, width, height = box["bbox"]
        image.add_box(box["id"], (x, y, x + width, y + height), label_of[box["category_id"]])
        owners[box["id"]] = None if box["id"] in owners else box["image_id"]
    for row, relation in enumerate(content["rel_annotations"]):
        record = f"rel_annotations[{row}]"
        owner = relation.get("image_id", owners.get(relation["subject_id"]))
        if owner is None:
            raise _dangling(record, relation, "subject_id", "annotations of exactly one image")
        image = images.get(owner)
        if image is None:
            raise _dangling(record, relation, "image_id", "images")
        subject, object_ = map(image.places.get, (relation["subject_id"], relation["object_id"]))
        if subject is None or object_ is None:
            key = "subject_id" if subject is None else "object_id"
            raise _dangling(record, relation, key, f"annotations of image {image.name!r}")
        if relation["predicate_id"] not in predicate_of:
            raise _dangling(record, relation, "predicate_id", "rel_categories")
        image.relations.append((subject, object_, predicate_of[relation["predicate_id"]]))


def _with_arrays(scenes: Scenes, content: _File, folder: Path, source: Path) -> Scenes:
    """Return the scenes with the features and maps that their records point to, if any."""
    order = {image["id"]: place for place, image in enumerate(content["images"])}
    boxes = sorted(content["annotations"], key=lambda box: order[box["image_id"]])
    features = _rows(folder / FEATURES_FILE, boxes, "feature_row", 2, source)
    maps = _rows(folder / MAPS_FILE, content["images"], "map_row", 4, source)
    if features is None and maps is None:
        return scenes
    return replace(scenes, features=features, maps=maps)


def _rows(
    file: Path, records: Sequence[Mapping[str, Any]], key: str, ndim: int, source: Path
) -> StoredRows | None:
    if not any(key in record for record in records):
        return None
    require_inside(confined([file], source, file.parent))
    try:
        array = np.lib.format.open_memmap(file, "r")
    except Exception as error:  # NumPy's header parser has no narrower class.
        raise DataError(f"the {key} values need {file}, which cannot be read: {error}") from None
    if array.ndim != ndim or array.dtype.kind != "f":
        raise DataError(
            f"{file} must hold floats on {ndim} axes, but holds {array.dtype} of {array.shape}."
        )
    for record in records:
        if not 0 <= record.get(key, -1) < len(array):
            raise _dangling(f"id {record['id']!r}", {key: record.get(key)}, key, f"rows of {file}")
    return StoredRows(array, np.array([record[key] for record in records]))


def _images(records: Sequence[_Image], places: Sequence[Path]) -> dict[Id, ImageRecord]:
    """Return the images by id, with photos in the first of ``places`` that has any."""
    images: dict[Id, ImageRecord] = {}
    for row, record in enumerate(records):
        if record["id"] in images:
            raise DataError(f"images[{row}] repeats the id {record['id']!r}.")
        width, height = record.get("width"), record.get("height")
        name = record.get("file_name", str(record["id"]))
        images[record["id"]] = ImageRecord(name, (width, height) if width and height else None)
    names = [image.name for image in images.values()]
    for place in places:
        if any(found := find_photos([place], names)):
            for image, photo in zip(images.values(), found, strict=True):
                image.photo = photo or place / image.name
            break
    return images


def _dangling(record: str, fields: Mapping[str, Any], key: str, table: str) -> DataError:
    return DataError(f"{record} has {key} {fields[key]!r}, which is not among the {table}.")


FORMAT = Format(
    "COCO with relations, in rel_categories and rel_annotations",
    lambda source: source.json_files(_is_coco),
    _read,
    priority=-3,
)
