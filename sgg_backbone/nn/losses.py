"""Class weights and losses over predicates. Class 0 is background."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from sgg_backbone.nn.distributed import weight_of


def class_weights(
    predicate_counts: ArrayLike, *, max_ratio: float = 46.0, background: float = 1.0
) -> Tensor:
    """Return the weights of QPredSGG's weighted cross-entropy (its Eq. 2).

    A real predicate weighs 1/count, but at most ``max_ratio`` times as much as the most frequent
    one; a ratio of 1 gives plain cross-entropy. They are scaled so that the average annotation
    weighs 1, which keeps their balance against background the same at any ratio.

    Args:
        predicate_counts: Training annotations of each predicate. Entry 0 is ignored.
        max_ratio: The cap, among real predicates.
        background: The weight of class 0.
    """
    counts = torch.as_tensor(predicate_counts, dtype=torch.float64)[1:]
    weights = (counts.max() / counts).clamp(max=max_ratio)
    weights *= counts.sum() / (weights @ counts)
    return functional.pad(weights, (1, 0), value=background).float()


def cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the weighted mean cross-entropy, scaled for distributed training."""
    count = len(targets) if weights is None else weights[targets].sum()
    return functional.cross_entropy(logits, targets, weights) * weight_of(count)


def dm_loss(specific_logits: Tensor, targets: Tensor) -> Tensor:
    """Return CFEN's distribution-matching loss, the mean of KL(one-hot ‖ softmax(L_sp)).

    A one-hot distribution has no entropy, so this equals plain cross-entropy.
    """
    return cross_entropy(specific_logits, targets)
