"""A user's own boxes, from a JSON file. docs/photos.md describes its forms."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NotRequired

import numpy as np
from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from sgg_backbone.arrays import as_floats, refuse
from sgg_backbone.data import Scenes
from sgg_backbone.data.records import Box, Id, Name, validated
from sgg_backbone.errors import DataError, listing, located
from sgg_backbone.features.detectors import Detections
from sgg_backbone.files import read_json
from sgg_backbone.graphs import check_boxes
from sgg_backbone.photos import photo_size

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
        names = [""] * count if self.labels is None else list(map(str, self.labels))
        if len(names) != count:
            raise DataError(f"{count} boxes need as many labels, not {len(names)}.")
        return Detections(boxes, np.array(names, object), scores)


class _Image(TypedDict):
    id: Id
    file_name: Name


class _Category(TypedDict):
    id: Id
    name: Name


class _Annotation(TypedDict):
    image_id: Id
    bbox: Box
    category_id: Id
    score: NotRequired[float]


class _Coco(TypedDict):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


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
    by_name: dict[str, list[tuple[list[str], str]]] = defaultdict(list)
    for key in filter(None, listed):
        if parts := _parts(key):
            by_name[parts[0]].append((parts, key))
    entries, faults = [], []
    for photo in photos:
        own = _parts(photo.absolute())
        named = by_name.get(own[0]) or by_name.get(photo.stem.casefold(), [])
        shared = [(_common_length(parts[1:], own[1:]), key) for parts, key in named]
        best = [key for length, key in shared if length == max(shared)[0]]
        if len(best) == 1:
            entries.append(listed[best[0]])
        else:
            faults.append(f"{photo} could be {' or '.join(best)}" if best else photo)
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
    scales = np.nan_to_num(scenes.sizes.max(1) / [max(photo_size(p)) for p in photos], nan=1)
    return [d._replace(boxes=d.boxes * scale) for d, scale in zip(found, scales, strict=True)]


def _parts(path: Any) -> list[str]:
    """Return a path's parts from the last, whichever system wrote it."""
    return [part.strip().casefold() for part in reversed(PureWindowsPath(path).parts)]


def _common_length(first: list[str], second: list[str]) -> int:
    return [*(a == b for a, b in zip(first, second, strict=False)), False].index(False)


def _from_coco(content: _Coco) -> dict[str, GivenBoxes]:
    classes = {category["id"]: category["name"] for category in content["categories"]}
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
