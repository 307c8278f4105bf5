"""The prior probability of each predicate, as an offset to the logits and as loss weights."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from sgg_backbone.nn.losses import cross_entropy


class PredicatePrior(nn.Module):
    """Helps a network to learn predicates that have a handful of annotations.

    Adding the log of each predicate's share of the annotations to the logits leaves the network
    only a ratio to learn. Weight decay then pulls a rare predicate towards its prior, and no
    weights are spent on pushing it down for every other pair. Background's logit is not moved.

    Args:
        predicate_counts: Training annotations of each predicate. Entry 0 is ignored, and a
            predicate with none counts as having one.
    """

    log_prior: Tensor
    weights: Tensor

    def __init__(self, predicate_counts: ArrayLike) -> None:
        super().__init__()
        counts = torch.as_tensor(predicate_counts, dtype=torch.float64)[1:].clamp(min=1)
        shares = counts / counts.sum()
        weights = shares.rsqrt() / shares.sqrt().sum()
        self.register_buffer("log_prior", functional.pad(shares.log(), (1, 0)).float())
        self.register_buffer("weights", functional.pad(weights, (1, 0), value=1).float())

    def forward(self, logits: Tensor) -> Tensor:
        """Return ``(..., predicates + 1)`` logits with the prior added."""
        return logits + self.log_prior

    def rare_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the cross-entropy of logits + log w, where a target weighs w ∝ 1 / √count.

        Background and the average annotation weigh 1. Weights alone would multiply the learned
        probabilities by w. The shift cancels that, so softmax(logits) stays the true probability,
        and rare predicates only get more of the gradient.
        """
        return cross_entropy(logits + self.weights.log(), targets, self.weights)
