"""Ranks by the protocol of Lu et al. (2016), whose guesses and annotations match one to one."""

from dataclasses import replace

import numpy as np

from sgg_backbone.graphs import Prediction, SceneGraph, box_iou
from sgg_backbone.metrics.ranks import MIN_IOU


def predicate_ranks(prediction: Prediction, truth: SceneGraph, k: int) -> np.ndarray:
    """Return ``[2, r]`` ranks in predicate detection: with one predicate a guess, and with all.

    The related pairs are given, so a predicate is ranked by its probability among the real ones.
    With one predicate, each annotation has a guess; with all, each distinct pair has one for each.
    """
    prediction = prediction.with_distinct_pairs()
    rows = _annotated_rows(prediction, truth)
    listed, repeats = np.unique(rows[rows >= 0], return_counts=True)
    scores = prediction.predicate_scores[listed].astype(np.float64)
    related = scores[:, 1:].sum(1, keepdims=True)
    # A list of triplets lacks the pair's other predicates, so its scores are taken as they are.
    if not prediction.sparse:
        scores /= np.where(related > 0, related, 1)
    pairs = prediction.pairs[listed]
    given = replace(
        prediction,
        label_scores=np.ones(len(prediction.boxes)),
        pairs=pairs,
        predicate_scores=scores,
    )
    best = given.top_triplets(k).relations
    counts = (best[:, None, :2] == pairs).all(2) @ repeats
    rankings = np.repeat(best, counts, axis=0)[:k], given.top_triplets(k, False).relations
    return np.array([_matched(each, prediction, truth, k, phrase=False) for each in rankings])


def detection_ranks(prediction: Prediction, truth: SceneGraph, k: int) -> np.ndarray:
    """Return ``[4, r]`` ranks among all pairs: in relationship detection, then in phrase detection.

    Each has a row with one predicate a pair, and a row with all.
    """
    rankings = [prediction.top_triplets(k, rule).relations for rule in (True, False)]
    return np.array(
        [
            _matched(ranking, prediction, truth, k, phrase=phrase)
            for phrase in (False, True)
            for ranking in rankings
        ]
    )


def _annotated_rows(prediction: Prediction, truth: SceneGraph) -> np.ndarray:
    """Return each annotation's row of ``prediction.pairs``, or −1 where it has none."""
    count = len(prediction.boxes)
    if np.array_equal(truth.boxes, prediction.boxes):
        own = np.arange(count)
    else:  # Another tool may have sorted, scaled or rounded the boxes that it was given.
        overlaps = box_iou(truth.boxes, prediction.boxes)
        overlaps *= truth.labels[:, None] == prediction.labels
        own = np.column_stack([overlaps, np.full(len(overlaps), MIN_IOU)]).argmax(1)
    rows = np.full((count + 1, count + 1), -1)  # The last row and column stand for no box.
    rows[*prediction.pairs.T] = np.arange(len(prediction.pairs))
    return rows[*own[truth.relations[:, :2]].T]


def _matched(
    ranking: np.ndarray, prediction: Prediction, truth: SceneGraph, k: int, *, phrase: bool
) -> np.ndarray:
    """Return each annotation's rank, or ``k``. Guesses take, in order, the best one still free."""
    guessed, annotated = ranking[:, :2], truth.relations[:, :2]
    if phrase:
        overlaps = box_iou(_unions(prediction.boxes[guessed]), _unions(truth.boxes[annotated]))
    else:
        boxes = box_iou(prediction.boxes, truth.boxes)
        overlaps = boxes[guessed[:, None], annotated].min(2)
    fits = (prediction.labels[guessed][:, None] == truth.labels[annotated]).all(2)
    fits &= (ranking[:, 2, None] == truth.relations[:, 2]) & (overlaps >= MIN_IOU)
    ranks = np.full(len(annotated), k)
    for rank in np.flatnonzero(fits.any(1)):
        if (free := fits[rank] & (ranks == k)).any():
            ranks[(overlaps[rank] * free).argmax()] = rank
    return ranks


def _unions(ends: np.ndarray) -> np.ndarray:
    """Return the box around each pair of boxes ``[pairs, 2, 4]``."""
    return np.hstack([ends[..., :2].min(1), ends[..., 2:].max(1)])
