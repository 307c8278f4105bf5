import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sgg_backbone import DataError, FrequencyTable, Scenes
from sgg_backbone.inference.logits import head_inputs, predict_logits
from tests.sgg_backbone.random_scenes import CLASSES, PREDICATES, random_scenes, small_cfen

MODELS = {
    "cfen": small_cfen(dropout=0.5),
    "paper's cfen": small_cfen(pair_geometry=False),
    "frequency": FrequencyTable(random_scenes([9]).triplet_counts(), CLASSES + 1, PREDICATES),
}


def logits(model, scenes):
    return [guess.predicate_scores for guess in predict_logits(model, scenes)]


@pytest.mark.parametrize("name", MODELS)
@given(st.lists(st.integers(0, 8), max_size=4))
def test_a_prediction_does_not_depend_on_its_batch(name, counts):
    scenes = random_scenes(counts)
    together = logits(MODELS[name], scenes)
    assert [len(part) for part in together] == [n * (n - 1) for n in counts]
    for image, expected in enumerate(together):
        (alone,) = logits(MODELS[name], scenes.select([image]))
        np.testing.assert_allclose(alone, expected, atol=1e-5)


def test_a_prediction_does_not_depend_on_the_order_of_the_boxes():
    scenes = random_scenes([7])
    graph = scenes[0]
    backwards = Scenes.from_graphs([type(graph)(graph.boxes[::-1], graph.labels[::-1], [])])
    (expected,), (found,) = (logits(MODELS["cfen"], s) for s in (scenes, backwards))
    np.testing.assert_allclose(found[::-1], expected, atol=1e-5)


def test_the_head_sees_a_crowded_image_in_chunks(monkeypatch):
    model, scenes, sizes = small_cfen(), random_scenes([3, 30, 2]), []
    expected = np.concatenate(logits(model, scenes))
    monkeypatch.setattr("sgg_backbone.inference.logits.PAIRS_AT_ONCE", 50)
    model.head.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    np.testing.assert_allclose(np.concatenate(logits(model, scenes)), expected, atol=1e-5)
    assert max(sizes) == 2 * 50


@pytest.mark.parametrize("name", MODELS)
def test_head_inputs_lead_to_the_same_logits(name, monkeypatch):
    monkeypatch.setattr("sgg_backbone.inference.logits.PAIRS_AT_ONCE", 30)
    model, scenes = MODELS[name], random_scenes([4, 0, 3, 6, 2, 5])
    pairs = [(5, 4, 0), (0, 1, 2), (3, 2, 1), (0, 1, 2), (2, 0, 1), (3, 0, 5)]
    guesses = list(predict_logits(model, scenes))
    expected = [guesses[i].predicate_scores[guesses[i].pairs.tolist().index(p)] for i, *p in pairs]
    with torch.no_grad():
        found = model.fuse(model.head(head_inputs(model, scenes, pairs)))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("pair", [(1, 0, 1), (0, 0, 3), (0, -1, 0), (0, 1, 1)])
def test_a_pair_that_does_not_exist_is_refused(pair):
    with pytest.raises(DataError, match=r"pairs\[0\]"):
        head_inputs(MODELS["cfen"], random_scenes([3]), [pair])
