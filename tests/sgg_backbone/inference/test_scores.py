import numpy as np
import pytest

from sgg_backbone import Evaluator, Prediction, SceneGraph, relational_nms
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.inference.evaluation import Scorer
from sgg_backbone.inference.scores import predicate_scores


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
    scorer = Scorer(statistics, [0, 1])
    scorer.add(raw, truth)
    results = [evaluator.compute() for evaluator in scorer.evaluators]
    assert [(result["R@20"], result["zR@20"]) for result in results] == [(0, 0), (1, 1)]


@pytest.mark.parametrize("seed", range(5))
def test_balances_scored_together_equal_each_scored_alone(seed):
    rng, balances = np.random.default_rng(seed), [0, 0.5, 1]
    statistics = TrainingStatistics(1, 2, 3, 0, [[1, 1, 2, 50], [2, 2, 1, 5], [1, 3, 1, 1]])
    corners, labels = rng.uniform(0, 30, (8, 2)), rng.integers(1, 3, 8)
    boxes, pairs = np.hstack([corners, corners + 50]), np.argwhere(~np.eye(8, dtype=bool))
    truth = SceneGraph(boxes, labels, np.c_[pairs[::3], rng.integers(1, 4, 19)])
    logits, given = rng.normal(size=(56, 4)), (boxes, labels, np.ones(8), pairs)
    together = Scorer(statistics, balances, nms=True)
    together.add(Prediction(*given, logits), truth)
    for evaluator, balance in zip(together.evaluators, balances, strict=True):
        alone = Evaluator(3, seen_triplets=statistics.triplet_counts[:, :3])
        scores = predicate_scores(logits, statistics.predicate_counts, balance)
        suppressed = relational_nms(Prediction(*given, scores))
        alone.update(suppressed, truth)
        assert (suppressed.predicate_scores != scores).any()
        assert evaluator.compute() == alone.compute()
