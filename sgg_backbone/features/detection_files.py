"""A user's own boxes, from a JSON file. docs/photos.md describes its forms."""

import filecmp
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NotRequired

import numpy as np
from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from sgg_backbone.data import Scenes
from sgg_backbone.data.images.alignment import with_photo_sizes
from sgg_backbone.data.images.names import NameIndex
from sgg_backbone.data.readers.records import Box, Category, Id, Name, category_names, validated
from sgg_backbone.data.vocabulary import name_key
from sgg_backbone.features.detectors import Detections
from sgg_backbone.graphs import check_boxes
from sgg_backbone.io.arrays import as_floats, refuse
from sgg_backbone.io.errors import DataError, listing, located
from sgg_backbone.io.files import read_json

ANY_PHOTO = ""
"""The key of a file's boxes where it does not name their photo."""


class GivenBoxes(BaseModel):
    """One photo's boxes in its raw pixels, perhaps with labels and scores."""

    model_config = ConfigDict(allow_inf_nan=False)

    boxes: list[Box]
    labels: list[int | str] | None = None
    scores: list[float] | None = None

    def detections(self) -> Detections:
        """Return them checked, with a score of 1 and the name "" where there is none."""
        count = len(self.boxes)
        boxes = as_floats(self.boxes, "boxes", (None, 4), np.float32)
        check_boxes(boxes)
        scores = as_floats([1] * count if self.scores is None else self.scores, "scores", (count,))
        refuse((scores < 0) | (scores > 1), lambda i: f"scores[{i}] is {scores[i]}, not in 0 to 1.")
        names = [""] * count if self.labels is None else [name_key(str(n)) for n in self.labels]
        if len(names) != count:
            raise DataError(f"{count} boxes need as many labels, not {len(names)}.")
        return Detections(boxes, np.array(names, object), scores)


class _Image(TypedDict):
    id: Id
    file_name: Name


class _Annotation(TypedDict):
    image_id: Id
    bbox: Box
    category_id: Id
    score: NotRequired[float]


class _Coco(TypedDict):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[Category]


def read_detections(path: str | Path) -> dict[str, GivenBoxes]:
    """Return the boxes in a file, by the name of their photo or under `ANY_PHOTO`."""
    content = read_json(path)
    with located(path):
        if not isinstance(content, dict):
            raise DataError(
                'needs {"photo.jpg": {"boxes": [[x1, y1, x2, y2]], "labels": [], "scores": []}} or '
                'COCO. A list of COCO results names no photos: make it the "annotations" of a '
                'file that has "images" and "categories".'
            )
        if "annotations" in content:
            listed = _from_coco(validated(content, _Coco))
        elif "boxes" in content:
            listed = {ANY_PHOTO: validated(content, GivenBoxes)}
        else:
            listed = validated(content, dict[str, GivenBoxes])
    for name, given in listed.items():
        with located(f"{path}, {name}" if name else path):
            given.detections()
    return listed


def entries_for(
    photos: Sequence[Path], listed: dict[str, GivenBoxes], source: object
) -> list[GivenBoxes]:
    """Return each photo's entry: the one whose name has the longest ending of the photo's path."""
    if ANY_PHOTO in listed and len(photos) == 1:
        return [listed[ANY_PHOTO]]
    names, index = list(listed), NameIndex(listed)
    entries, faults, owners = [], [], dict[str, Path]()
    for photo in photos:
        keys = [names[each] for each in index.nearest(photo.absolute())]
        if len(keys) != 1:
            faults.append(f"{photo} could be {' or '.join(keys[:3])}" if keys else str(photo))
        elif not _same_photo(first := owners.setdefault(keys[0], photo), photo):
            faults.append(f"{photo} would share {keys[0]} with {first}; name their folders too")
        else:
            entries.append(listed[keys[0]])
    if faults:
        raise DataError(
            f"{source} needs one entry for each photo, under its file name, with empty boxes if "
            f"it has no objects. There is no such entry for {len(faults)}:" + listing(faults)
        )
    return entries


def detections_for(
    scenes: Scenes, listed: dict[str, GivenBoxes], source: object
) -> list[Detections]:
    """Return each image's entry, in the coordinates of its annotated boxes."""
    photos = scenes.photos or tuple(map(Path, scenes.names))
    found = [entry.detections() for entry in entries_for(photos, listed, source)]
    scenes, (pixels, _, _) = with_photo_sizes(scenes)
    scales = np.nan_to_num(scenes.sizes.max(1) / pixels.max(1), nan=1)
    return [d._replace(boxes=d.boxes * scale) for d, scale in zip(found, scales, strict=True)]


def _same_photo(first: Path, second: Path) -> bool:
    with suppress(OSError):
        return first == second or filecmp.cmp(first, second, shallow=False)
    return False


def _from_coco(content: _Coco) -> dict[str, GivenBoxes]:
    classes = category_names(content["categories"], "categories")
    found: dict[Any, Any] = {
        image["id"]: defaultdict(list, boxes=[]) for image in content["images"]
    }
    for number, row in enumerate(content["annotations"]):
        if row["image_id"] not in found or row["category_id"] not in classes:
            raise DataError(f"annotation {number} has an image_id or category_id that is unlisted.")
        x, y, width, height = row["bbox"]
        entry = found[row["image_id"]]
        entry["boxes"].append((x, y, x + width, y + height))
        entry["labels"].append(classes[row["category_id"]])
        entry["scores"].append(row.get("score", 1.0))
    listed = {
        i["file_name"]: validated(dict(found[i["id"]]), GivenBoxes) for i in content["images"]
    }
    if not len(listed) == len(found) == len(content["images"]):
        raise DataError("two images have the same id or file_name.")
    return listed
