import pytest
import torch

from sgg_backbone.nn.losses import class_weights, dm_loss


def test_the_cap_is_among_real_predicates_and_background_has_its_own_weight():
    counts = torch.tensor([10**9, 920, 92, 1, 0])
    weights = class_weights(counts, background=0.3)
    assert (weights[1:] / weights[1]).tolist() == pytest.approx([1, 10, 46, 46])
    assert weights[0] == pytest.approx(0.3)
    assert weights[1:] @ counts[1:].float() == pytest.approx(1013)


def test_a_ratio_of_one_is_plain_cross_entropy():
    assert class_weights([0, 50, 3, 0], max_ratio=1).tolist() == [1, 1, 1, 1]


def test_dm_loss_is_the_divergence_from_the_one_hot_distribution():
    logits, targets = torch.arange(6.0).reshape(2, 3).sin(), torch.tensor([2, 0])
    divergence = torch.kl_div(logits.log_softmax(1), torch.eye(3)[targets]).sum(1).mean()
    torch.testing.assert_close(dm_loss(logits, targets), divergence)
