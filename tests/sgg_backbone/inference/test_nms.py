import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sgg_backbone import Prediction, relational_nms
from sgg_backbone.graphs import box_iou


def test_a_duplicate_pair_falls_to_its_next_predicate():
    boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [50, 0, 60, 10], [0, 0, 10, 10]]
    scores = [[0.1, 0.6, 0.3], [0.1, 0.7, 0.2], [0.1, 0.5, 0.4]]
    guess = Prediction(boxes, [1, 1, 2, 3], [1] * 4, [[0, 2], [1, 2], [3, 2]], scores)
    assert relational_nms(guess).predicate_scores.tolist() == [[0.1, 0, 0.3], *scores[1:]]
    assert guess.predicate_scores.tolist() == scores


def plain_nms(guess):
    scores, left = guess.predicate_scores.copy(), set(range(len(guess.pairs)))
    overlap = box_iou(guess.boxes, guess.boxes)
    while left:
        best = max(
            left, key=lambda i: guess.label_scores[guess.pairs[i]].prod() * max(scores[i, 1:])
        )
        left.remove(best)
        for other in left:
            ends = zip(guess.pairs[best], guess.pairs[other], strict=True)
            if all(guess.labels[a] == guess.labels[b] and overlap[a, b] >= 0.5 for a, b in ends):
                scores[other, 1 + scores[best, 1:].argmax()] = 0
    return scores


@given(st.integers(0, 2**32), st.integers(0, 7))
def test_it_matches_the_greedy_definition(seed, n):
    rng = np.random.default_rng(seed)
    corners, pairs = rng.uniform(0, 8, (n, 2)), np.argwhere(~np.eye(n, dtype=bool))
    boxes, labels = np.hstack([corners, corners + 20]), rng.integers(1, 3, n)
    guess = Prediction(boxes, labels, rng.random(n), pairs, rng.random((len(pairs), 5)))
    np.testing.assert_array_equal(relational_nms(guess).predicate_scores, plain_nms(guess))
