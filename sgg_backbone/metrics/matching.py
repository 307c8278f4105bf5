"""Where in a prediction's ranking each annotation is first found."""

from dataclasses import replace

import numpy as np

from sgg_backbone.errors import DataError
from sgg_backbone.graphs import Prediction, SceneGraph, box_iou

MIN_IOU = 0.5


def standard_ranks(prediction: Prediction, truth: SceneGraph, k: int) -> np.ndarray:
    """Return ``[2, r]`` ranks among all pairs, with and without the graph constraint.

    Ranks count from 0, and an annotation that is not among the best ``k`` gets ``k``.
    """
    if prediction.predicate_scores.min(initial=0) < 0:
        raise DataError(
            "The standard protocol multiplies probabilities, but predicate_scores has negative "
            "values. Apply a softmax to logits."
        )
    same = box_iou(truth.boxes, prediction.boxes) >= MIN_IOU
    same &= truth.labels[:, None] == prediction.labels
    rankings = (prediction.top_triplets(k, constraint).relations for constraint in (True, False))
    return np.array([_first_match(ranking, truth.relations, same, k) for ranking in rankings])


def annotated_pair_ranks(prediction: Prediction, truth: SceneGraph, k: int) -> np.ndarray:
    """Return ranks as :func:`standard_ranks` does, among the annotated pairs alone.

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


def _first_match(
    ranking: np.ndarray, relations: np.ndarray, same: np.ndarray, k: int
) -> np.ndarray:
    """``same[i, j]`` says that predicted box j stands for annotated box i."""
    matches = relations[:, 2, None] == ranking[:, 2]
    matches &= same[relations[:, 0]][:, ranking[:, 0]]
    matches &= same[relations[:, 1]][:, ranking[:, 1]]
    return np.where(matches, np.arange(len(ranking)), k).min(1, initial=k)
