"""The rank at which a prediction first finds each annotated relation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sgg_backbone.graphs import Prediction, SceneGraph, box_iou

MIN_IOU = 0.5


def standard_ranks(scorings: Sequence[Prediction], truth: SceneGraph, k: int) -> np.ndarray:
    """Return ``[scorings, 2, r]`` ranks among all pairs, with and without the graph constraint.

    ``scorings`` differ only in their scores. Ranks count from 0, and an annotation that is not
    among the best ``k`` gets ``k``.
    """
    same = matching_boxes(scorings[0], truth)
    rankings = (each.top_triplets(k, rule).relations for each in scorings for rule in (True, False))
    ranks = [_first_match(ranking, truth.relations, same, k) for ranking in rankings]
    return np.reshape(ranks, (len(scorings), 2, -1))


def annotated_pair_ranks(prediction: Prediction, truth: SceneGraph, k: int) -> np.ndarray:
    """Return ``[2, r]`` ranks like those of `standard_ranks`, among the annotated pairs alone.

    Predicate scores are ranked as given. This protocol has no graph constraint, so the two rows
    are equal. Boxes are matched by index where they are the annotated ones, and else by overlap.
    """
    if np.array_equal(truth.boxes, prediction.boxes):
        near = np.eye(len(truth.boxes), dtype=bool)
    else:
        near = box_iou(truth.boxes, prediction.boxes) >= MIN_IOU
    # [i, j]: boxes i and j of the prediction lie on the two ends of one annotation.
    annotated = near[truth.relations[:, 0]].T @ near[truth.relations[:, 1]]
    kept = annotated[prediction.pairs[:, 0], prediction.pairs[:, 1]]
    ranking = replace(
        prediction,
        label_scores=np.ones(len(prediction.boxes)),
        pairs=prediction.pairs[kept],
        predicate_scores=prediction.predicate_scores[kept],
    ).top_triplets(k, graph_constraint=False)
    same = near & (truth.labels[:, None] == prediction.labels)
    return np.tile(_first_match(ranking.relations, truth.relations, same, k), (2, 1))


def detected_ends(prediction: Prediction, truth: SceneGraph) -> np.ndarray:
    """Return ``[2, r]``: whether both ends of an annotation have a box, and one of their class."""
    near = box_iou(truth.boxes, prediction.boxes) >= MIN_IOU
    found = np.stack([near.any(1), matching_boxes(prediction, truth).any(1)])
    return found[:, truth.relations[:, 0]] & found[:, truth.relations[:, 1]]


def matching_boxes(prediction: Prediction, truth: SceneGraph) -> np.ndarray:
    """Return ``[annotated box, predicted box]``: whether the two overlap and have one label."""
    near = box_iou(truth.boxes, prediction.boxes) >= MIN_IOU
    return near & (truth.labels[:, None] == prediction.labels)


def matching_relations(ranking: np.ndarray, relations: np.ndarray, same: np.ndarray) -> np.ndarray:
    """Return ``[annotation, guess]``: whether they match, given which boxes are the ``same``."""
    matches = relations[:, 2, None] == ranking[:, 2]
    matches &= same[relations[:, 0]][:, ranking[:, 0]]
    return matches & same[relations[:, 1]][:, ranking[:, 1]]


def _first_match(
    ranking: np.ndarray, relations: np.ndarray, same: np.ndarray, k: int
) -> np.ndarray:
    matches = matching_relations(ranking, relations, same)
    return np.where(matches, np.arange(len(ranking)), k).min(1, initial=k)
