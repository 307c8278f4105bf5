"""Relational non-maximum suppression (Lin et al., 2022), as T-CAR applies it."""

import heapq

import numpy as np

from sgg_backbone.graphs import Prediction, box_iou


def relational_nms(prediction: Prediction, min_iou: float = 0.5) -> Prediction:
    """Keep near-duplicate pairs from giving the same predicate.

    Two pairs are rivals if they have the same two labels, and both their subjects and their
    objects overlap at ``min_iou`` or more. The pair with the best triplet score goes first and
    keeps its predicate. That predicate's probability becomes 0 for its remaining rivals, which
    fall back to their next best. ``prediction`` must hold probabilities.
    """
    return suppress(prediction, near_duplicates(prediction, min_iou))


def near_duplicates(prediction: Prediction, min_iou: float = 0.5) -> np.ndarray:
    """Return ``[n, n]``: which boxes have one label, and overlap at ``min_iou`` or more."""
    boxes, labels = prediction.boxes, prediction.labels
    return (box_iou(boxes, boxes) >= min_iou) & (labels[:, None] == labels)


def suppress(prediction: Prediction, alike: np.ndarray) -> Prediction:
    """Return `relational_nms`, given the boxes' `near_duplicates`."""
    pairs = prediction.pairs
    contested = np.flatnonzero((alike.sum(1) > 1)[pairs].any(1))
    if not len(contested):
        return prediction
    scores = prediction.predicate_scores.copy()
    real, weights = scores[:, 1:], prediction.label_scores[pairs].prod(1)
    waiting = np.full(alike.shape, -1)
    waiting[*pairs[contested].T] = contested

    def entry(row: int) -> tuple[float, int]:
        return -float(weights[row] * real[row].max()), row

    queue = sorted(map(entry, contested.tolist()))
    while queue:
        first = heapq.heappop(queue)
        row = first[1]
        if (current := entry(row)) != first:  # It lost a predicate after it was queued.
            heapq.heappush(queue, current)
            continue
        subject, obj = pairs[row]
        waiting[subject, obj] = -1
        rivals = waiting[alike[subject]][:, alike[obj]]
        real[rivals[rivals >= 0], real[row].argmax()] = 0
    return prediction.rescored(scores)
