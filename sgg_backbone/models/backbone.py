"""What the training loop and the inference path need of a model."""

from abc import ABC, abstractmethod

from torch import Tensor, nn
from torch.nn import functional

from sgg_backbone.batching import Batch
from sgg_backbone.data import Scenes


class DivergedError(ValueError):
    """A model's logits, loss or gradient are not finite."""


class Backbone(nn.Module, ABC):
    """A predicate classifier in four stages: `encode`, `pair_features`, ``head`` and `fuse`.

    The stages are apart so that a crowded image can be scored some pairs at a time, and so that
    the head can run elsewhere, such as on a quantum device.

    Attributes:
        head: Maps ``(rows, features)`` to ``(rows, predicates + 1)``, each row by itself.
    """

    head: nn.Module

    def prepare(self, scenes: Scenes) -> None:
        """Take what is counted, not learned, from the training scenes before the first step."""

    @abstractmethod
    def encode(self, batch: Batch) -> Tensor:
        """Do the work that needs whole images. The result is for `pair_features` alone."""

    @abstractmethod
    def pair_features(self, context: Tensor, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return the head's inputs for ``batch.pairs[rows]``: ``(branches, rows, features)``."""

    def fuse(self, outputs: Tensor) -> Tensor:
        """Turn the head's outputs ``(branches, rows, classes)`` into logits ``(rows, classes)``."""
        return outputs[0]

    def head_outputs(self, context: Tensor, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Run the head on all branches of ``batch.pairs[rows]`` in one call."""
        features = self.pair_features(context, batch, rows)
        return self.head(features.flatten(0, 1)).unflatten(0, features.shape[:2])

    def loss(self, outputs: Tensor, batch: Batch, class_weights: Tensor) -> Tensor:
        """Return the training loss, given what the model returned for ``batch``."""
        logits = self.fuse(outputs).index_select(0, batch.target_rows)
        return functional.cross_entropy(logits, batch.targets, class_weights)

    def forward(self, batch: Batch) -> Tensor:
        """Return the head's outputs ``(branches, pairs, classes)``, for `fuse` or `loss`."""
        return self.head_outputs(self.encode(batch), batch, slice(None))
