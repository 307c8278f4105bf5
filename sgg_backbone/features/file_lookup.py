"""Joining a feature file to annotations: images by their names, and boxes by their places."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgg_backbone.data import Scenes
from sgg_backbone.data.images.names import NameIndex
from sgg_backbone.data.stored import take
from sgg_backbone.features import matches
from sgg_backbone.features.detectors import Detections
from sgg_backbone.features.files.reader import FeatureFile
from sgg_backbone.features.files.writer import ImageFeatures
from sgg_backbone.features.observation import Observation
from sgg_backbone.io.errors import DataError, listing, located

# Loaders round boxes, and some take a pixel off their far sides.
_SLACK_PIXELS, _MOST_SLACK = 2, 0.02


class _Entry(NamedTuple):
    """An image's number in the file, the rows of its annotated boxes, and the file's scale."""

    image: int
    rows: np.ndarray
    scale: np.ndarray


def observe_file(file: FeatureFile, scenes: Scenes, max_detections: int = 0) -> Observation:
    """Return what `observe` does, from a file. An image with no relations need not be in it."""
    with located(file.path):
        if not scenes.has_boxes:
            raise DataError("features are found by their boxes, but the data has no boxes.")
        if max_detections and not file.has_detections:
            raise DataError(
                "SGDet needs detections, but the file has only annotated boxes. Write it with "
                "scores and labels, or with `qphead data features --task sgdet`."
            )
        entries = _entries(file, scenes)
    present = np.array([entry is not None for entry in entries], bool)
    nothing = _Entry(0, np.empty(0, np.int64), np.ones(2, np.float32))
    found = [entry or nothing for entry in entries]
    images = np.array([entry.image for entry in found], np.int64)
    sizes = file.sizes[images] * np.reshape([entry.scale for entry in found], (-1, 2))
    rows = np.concatenate([nothing.rows, *(entry.rows for entry in found)])
    annotated = replace(
        scenes.select_boxes(np.repeat(present, scenes.box_counts)),
        sizes=np.where(present[:, None], sizes, scenes.sizes),
        features=take(file.features, rows),
        maps=take(file.maps, images),
    )
    if not max_detections:
        return Observation(annotated)

    best, best_rows = [], []
    for entry, listed in zip(found, present, strict=True):
        boxes, names, scores = file.detections(entry.image)
        scaled = Detections(boxes * np.tile(entry.scale, 2), names, scores)
        kept = matches.best_rows(scaled, max_detections if listed else 0)
        best.append(Detections(*(values[kept] for values in scaled)))
        best_rows.append(file.first_detections[entry.image] + kept)
    detected, names = matches.as_detected(best, annotated)
    both, annotated_places, detected_places = matches.side_by_side(annotated, detected)
    all_rows = np.empty(len(both.boxes), np.int64)
    all_rows[annotated_places], all_rows[detected_places] = rows, np.concatenate(best_rows)
    both = replace(both, features=take(file.features, all_rows), maps=annotated.maps)
    detected = matches.with_features_of(detected, both, detected_places)
    return Observation(annotated, matches.Detected(detected, names), both)


def images_of(observed: Observation) -> Iterator[ImageFeatures]:
    """Yield the images of an observation, for `write_features`."""
    detected, scenes = observed.detected, observed.both or observed.annotated
    assert scenes.features is not None
    for image, name in enumerate(scenes.names):
        rows = slice(*scenes.box_offsets[image : image + 2])
        own = ImageFeatures(
            name,
            scenes.sizes[image],
            scenes.boxes[rows],
            scenes.features[rows],
            feature_map=None if scenes.maps is None else scenes.maps[image],
        )
        if detected and detected.scenes.label_scores is not None:
            rows = slice(*detected.scenes.box_offsets[image : image + 2])
            labels = detected.names[rows].tolist()
            own = replace(own, scores=detected.scenes.label_scores[rows], labels=labels)
        yield own


def _entries(file: FeatureFile, scenes: Scenes) -> list[_Entry | None]:
    """Return each image's entry. Of several with its name, it is the one that has its boxes."""
    by_name, index = defaultdict(list), NameIndex(file.names)
    for number, name in enumerate(file.names):
        by_name[name].append(number)
    entries, faults = [], []
    images = zip(scenes.names, scenes.has_size, scenes.relation_counts, strict=True)
    for image, (name, has_size, related) in enumerate(images):
        boxes = scenes.boxes[slice(*scenes.box_offsets[image : image + 2])]
        size = scenes.sizes[image] if has_size else None
        named = by_name.get(name) or index.nearest(name)
        fitting = [entry for each in named if (entry := _fitted(file, each, boxes, size))]
        entries.append(fitting[0] if fitting else None)
        if not named and related:
            faults.append(f"{name!r} is not listed")
        elif named and not fitting and related:
            faults.append(f"{name!r} lacks some of the boxes {boxes[:3].tolist()}…")
        elif any(_differ(file, fitting[0], other) for other in fitting[1:]):
            faults.append(f"{name!r} is listed {len(fitting)} times; name the folders too")
    if faults:
        raise DataError(
            "every image with relations needs one entry with all its annotated boxes, in raw "
            f"pixels if the data lists no sizes. {len(faults):,} have none:" + listing(faults, 5)
        )
    return entries


def _differ(file: FeatureFile, first: _Entry, second: _Entry) -> bool:
    return not np.array_equal(file.features[first.rows], file.features[second.rows])


def _fitted(
    file: FeatureFile, image: int, boxes: np.ndarray, size: np.ndarray | None
) -> _Entry | None:
    """Find each of ``boxes``, which refer to ``size``, among an entry's annotated ones."""
    first, own_size = file.box_offsets[image], file.sizes[image]
    listed = file.boxes[first : file.first_detections[image]]
    if len(boxes) and not len(listed):
        return None
    size = own_size if size is None else size
    # By the long side, as for photos, unless the detector's input was stretched.
    for scale in (np.full(2, size.max() / own_size.max()), size / own_size):
        scaled, edges = listed * np.tile(scale, 2), np.tile(own_size * scale, 2)
        if not len(boxes) or np.array_equal(scaled, boxes):
            return _Entry(image, first + np.arange(len(boxes)), scale)
        # Loaders clip boxes to the image, which may make two of them equal.
        gaps = np.abs(boxes.clip(0, edges)[:, None] - scaled.clip(0, edges)).max(2)
        nearest = (gaps + 1e-3 * np.abs(boxes[:, None] - scaled).max(2)).argmin(1)
        if gaps.min(1).max() <= min(_SLACK_PIXELS * max(*scale, 1), _MOST_SLACK * size.max()):
            return _Entry(image, first + nearest, scale)
    return None
