from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from qphead import QPHead
from sgg_backbone import CFEN, BiTreeLSTM, DataError
from sgg_backbone.data.batches import Batcher
from sgg_backbone.models.cfen import ClassMeans
from sgg_backbone.models.prior import PredicatePrior
from tests.sgg_backbone.random_scenes import random_scenes, small_cfen


def sample(feature_width=0):
    scenes = random_scenes([5, 3, 6], feature_width=feature_width)
    return Batcher(scenes).sample(np.arange(3), 2, np.random.default_rng(0))


def test_class_means_start_at_the_first_mean_then_average_then_run():
    means = ClassMeans(3, 1, rate=0.4)
    for features, labels, expected in [
        ([2, 4], [1, 1], [0, 3, 0]),
        ([5, 7], [1, 2], [0, 4, 7]),
        ([14], [1], [0, 8, 7]),
    ]:
        means(torch.tensor(features).float()[:, None], torch.tensor(labels))
        assert means.means.flatten().tolist() == pytest.approx(expected)
    assert means.eval()(torch.tensor([[99.0]]), torch.tensor([1])).item() == pytest.approx(8)
    assert means.means[1].item() == pytest.approx(8)


@pytest.mark.parametrize("pair_geometry", [False, True])
def test_only_the_fact_sees_boxes_and_visual_features(pair_geometry):
    model, batch = small_cfen(pair_geometry=pair_geometry, visual_features=7).eval(), sample(7)
    fact, counterfactual = model(batch)
    for change in ({"boxes": batch.boxes.flip(0)}, {"features": batch.features.flip(0)}):
        other_fact, other_counterfactual = model(replace(batch, **change))
        assert not torch.allclose(other_fact, fact, atol=1e-3)
        torch.testing.assert_close(other_counterfactual, counterfactual)


def test_fusion_and_loss_are_the_papers():
    model, batch, weights = small_cfen().eval(), sample(), torch.tensor([0.5, 1, 2, 3, 4])
    outputs = model(batch)
    fact, counterfactual = outputs[:, batch.target_rows]
    specific = fact - counterfactual
    torch.testing.assert_close(model.fuse(outputs)[batch.target_rows], fact + specific)
    expected = cross_entropy(fact + specific, batch.targets, weights)
    expected = expected + 0.4 * cross_entropy(specific, batch.targets)
    torch.testing.assert_close(model.loss(batch, weights), expected)


def test_a_prior_joins_the_prediction_and_adds_the_rare_loss():
    counts, batch = torch.tensor([64.0, 16, 4, 1]), sample()
    model = small_cfen(prior=PredicatePrior([0, *counts])).eval()
    outputs = model(batch)[:, batch.target_rows]
    fact, counterfactual = outputs
    specific = fact - counterfactual + torch.tensor([85, *counts]).div(85).log()
    torch.testing.assert_close(model.fuse(outputs), fact + specific)
    weights = torch.tensor([1, *(85 / 15 / counts.sqrt())])
    expected = cross_entropy(fact + specific, batch.targets)
    for share, logits in ((1, fact + specific), (0.4, specific)):
        expected = expected + share * cross_entropy(logits + weights.log(), batch.targets, weights)
    torch.testing.assert_close(model.loss(batch, torch.ones(5)), expected)


def test_every_parameter_learns_through_a_quantum_head():
    model = CFEN(encoder=BiTreeLSTM(256), head=QPHead(512, num_classes=71), num_classes=101)
    batch = sample()
    model.loss(batch, torch.ones(71)).backward()
    assert [name for name, p in model.named_parameters() if not p.grad.any()] == []


@pytest.mark.parametrize(("width", "found"), [(0, "none"), (3, "3")])
def test_a_wrong_feature_width_is_named(width, found):
    with pytest.raises(DataError, match=f"takes 7 visual features .* has {found}"):
        small_cfen(visual_features=7)(sample(width))
