"""From whatever is given of one image to the labelled boxes that a backbone takes."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sgg_backbone.data import Scenes, Vocabulary
from sgg_backbone.data.vocabulary import index_of, name_key
from sgg_backbone.features.class_names import labels_named
from sgg_backbone.features.matches import as_detected, best_detections
from sgg_backbone.graphs import SceneGraph
from sgg_backbone.io.arrays import as_floats, refuse
from sgg_backbone.io.errors import DataError, printable
from sgg_backbone.io.photos import Photo, read_photo

if TYPE_CHECKING:
    from qphead.experiments.runs.model import TrainedModel

MIN_DETECTION_SCORE = 0.5
PHOTO_SIDE = 1024

_log = logging.getLogger(__name__)


def require_enough(
    model: "TrainedModel", *, photo: bool, boxes: bool, labels: bool, features: bool = False
) -> None:
    """Refuse a combination of inputs that the run cannot work from, and say which it can."""
    extractor = model.config.features
    if not boxes and (labels or features or not photo):
        raise ValueError("A photo, or boxes with labels, are needed; labels must come with boxes.")
    if model.statistics.visual_features and not extractor and not features:
        raise ValueError(
            "This run was trained on visual features that came with its data, so it cannot read a "
            "photo. Call model.predict(boxes=, labels=, features=), or train with --features."
        )
    if extractor and not photo and not features:
        raise ValueError(
            f"This run looks at photos, through {extractor}, so it needs the photo too. A PredCls "
            "run that is trained without --features works from boxes and labels alone."
        )
    if boxes and not labels and model.labeller is None:
        raise ValueError(
            "This PredCls run cannot label given boxes. Give their labels too, give the photo "
            "alone, or use a run trained with --task sgcls."
        )


def given_scene(
    model: "TrainedModel", image: Any, boxes: Any, labels: Any, scores: Any, features: Any
) -> Scenes:
    """Return given boxes, which follow the photo's raw pixels, described and labelled."""
    graph = given_graph(boxes, labels, model.vocabulary)
    # A labeller needs the photo's size, even where the features are given.
    looks = image is not None and (model.config.features or model.labeller)
    photo = read_photo(image, PHOTO_SIDE) if looks else None
    scene = Scenes.from_graphs([graph], sizes=photo and [photo.size], features=features)
    scene = replace(scene, label_scores=scores, has_boxes=model.statistics.has_boxes)
    if photo and features is None:
        check_inside(graph.boxes, photo.size)
        scene = model.vision.describe_photo(photo, scene)
    return scene if labels is not None or not model.labeller else model.labeller.label_given(scene)


def detected_scene(model: "TrainedModel", image: Any, min_score: float) -> Scenes:
    """Return the boxes that the detector finds in the upright photo, described and labelled."""
    if not 0 <= min_score <= 1:
        raise ValueError(f"min_score must be from 0 to 1, but is {min_score}.")
    photo: Photo = read_photo(image, PHOTO_SIDE, upright=True)
    found = model.vision.detector.detect(photo)
    found = best_detections(found, model.config.max_detections, min_score)
    empty = Scenes.from_graphs([SceneGraph(*np.empty((3, 0)))], sizes=[photo.size])
    detected = as_detected([found], empty)
    scene = detected.scenes
    if model.config.features:
        scene = model.vision.describe_photo(photo, scene)
    if model.labeller:
        return model.labeller.label_detected(detected._replace(scenes=scene))
    labels = labels_named(found.names, model.vocabulary)
    if unknown := sorted(set(found.names[labels == 0])):
        _log.warning(
            "Left out, since this PredCls run has no such class: %s. "
            "A run trained with --task sgdet labels every box itself.",
            printable(", ".join(unknown)),
        )
    return replace(scene.select_boxes(labels > 0), labels=labels[labels > 0])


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
