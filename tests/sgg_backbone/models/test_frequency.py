import numpy as np
import pytest

from sgg_backbone import FrequencyTable, SceneGraph, Scenes
from sgg_backbone.inference.logits import predict_logits


def scenes_of(*images):
    return Scenes.from_graphs(
        SceneGraph([[0, 0, 9, 9]] * len(labels), labels, relations) for labels, relations in images
    )


def test_counts_background_and_back_off():
    scenes = scenes_of(([1, 2, 2], [[0, 1, 1], [0, 2, 1]]), ([1, 2], []), ([3, 2], [[0, 1, 2]]))
    table = FrequencyTable(scenes.triplet_counts(), num_classes=4, num_predicates=2)
    table.prepare(scenes)
    seen, unseen = (
        np.exp(guess.predicate_scores[0])
        for guess in predict_logits(table, scenes_of(([1, 2], []), ([3, 3], [])))
    )
    prior = np.array([3, 2]) / 5
    back_off = np.add([2, 0], prior) * np.add([2, 1], prior) / prior
    # Of three pairs of classes 1 and 2, two had predicate 1 and one had none.
    assert seen == pytest.approx(np.r_[1 + 1, [2, 0] + back_off / back_off.sum()] / 5)
    assert unseen == pytest.approx(np.r_[1, np.add([0, 1], prior) / 2] / 2)
