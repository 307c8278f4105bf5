"""Running means of features, which stand in for the features in a counterfactual."""

import torch
from torch import Tensor, nn

from sgg_backbone.nn.distributed import gathered


class ClassMeans(nn.Module):
    """A running mean of each class's features.

    A class's n-th update moves its mean towards the batch's by max(1/n, ``rate``). It starts at
    the first mean seen, and is a true average until ``rate`` takes over: at that rate alone, a
    short run would end with the means of its first batch.
    """

    means: Tensor
    updates: Tensor

    def __init__(self, num_classes: int, width: int, rate: float = 5e-4) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("means", torch.zeros(num_classes, width))
        self.register_buffer("updates", torch.zeros(num_classes, dtype=torch.int64))

    @torch.no_grad()
    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return the mean of each object's class; in training, then update the means."""
        # Reading first keeps an image's result independent of its batch in training too.
        means = self.means[labels]
        if self.training:
            # Every process updates with the whole batch, so their means stay the same.
            features, labels = gathered(features), gathered(labels)
            counts = labels.bincount(minlength=len(self.means))
            self.updates += counts > 0
            steps = self.updates[labels].reciprocal().clamp(min=self.rate) / counts[labels]
            self.means.index_add_(0, labels, steps[:, None] * (features - self.means[labels]))
        return means
