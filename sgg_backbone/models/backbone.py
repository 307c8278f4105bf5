"""The base class of every scene-graph model, built in or the user's own."""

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
    """The base class of a model that predicts the predicate of each pair of objects.

    A model runs in four stages: `encode` sees whole images, `pair_features` describes some pairs,
    ``head`` classifies each description, and `fuse` gives the logits. The stages are separate so
    that a crowded image can be scored in chunks of pairs, and so that the head can be replaced, or
    run on a quantum device.

    A subclass passes its head to ``super().__init__``, and defines `encode` and `pair_features`::

        class LabelsAndBoxes(Backbone):
            def __init__(self, head: nn.Module, num_classes: int, width: int = 32) -> None:
                super().__init__(head)  # This head takes 2 * width features.
                self.labels = nn.Embedding(num_classes, width)  # Class 0 is background.
                self.boxes = nn.Linear(4, width)

            def encode(self, batch: Batch) -> Tensor:
                return self.labels(batch.labels) + self.boxes(batch.boxes)  # (objects, width)

            def pair_features(self, context: Tensor, batch: Batch, rows: Tensor | slice) -> Tensor:
                return context[batch.pairs[rows]].flatten(1)[None]  # (1, rows, 2 * width)

    The first axis of the pair features counts *branches*: descriptions of one pair that all go
    through the head. Most models have one. CFEN has two, and overrides `fuse` to combine them.
    Override `extra_loss` to add a term to the cross-entropy, and `prepare` to take counts from the
    training data. Keep such counts in buffers, since only the ``state_dict`` is saved. Override
    `label_bias` for logits that follow from a pair's labels alone. `Batch` lists what a model is
    given.

    Attributes:
        head: Maps ``(rows, features)`` to ``(rows, predicates + 1)``, each row independently.
            Column 0 is background, which means no relation.
        calibration: Optional. It replaces the cross-entropy, and shifts the logits at inference.
        context_pairs: How many extra pairs, with no target, to sample from each training image.
            Set it in a model whose pairs attend to each other.
        union_features: Set it to the width of ``batch.union_features`` to have those computed.
        decodes_labels: Set it in a model that defines `label_logits`. Those are then trained too.
    """

    decodes_labels = False
    context_pairs = 0
    union_features = 0

    def __init__(self, head: nn.Module, calibration: TripletCalibration | None = None) -> None:
        super().__init__()
        self.head, self.calibration = head, calibration

    def prepare(self, scenes: Scenes) -> None:
        """Take any counts that the model needs from the training split, before the first step."""

    @abstractmethod
    def encode(self, batch: Batch) -> Any:
        """Return the context, in any form: all that is computed once for a batch's images."""

    @abstractmethod
    def pair_features(self, context: Any, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return the head's inputs for ``batch.pairs[rows]``: ``(branches, rows, features)``."""

    def fuse(self, outputs: Tensor) -> Tensor:
        """Turn the head's outputs ``(branches, rows, classes)`` into logits ``(rows, classes)``."""
        return outputs[0]

    def label_bias(self, classes: Tensor) -> Tensor | float:
        """Return what the two labels ``classes`` ``(rows, 2)`` alone add to a pair's logits."""
        return 0.0

    def label_logits(self, context: Any) -> Tensor:
        """Return ``(objects, classes)``, background first. They must not depend on the labels."""
        raise NotImplementedError

    def head_outputs(self, context: Any, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Run the head on all branches of ``batch.pairs[rows]`` in one call."""
        features = self.pair_features(context, batch, rows)
        outputs = self.head(features.flatten(0, 1)).unflatten(0, features.shape[:2])
        # Under mixed precision, a difference of two branches would lose most of its digits.
        return outputs.float() if outputs.itemsize < 4 else outputs

    def logits(self, outputs: Tensor, classes: Tensor) -> Tensor:
        """Return the logits to rank, for pairs with the two labels ``classes`` ``(rows, 2)``."""
        fused = self.fuse(outputs) + self.label_bias(classes)
        return fused if self.calibration is None else fused + self.calibration(classes)

    def loss(self, batch: Batch, class_weights: Tensor) -> Tensor:
        """Return the training loss. The head runs once on each pair that has a target."""
        context = self.encode(batch)
        rows, places = batch.target_rows.unique(return_inverse=True)
        outputs = self.head_outputs(context, batch, rows).index_select(1, places)
        classes = batch.labels[batch.pairs[batch.target_rows]]
        logits = self.fuse(outputs) + self.label_bias(classes)
        if self.calibration is None:
            loss = cross_entropy(logits, batch.targets, class_weights)
        else:
            loss = self.calibration.loss(logits, classes, batch.targets, class_weights)
        if self.decodes_labels:
            false = batch.false_positives
            labels = batch.labels if false is None else batch.labels.masked_fill(false, 0)
            loss = loss + cross_entropy(self.label_logits(context), labels)
        return loss + self.extra_loss(context, outputs, batch)

    def extra_loss(self, context: Any, outputs: Tensor, batch: Batch) -> Tensor | float:
        """Return extra loss terms, given the head's outputs ``(branches, targets, classes)``.

        ``context`` is None when only the head is trained. For distributed training, multiply a mean
        by `sgg_backbone.nn.distributed.weight_of`, as `cross_entropy` does.
        """
        return 0.0

    def forward(self, batch: Batch) -> Tensor:
        """Return the head's outputs ``(branches, pairs, classes)``, for `logits`."""
        return self.head_outputs(self.encode(batch), batch, slice(None))


def normalised_features(features: Tensor | None, width: int, owner: str) -> Tensor:
    """Check the width of visual features, and normalise each row to mean 0 and variance 1."""
    if features is None or features.shape[1] != width:
        found = "none" if features is None else features.shape[1]
        raise DataError(
            f"This model takes {width} visual features for each {owner}, but the data has "
            f"{found}. Use features from the extractor that it was trained with."
        )
    return functional.layer_norm(features, (width,))
