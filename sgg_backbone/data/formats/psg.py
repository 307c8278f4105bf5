"""The Panoptic Scene Graph data set (Yang et al., ECCV 2022), by its boxes. Masks are not read."""

from collections import Counter
from pathlib import Path
from typing import Any, NotRequired

from typing_extensions import TypedDict

from sgg_backbone.data.dataset import Dataset, Omission
from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.records import (
    Box,
    Id,
    ImageRecord,
    Name,
    check_ends,
    join_with_photos,
    look_up,
    numbering,
    validated,
)
from sgg_backbone.data.readers.source import Source
from sgg_backbone.data.vocabulary import Vocabulary, distinct_names
from sgg_backbone.io.errors import DataError, located


class _Annotation(TypedDict):
    bbox: Box
    bbox_mode: NotRequired[int]
    category_id: int


class _Image(TypedDict):
    image_id: Id
    file_name: Name
    width: float
    height: float
    annotations: list[_Annotation]
    relations: list[tuple[int, int, int]]


class _File(TypedDict):
    data: list[Any]
    thing_classes: list[Name]
    stuff_classes: list[Name]
    predicate_classes: list[Name]
    test_image_ids: list[Id]


def _is_psg(content: Any) -> bool:
    return isinstance(content, dict) and {"data", "predicate_classes"} <= content.keys()


def _image(record: _Image, label_of: dict[int, int], predicate_of: dict[int, int]) -> ImageRecord:
    image = ImageRecord(record["file_name"], (record["width"], record["height"]))
    for place, box in enumerate(record["annotations"]):
        if mode := box.get("bbox_mode"):
            raise DataError(f"box {place} needs bbox_mode 0, (x1, y1, x2, y2), but has {mode}.")
        image.add_box(place, box["bbox"], look_up(label_of, box["category_id"], "category_id"))
    check_ends(record["relations"], len(image.boxes))
    # PSG's own loader also counts a repeated relation once.
    for subject, object_, predicate in dict.fromkeys(record["relations"]):
        image.relations.append((subject, object_, look_up(predicate_of, predicate, "predicate")))
    return image


def _read(files: list[Path], source: Source) -> Dataset:
    """Read one file. Its ``test_image_ids`` are the test split, and all others are training."""
    file, *others = files
    if others:
        raise DataError(f"{source.path} holds {', '.join(f.name for f in files)}. Pass one file.")
    with located(file):
        content = validated(source.pop_json(file), _File)
        classes = content["thing_classes"] + content["stuff_classes"]
        predicates = content["predicate_classes"]
        vocabulary = Vocabulary.from_names(distinct_names(classes), distinct_names(predicates))
        label_of = numbering(dict(enumerate(classes)), vocabulary.classes)
        predicate_of = numbering(dict(enumerate(predicates)), vocabulary.predicates)
        tested, repeats = set(content["test_image_ids"]), Counter[str]()
        images: dict[str, list[ImageRecord]] = {}
        for row, entry in enumerate(content["data"]):
            with located(f"image {row}"):
                record = validated(entry, _Image)
                image = _image(record, label_of, predicate_of)
            split = "test" if record["image_id"] in tested else "train"
            images.setdefault(split, []).append(image)
            repeats[split] += len(record["relations"]) - len(image.relations)
        # The published layout has the folders coco and psg side by side.
        places = [file.parent / "coco", file.parent.resolve().parent / "coco"]
        places += [file.parent] * (file.parent / "train2017").is_dir()
        splits = {s: join_with_photos(each, source.path, places) for s, each in images.items()}
    omissions = (Omission(s, "relations", n, "repeat another") for s, n in repeats.items() if n)
    return Dataset(vocabulary, splits, str(source.path), tuple(omissions))


FORMAT = Format("PSG's psg.json", lambda source: source.json_files(_is_psg), _read, priority=-3)
