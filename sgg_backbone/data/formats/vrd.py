"""The Stanford Visual Relationship Detection format (Lu et al., ECCV 2016)."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from typing_extensions import TypedDict

from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.readers.folders import child, files_by_split, find_photos
from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.records import (
    Box,
    ImageRecord,
    Name,
    has_record,
    join_records,
    look_up,
    numbering,
    read_records,
    validated,
)
from sgg_backbone.data.readers.source import Source
from sgg_backbone.data.vocabulary import Vocabulary, distinct_names
from sgg_backbone.io.errors import DataError, located


class _Object(TypedDict):
    category: int
    bbox: Box


class _Relation(TypedDict):
    subject: _Object
    predicate: int
    object: _Object


class _Size(TypedDict):
    width: float
    height: float


def _is_vrd(content: Any) -> bool:
    """Whether it maps names to lists of relations, which may all be empty."""
    if not isinstance(content, dict):
        return False
    lists = content.values()
    empty = all(each == [] for each in lists) and "annotations" not in content  # That is COCO.
    return empty or any(has_record(each, "subject", "predicate", "object") for each in lists)


def _read(files: list[Path], source: Source) -> Dataset:
    """Read annotation files, with ``objects.json`` and ``predicates.json`` beside them."""
    folder = files[0].parent
    classes, predicates = _names(folder, "objects.json"), _names(folder, "predicates.json")
    vocabulary = Vocabulary.from_names(distinct_names(classes), distinct_names(predicates))
    label_of = numbering(dict(enumerate(classes)), vocabulary.classes)
    predicate_of = numbering(dict(enumerate(predicates)), vocabulary.predicates)
    splits = {}
    for split, file in files_by_split(files).items():
        sizes = _sizes(child(folder, f"{split}_image_metadata.json"))
        photos = _photo_folder(folder, split)
        with located(file):
            images = _images(source.pop_json(file), label_of, predicate_of, sizes, photos)
            splits[split] = join_records(images, source.path, *filter(None, [photos]))
    return Dataset(vocabulary, splits, str(source.path))


def _images(
    content: Any,
    label_of: Mapping[int, int],
    predicate_of: Mapping[int, int],
    sizes: Mapping[str, tuple[float, float]],
    photos: Path | None,
) -> list[ImageRecord]:
    records = validated(content, dict[Name, list[_Relation]])
    if len(records) < len(content):
        raise DataError("two images' names differ only in the spaces around them. Rename one.")
    images, found = [], find_photos([photos] if photos else [], list(records))
    for (name, relations), photo in zip(records.items(), found, strict=True):
        size = sizes.get(name) or sizes.get(PurePath(name).stem)
        image = ImageRecord(name, size, photo or (photos and photos / name))
        for row, relation in enumerate(relations):
            try:
                subject = _add_object(image, relation["subject"], label_of)
                object_ = _add_object(image, relation["object"], label_of)
                predicate = look_up(predicate_of, relation["predicate"], "predicate")
            except DataError as error:
                raise DataError(f"image {name!r}, relation {row}: {error}") from None
            image.relations.append((subject, object_, predicate))
        images.append(image)
    return images


def _add_object(image: ImageRecord, record: _Object, label_of: Mapping[int, int]) -> int:
    top, bottom, left, right = record["bbox"]
    box, label = (left, top, right, bottom), look_up(label_of, record["category"], "category")
    return image.add_box((label, box), box, label)


def _names(folder: Path, name: str) -> list[str]:
    file = child(folder, name)
    if file is None:
        raise DataError(f"{folder / name} is missing. VRD annotations need this list of names.")
    return read_records(file, list[Name])


def _sizes(file: Path | None) -> dict[str, tuple[float, float]]:
    """Return sizes by name, and by stem: the published lists disagree on two extensions."""
    records = read_records(file, dict[Name, _Size]) if file else {}
    sizes = {name: (size["width"], size["height"]) for name, size in records.items()}
    return {PurePath(name).stem: size for name, size in sizes.items()} | sizes


def _photo_folder(folder: Path, split: str) -> Path | None:
    # The published archives unpack to json_dataset and sg_dataset, side by side.
    places = [folder, folder / "sg_dataset", folder.resolve().parent / "sg_dataset"]
    candidates = [*(place / f"sg_{split}_images" for place in places), folder / "images"]
    return next((candidate for candidate in candidates if candidate.is_dir()), None)


FORMAT = Format(
    "VRD's annotations_SPLIT.json", lambda source: source.json_files(_is_vrd), _read, priority=-4
)
