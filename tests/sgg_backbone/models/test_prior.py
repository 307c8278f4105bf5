import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sgg_backbone.models.prior import PredicatePrior


def test_silent_logits_give_the_shares_and_an_unseen_predicate_counts_once():
    logits = PredicatePrior([99, 6, 3, 0])(torch.zeros(4))
    assert logits.exp().tolist() == pytest.approx([1, 0.6, 0.3, 0.1])


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=8))
def test_weights_fall_with_the_root_of_the_count_and_average_one(counts):
    background, *weights = PredicatePrior([0, *counts]).weights.tolist()
    assert background == 1
    assert np.average(weights, weights=counts) == pytest.approx(1)
    assert weights * np.sqrt(counts) == pytest.approx(weights[0] * np.sqrt(counts[0]))


@given(st.lists(st.integers(1, 50), min_size=4, max_size=4))
def test_the_rare_loss_is_least_at_the_true_probabilities(seen):
    targets = torch.arange(4).repeat_interleave(torch.tensor(seen))
    logits = torch.tensor(seen).log().requires_grad_()
    PredicatePrior([0, 900, 30, 1]).rare_loss(logits.expand(len(targets), 4), targets).backward()
    assert logits.grad.abs().max() < 1e-5
