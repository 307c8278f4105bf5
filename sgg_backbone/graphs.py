"""One image's annotations, and a model's prediction of them.

Labels and predicates count from 1, and 0 is background. Boxes are ``(x1, y1, x2, y2)`` in pixels.
Constructors take lists, NumPy arrays or tensors on any device, and keep NumPy arrays.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sgg_backbone.io.arrays import as_floats, as_integers, refuse
from sgg_backbone.io.errors import DataError

MAX_BOXES = 512
"""The most boxes that one image may have: pairs, and so time and memory, grow as the square."""

Namer = Callable[[int], str]
"""Names the record in a given row, for an error message."""


def check_boxes(boxes: np.ndarray, name: Namer = "box {}".format) -> None:
    """Refuse boxes that are not finite or have a negative side."""
    refuse(~np.isfinite(boxes), lambda i: f"{name(i)} is not finite: {boxes[i].tolist()}.")
    refuse(
        boxes[:, 2:] < boxes[:, :2],
        lambda i: (
            f"{name(i)} has a negative width or height: "
            f"its corners (x1, y1, x2, y2) are {boxes[i].tolist()}."
        ),
    )


def placeholder_boxes(indices: np.ndarray) -> np.ndarray:
    """Return boxes that do not overlap, so that matching by overlap is matching by index."""
    return indices[:, None] * (4, 0, 4, 0) + (0, 0, 2, 2)


def box_extents(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return ``[I, 2]``: the largest x and y of each image's boxes, and at least 1."""
    extents = np.ones((len(offsets) - 1, 2), np.float32)
    filled = np.diff(offsets) > 0
    extents[filled] = np.maximum.reduceat(boxes[:, 2:], offsets[:-1][filled]).clip(1)
    return extents


def check_annotations(
    labels: np.ndarray,
    relations: np.ndarray,
    num_boxes: np.ndarray | int,
    box: Namer = "box {}".format,
    relation: Namer = "relation {}".format,
) -> None:
    """Refuse background annotations, and relations whose image has no such box."""
    refuse(labels < 1, lambda i: f"{box(i)} has label {labels[i]}, but labels count from 1.")
    refuse(
        relations[:, 2] < 1,
        lambda i: f"{relation(i)} has predicate {relations[i, 2]}, but predicates count from 1.",
    )
    _check_pairs(relations[:, :2], num_boxes, relation)


def _check_pairs(pairs: np.ndarray, num_boxes: np.ndarray | int, name: Namer) -> None:
    limit = np.reshape(num_boxes, (-1, 1))
    refuse(
        (pairs < 0) | (pairs >= limit),
        lambda i: (
            f"{name(i)} joins boxes {pairs[i].tolist()}, "
            f"but the image has {limit[i % len(limit), 0]} boxes, counted from 0."
        ),
    )


def _as_boxes(value: object) -> np.ndarray:
    boxes = as_floats(value, "boxes", (None, 4), np.float32)
    if len(boxes) > MAX_BOXES:
        raise DataError(f"An image may have {MAX_BOXES} boxes, but this one has {len(boxes)}.")
    check_boxes(boxes)
    return boxes


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return ``[len(first), len(second)]`` intersections over unions; a width is x2 − x1 + 1."""
    a, b = first.T.astype(np.float64)[:, :, None], second.T.astype(np.float64)[:, None]
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + 1, 0).prod(0)
    return shared / ((a[2:] - a[:2] + 1).prod(0) + (b[2:] - b[:2] + 1).prod(0) - shared)


@dataclass(frozen=True, eq=False)
class SceneGraph:
    """The annotations of one image.

    Attributes:
        boxes: ``[n, 4]``.
        labels: ``[n]``.
        relations: ``[r, 3]`` rows of (subject box, object box, predicate).
    """

    boxes: np.ndarray
    labels: np.ndarray
    relations: np.ndarray

    def __post_init__(self) -> None:
        boxes = _as_boxes(self.boxes)
        labels = as_integers(self.labels, "labels", (len(boxes),))
        relations = as_integers(self.relations, "relations", (None, 3))
        check_annotations(labels, relations, len(boxes))
        vars(self).update(boxes=boxes, labels=labels, relations=relations)


class RankedTriplets(NamedTuple):
    """``relations[k, 3]`` rows of (subject box, object box, predicate), best first, and scores."""

    relations: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's scene graph for one image.

    Attributes:
        boxes: ``[n, 4]``.
        labels: ``[n]``.
        label_scores: ``[n]``; ones where the labels were given.
        pairs: ``[p, 2]`` rows of (subject box, object box), in any order.
        predicate_scores: ``[p, num_predicates + 1]``; column 0 is "no relation".
        upright: Whether the boxes follow the photo as its EXIF tag turns it, not its raw pixels.
        sparse: Whether only some triplets were predicted. The others score 0, and are not ranked.
    """

    boxes: np.ndarray
    labels: np.ndarray
    label_scores: np.ndarray
    pairs: np.ndarray
    predicate_scores: np.ndarray
    upright: bool = False
    sparse: bool = False

    def __post_init__(self) -> None:
        boxes = _as_boxes(self.boxes)
        labels = as_integers(self.labels, "labels", (len(boxes),))
        confidence = as_floats(self.label_scores, "label_scores", (len(boxes),))
        pairs = as_integers(self.pairs, "pairs", (None, 2))
        scores = as_floats(self.predicate_scores, "predicate_scores", (len(pairs), None))
        refuse(labels < 0, lambda i: f"box {i} has label {labels[i]}, but labels count from 1.")
        refuse(
            ~np.isfinite(confidence) | (confidence < 0),
            lambda i: f"label_scores[{i}] is {confidence[i]}, but a probability is needed.",
        )
        _check_pairs(pairs, len(boxes), "pair {}".format)
        if len(pairs) and scores.shape[1] < 2:
            raise DataError(
                "predicate_scores needs a column for background and one for each predicate, "
                f"but has {scores.shape[1]}."
            )
        refuse(~np.isfinite(scores), lambda i: f"predicate_scores of pair {i} are not finite.")
        vars(self).update(
            boxes=boxes,
            labels=labels,
            label_scores=confidence,
            pairs=pairs,
            predicate_scores=scores,
        )

    def rescored(self, predicate_scores: np.ndarray) -> Self:
        """Return a copy with other scores, unchecked: they must be finite and of the same shape."""
        other = copy.copy(self)
        vars(other).update(predicate_scores=predicate_scores)
        return other

    def above(self, min_score: float) -> Self:
        """Return a copy with only the pairs whose best triplet has at least this score."""
        if not 0 <= min_score <= 1:
            raise ValueError(f"A relation's least score must be from 0 to 1, but is {min_score}.")
        return self._with_pairs(self._pair_scores() >= min_score)

    def one_way(self) -> Self:
        """Return a copy in which two boxes are paired once, in their better-scored direction."""
        order = np.argsort(-self._pair_scores(), kind="stable")
        keys = np.sort(self.pairs[order], axis=1) @ (len(self.boxes), 1)
        return self._with_pairs(np.sort(order[np.unique(keys, return_index=True)[1]]))

    def _pair_scores(self) -> np.ndarray:
        weights = self.label_scores.astype(np.float64)[self.pairs].prod(1)
        return weights * self.predicate_scores[:, 1:].max(1, initial=0)

    def _with_pairs(self, rows: np.ndarray) -> Self:
        other = self.rescored(self.predicate_scores[rows])
        vars(other).update(pairs=self.pairs[rows])
        return other

    def top_triplets(self, k: int, graph_constraint: bool = True) -> RankedTriplets:
        """Return the ``k`` best triplets by subject score × object score × predicate score.

        With the graph constraint a pair gives only its best predicate. Background is never
        ranked. Ties go to the earlier row of ``pairs``, then to the lower predicate. A pair
        listed twice counts once, with its higher score for each predicate.
        """
        if k < 0:
            raise ValueError(f"k must be 0 or more, but is {k}.")
        if k == 0 or len(self.pairs) == 0:
            return RankedTriplets(np.empty((0, 3), np.int64), np.empty(0))
        distinct = self.with_distinct_pairs()
        pairs, scores = distinct.pairs, distinct.predicate_scores[:, 1:]
        confidence = self.label_scores.astype(np.float64)
        weights = confidence[pairs[:, 0]] * confidence[pairs[:, 1]]
        predicates = scores.argmax(1)
        values = weights * scores[np.arange(len(pairs)), predicates]
        rows = _largest(values, k)
        if graph_constraint:
            predicates, values = predicates[rows], values[rows]
        else:
            # Only the k pairs with the best maxima can hold one of the k best triplets.
            rows.sort()
            values = (weights[rows, None] * scores[rows]).ravel()
            best = _largest(values, k)
            places, predicates = np.divmod(best, scores.shape[1])
            rows, values = rows[places], values[best]
        kept = values > 0 if self.sparse else slice(None)
        return RankedTriplets(np.column_stack([pairs[rows], predicates + 1])[kept], values[kept])

    def with_distinct_pairs(self) -> Self:
        """Return the prediction with each pair once, and its highest score for each predicate."""
        keys = self.pairs[:, 0] * len(self.boxes) + self.pairs[:, 1]
        if np.bincount(keys).max(initial=0) <= 1:
            return self
        scores = self.predicate_scores
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        merged = scores.copy()
        np.maximum.at(merged, first[group], scores)
        first.sort()
        return replace(self, pairs=self.pairs[first], predicate_scores=merged[first])


def _largest(values: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the ``k`` largest values, largest first, ties in their given order."""
    if len(values) <= k:
        return np.argsort(-values, kind="stable")
    kept = np.flatnonzero(values >= np.partition(values, -k)[-k])
    return kept[np.argsort(-values[kept], kind="stable")[:k]]
