"""Non-maximum suppression (NMS) of detections, and matching them to annotations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgg_backbone.data import Scenes
from sgg_backbone.data.stored import take
from sgg_backbone.features.detectors import Detections
from sgg_backbone.graphs import box_iou
from sgg_backbone.io.arrays import offsets_of, ranges
from sgg_backbone.metrics.ranks import MIN_IOU

NMS_IOU = 0.5

_MAX_NMS_BOXES = 1000


class Detected(NamedTuple):
    """A detector's boxes in many images.

    Attributes:
        scenes: The boxes, with the detector's scores as ``label_scores``. Every label is 1.
        names: ``[B]``: the detector's own class of each box.
    """

    scenes: Scenes
    names: np.ndarray


def best_detections(found: Detections, most: int, min_score: float = 0.0) -> Detections:
    """Return the detections in `best_rows`."""
    rows = best_rows(found, most, min_score)
    return Detections(*(values[rows] for values in found))


def best_rows(found: Detections, most: int, min_score: float = 0.0) -> np.ndarray:
    """Return the rows of the best ``most``, best first, after greedy NMS within each class."""
    order = np.argsort(-found.scores, kind="stable")[:_MAX_NMS_BOXES]
    boxes, names, scores = (values[order] for values in found)
    classes = np.unique(names.astype(str), return_inverse=True)[1]
    # Boxes with no class may be different things in one place, as a person and a coat are.
    rivals = (box_iou(boxes, boxes) > NMS_IOU) & (classes[:, None] == classes) & (names != "")
    alive, kept = scores >= min_score, list[int]()
    while len(kept) < most and alive.any():
        kept.append(best := int(alive.argmax()))
        alive &= ~rivals[best]
        alive[best] = False
    return order[kept]


def as_detected(found: Sequence[Detections], images: Scenes) -> Detected:
    """Return the ``images`` with these detections in place of their annotations."""
    boxes, names, scores = map(np.concatenate, zip(*found, strict=True))
    offsets = offsets_of([len(each.boxes) for each in found])
    return Detected(replace(_with_boxes(images, boxes, offsets), label_scores=scores), names)


def side_by_side(first: Scenes, second: Scenes) -> tuple[Scenes, np.ndarray, np.ndarray]:
    """Merge two sets of boxes for the same images. Also return the new rows of each set."""
    offsets = first.box_offsets + second.box_offsets
    firsts = ranges(offsets[:-1], first.box_counts)
    seconds = ranges(offsets[:-1] + first.box_counts, second.box_counts)
    boxes = np.empty((offsets[-1], 4), np.float32)
    boxes[firsts], boxes[seconds] = first.boxes, second.boxes
    return _with_boxes(first, boxes, offsets), firsts, seconds


class Matches(NamedTuple):
    """Detections and annotations that overlap at IoU ≥ 0.5.

    Attributes:
        labels: For each detection, the label of the annotation that it overlaps most, or 0.
        stand_ins: For each annotation, the row of the best-scored such detection, or −1.
    """

    labels: np.ndarray
    stand_ins: np.ndarray


def match(detected: Scenes, annotated: Scenes) -> Matches:
    """Match the boxes of each image. Its detections must be in order, best first."""
    labels = np.zeros(len(detected.boxes), np.int64)
    stand_ins = np.full(len(annotated.boxes), -1)
    for image in np.flatnonzero(detected.box_counts * annotated.box_counts):
        found, true = (slice(*s.box_offsets[image : image + 2]) for s in (detected, annotated))
        overlaps = box_iou(detected.boxes[found], annotated.boxes[true])
        hits = np.flatnonzero(overlaps.max(1) >= MIN_IOU)
        targets = true.start + overlaps[hits].argmax(1)
        labels[found.start + hits] = annotated.labels[targets]
        matched, first = np.unique(targets, return_index=True)
        stand_ins[matched] = found.start + hits[first]
    return Matches(labels, stand_ins)


def with_features_of(scenes: Scenes, described: Scenes, rows: np.ndarray) -> Scenes:
    """Return ``scenes`` with the boxes and features that ``described`` has in ``rows``."""
    return replace(
        scenes,
        boxes=described.boxes[rows],
        features=take(described.features, rows),
        maps=described.maps,
        sizes=described.sizes,
    )


def label_with_nms(boxes: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a label and its score for each of one image's boxes.

    The best box and label are fixed first. Boxes that overlap that one at IoU > 0.5 lose the
    label, and fall to their next best. A box that loses all gets a score of 0.

    Args:
        boxes: ``[n, 4]``.
        probabilities: ``[n, classes]``, without background.
    """
    left, near = probabilities.copy(), box_iou(boxes, boxes) > NMS_IOU
    labels, scores = np.ones(len(boxes), np.int64), np.zeros(len(boxes), np.float32)
    for _ in boxes:
        box, label = np.unravel_index(left.argmax(), left.shape)
        labels[box], scores[box] = label + 1, left[box, label]
        left[near[box], label] = np.minimum(left[near[box], label], 0)
        left[box] = -1
    return labels, scores


def _with_boxes(images: Scenes, boxes: np.ndarray, offsets: np.ndarray) -> Scenes:
    return Scenes(
        boxes=boxes,
        labels=np.ones(len(boxes), np.int64),
        box_offsets=offsets,
        relations=np.empty((0, 3), np.int64),
        relation_offsets=np.zeros_like(offsets),
        sizes=images.sizes,
        names=images.names,
        photos=images.photos,
        fallback_sizes=images.fallback_sizes,
    )
