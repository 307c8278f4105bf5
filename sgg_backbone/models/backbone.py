"""What the training loop and the inference path need of a model."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from sgg_backbone.data import Scenes
from sgg_backbone.data.batches import Batch
from sgg_backbone.io.errors import DataError
from sgg_backbone.nn.losses import cross_entropy
from sgg_backbone.triplets.calibration import TripletCalibration


class DivergedError(ValueError):
    """A model's logits, loss or gradient are not finite."""


class Backbone(nn.Module, ABC):
    """A predicate classifier in four stages: `encode`, `pair_features`, ``head`` and `fuse`.

    The stages are apart so that a crowded image can be scored some pairs at a time, and so that
    the head can run elsewhere, such as on a quantum device.

    Attributes:
        head: Maps ``(rows, features)`` to ``(rows, predicates + 1)``, each row by itself.
        calibration: If there is one, it gives the loss, and shifts the logits at inference.
        context_pairs: Pairs that each training image must bring beside those with a target.
        union_features: The width of the union-box features that it reads; 0 for none.
    """

    context_pairs = 0
    union_features = 0

    def __init__(self, head: nn.Module, calibration: TripletCalibration | None = None) -> None:
        super().__init__()
        self.head, self.calibration = head, calibration

    def prepare(self, scenes: Scenes) -> None:
        """Take what is counted, not learned, from the training scenes before the first step."""

    @abstractmethod
    def encode(self, batch: Batch) -> Any:
        """Do the work that needs whole images. The result is for this model's methods alone."""

    @abstractmethod
    def pair_features(self, context: Any, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return the head's inputs for ``batch.pairs[rows]``: ``(branches, rows, features)``."""

    def fuse(self, outputs: Tensor) -> Tensor:
        """Turn the head's outputs ``(branches, rows, classes)`` into logits ``(rows, classes)``."""
        return outputs[0]

    def head_outputs(self, context: Any, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Run the head on all branches of ``batch.pairs[rows]`` in one call."""
        features = self.pair_features(context, batch, rows)
        outputs = self.head(features.flatten(0, 1)).unflatten(0, features.shape[:2])
        # Under mixed precision, a difference of two branches would lose most of its digits.
        return outputs.float() if outputs.itemsize < 4 else outputs

    def logits(self, outputs: Tensor, classes: Tensor) -> Tensor:
        """Return the logits to rank, for pairs with the two labels ``classes`` ``(rows, 2)``."""
        fused = self.fuse(outputs)
        return fused if self.calibration is None else fused + self.calibration(classes)

    def loss(self, batch: Batch, class_weights: Tensor) -> Tensor:
        """Return the training loss. The head runs once on each pair that has a target."""
        context = self.encode(batch)
        rows, places = batch.target_rows.unique(return_inverse=True)
        outputs = self.head_outputs(context, batch, rows).index_select(1, places)
        logits = self.fuse(outputs)
        if self.calibration is None:
            loss = cross_entropy(logits, batch.targets, class_weights)
        else:
            classes = batch.labels[batch.pairs[batch.target_rows]]
            loss = self.calibration.loss(logits, classes, batch.targets, class_weights)
        return loss + self.extra_loss(context, outputs, batch)

    def extra_loss(self, context: Any, outputs: Tensor, batch: Batch) -> Tensor | float:
        """Return the model's own terms, given the outputs ``(branches, targets, classes)``.

        ``context`` is None where the head alone is trained. A mean must be weighted by
        `sgg_backbone.nn.distributed.weight_of`, as `cross_entropy` is.
        """
        return 0.0

    def forward(self, batch: Batch) -> Tensor:
        """Return the head's outputs ``(branches, pairs, classes)``, for `logits`."""
        return self.head_outputs(self.encode(batch), batch, slice(None))


def normalised_features(features: Tensor | None, width: int, owner: str) -> Tensor:
    """Return each row of visual features with mean 0 and variance 1, if it has this width."""
    if features is None or features.shape[1] != width:
        found = "none" if features is None else features.shape[1]
        raise DataError(
            f"This model takes {width} visual features for each {owner}, but the data has "
            f"{found}. Use features from the extractor that it was trained with."
        )
    return functional.layer_norm(features, (width,))
