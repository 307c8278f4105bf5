"""Turning a photo, boxes or labels of one image into a backbone's input."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qphead.experiments.config.run import Config
from sgg_backbone.data import Scenes, Vocabulary
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.data.vocabulary import index_of, name_key
from sgg_backbone.features.class_names import labels_named
from sgg_backbone.features.labeller import Labeller
from sgg_backbone.features.matches import Detected
from sgg_backbone.features.observation import Observation, observe
from sgg_backbone.features.vision import OnePhoto, Vision
from sgg_backbone.graphs import SceneGraph, box_iou
from sgg_backbone.io.arrays import as_floats, refuse
from sgg_backbone.io.errors import DataError, printable
from sgg_backbone.io.photos import read_photo

MIN_DETECTION_SCORE = 0.5
PHOTO_SIDE = 1024

_SAME_OBJECT_IOU = 0.7
_PART_INSIDE, _PART_IOU = 0.8, 0.1

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class ImageReader:
    """The parts of a trained run that come before its backbone.

    Attributes:
        vision: The feature extractor and the detector, which load on first use.
        labeller: For SGCls and SGDet, the network that classifies boxes.
    """

    config: Config
    vocabulary: Vocabulary
    statistics: TrainingStatistics
    vision: Vision
    labeller: Labeller | None

    def require_enough(
        self, *, photo: bool, boxes: bool, labels: bool, features: bool = False
    ) -> None:
        """Raise an error if the run needs an input that is not given."""
        extractor = self.config.features
        if not boxes and (labels or features or not photo):
            raise ValueError(
                "A photo, or boxes with labels, are needed; labels must come with boxes."
            )
        if self.statistics.visual_features and not extractor and not features:
            raise ValueError(
                "This run was trained on visual features that came with its data, so it cannot "
                "read a photo. Call model.predict(boxes=, labels=, features=), or train with "
                "--features."
            )
        if extractor and not self.config.reads_photos and not features:
            raise ValueError(
                "This run was trained on a feature file, so it cannot read a photo. Call "
                "model.predict(boxes=, labels=, features=) or, if qphead extracted the file, name "
                "that extractor with --features."
            )
        if extractor and not photo and not features:
            raise ValueError(
                f"This run looks at photos, through {extractor}, so it needs the photo too. A "
                "PredCls run that is trained without --features works from boxes and labels alone."
            )
        if boxes and not labels and self.labeller is None:
            raise ValueError(
                "This PredCls run cannot label given boxes. Give their labels too, give the photo "
                "alone, or use a run trained with --task sgcls."
            )

    def given_scene(
        self, image: Any, boxes: Any, labels: Any, scores: Any, features: Any
    ) -> Scenes:
        """Return boxes in the photo's raw pixels as a scene, with features and labels."""
        graph = given_graph(boxes, labels, self.vocabulary)
        # A labeller needs the photo's size, even where the features are given.
        looks = image is not None and (self.config.features or self.labeller)
        photo = read_photo(image, PHOTO_SIDE) if looks else None
        scene = Scenes.from_graphs([graph], sizes=photo and [photo.size], features=features)
        scene = replace(scene, label_scores=scores, has_boxes=self.statistics.has_boxes)
        observed = Observation(scene)
        if photo and features is None:
            check_inside(graph.boxes, photo.size)
            (observed,) = observe(OnePhoto(self.vision, photo), [scene])
        return observed.as_seen(self.labeller if labels is None else None)

    def detected_scene(self, image: Any, min_score: float) -> Scenes:
        """Return the boxes that are detected in the upright photo, with features and labels."""
        if not 0 <= min_score <= 1:
            raise ValueError(f"min_score must be from 0 to 1, but is {min_score}.")
        photo = read_photo(image, PHOTO_SIDE, upright=True)
        (observed,) = observe(
            OnePhoto(self.vision, photo),
            [Scenes.from_graphs([SceneGraph(*np.empty((3, 0)))], sizes=[photo.size])],
            features=self.config.features is not None,
            max_detections=self.config.max_detections,
            min_score=min_score,
        )
        assert observed.detected is not None
        scene, names = observed.detected
        if self.labeller:
            kept = distinct_objects(scene.boxes, names)
            detected = Detected(scene.select_boxes(kept), names[kept])
            return observed._replace(detected=detected).as_seen(self.labeller)
        labels = labels_named(names, self.vocabulary)
        if unknown := sorted(set(names[labels == 0])):
            _log.warning(
                "Left out, since the run has no such class: %s.", printable(", ".join(unknown))
            )
        scene = replace(scene.select_boxes(labels > 0), labels=labels[labels > 0])
        return scene.select_boxes(distinct_objects(scene.boxes, scene.labels))


def distinct_objects(boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a mask of the detections, given best first, that do not repeat a better one.

    A detector may find one object twice: as a car and as a truck, or as a person and, inside that
    box, as a part of the person. Recall gains from both guesses, so `evaluate` keeps them, but a
    graph should have one node for the object. A far smaller box is taken for another object.
    """
    overlaps, areas = box_iou(boxes, boxes), (boxes[:, 2:] - boxes[:, :2] + 1).prod(1)
    shared = overlaps / (1 + overlaps) * np.add.outer(areas, areas)
    nested = (shared > _PART_INSIDE * np.minimum.outer(areas, areas)) & (overlaps > _PART_IOU)
    repeats = (overlaps > _SAME_OBJECT_IOU) | (nested & (classes[:, None] == classes))
    kept = np.zeros(len(boxes), bool)
    for box in range(len(boxes)):
        kept[box] = not (repeats[box] & kept).any()
    return kept


def given_graph(boxes: Any, labels: Any, vocabulary: Vocabulary) -> SceneGraph:
    """Return checked boxes with their labels, given by name or by index; all 1 if left out."""
    corners = as_floats(boxes, "boxes", (None, 4))
    if labels is None:
        labels = np.ones(len(corners))
    elif np.iterable(labels) and any(isinstance(label, str) for label in labels):
        index = index_of(vocabulary.classes)
        labels = [_look_up(label, index) if isinstance(label, str) else label for label in labels]
    graph = SceneGraph(corners, labels, np.empty((0, 3)))
    refuse(
        graph.labels > vocabulary.num_classes,
        lambda i: (
            f"box {i} has label {graph.labels[i]}, "
            f"but the run has classes 1 to {vocabulary.num_classes}."
        ),
    )
    return graph


def _look_up(label: str, index: dict[str, int]) -> int:
    """A class may be named "7", so digits are an index only where no class has that name."""
    if (key := name_key(label)) in index:
        return index[key]
    if key.isdecimal():
        return int(key)
    raise DataError(f"The run has no class {label!r}. Its vocabulary.json lists them.")


def check_inside(boxes: np.ndarray, size: tuple[float, float]) -> None:
    """Refuse boxes that cannot be in this photo's pixels."""
    if len(boxes) and boxes.max() <= 1 < min(size) / 16:
        raise DataError("The boxes all lie within one pixel. Give pixels, not shares of the photo.")
    refuse(
        (boxes[:, :2] > size) | (boxes[:, 2:] < 0),
        lambda i: (
            f"box {i}, {boxes[i].tolist()}, lies outside the photo's {size[0]} × {size[1]} pixels. "
            "Boxes are (x1, y1, x2, y2) in raw pixels, before any EXIF rotation."
        ),
    )
