import numpy as np
import pytest

from sgg_backbone import Prediction, SceneGraph
from sgg_backbone.scoring import measure, predicate_scores
from sgg_backbone.statistics import TrainingStatistics


def test_balance_reweights_real_predicates_and_keeps_background():
    logits, counts = np.log([[0.5, 0.4, 0.05, 0.05]]) + 700, np.array([0, 90, 10, 0])
    assert predicate_scores(logits, counts, 0)[0] == pytest.approx([0.5, 0.4, 0.05, 0.05])
    # The factors are (1 + 50/90) / 2 = 7/9 and (1 + 50/10) / 2 = 27/9; the unseen one gets 7/9.
    assert predicate_scores(logits, counts, 0.5)[0] == pytest.approx(
        [0.5, 28 / 90, 27 / 180, 7 / 180]
    )


def test_each_balance_is_scored_and_zero_shot_follows_the_training_counts():
    statistics = TrainingStatistics(1, 2, 2, 0, [[1, 1, 2, 100], [2, 2, 1, 1]])
    truth = SceneGraph([[0, 0, 9, 9], [50, 50, 60, 60]], [1, 2], [[0, 1, 2]])
    raw = Prediction(truth.boxes, truth.labels, [1, 1], [[0, 1]], np.log([[0.2, 0.7, 0.1]]))
    results = [evaluator.compute() for evaluator in measure([raw], [truth], statistics, [0, 1])]
    assert [(result["R@20"], result["zR@20"]) for result in results] == [(0, 0), (1, 1)]
