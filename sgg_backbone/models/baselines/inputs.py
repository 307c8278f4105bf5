"""What the comparison models read of an object and of a pair, before any context."""

from torch import Tensor, nn

from sgg_backbone.data.batches import Batch
from sgg_backbone.models.backbone import normalised_features
from sgg_backbone.nn import geometry


class ObjectInputs(nn.Module):
    """Embeds each object's box with its visual features or, where there are none, its label.

    Args:
        num_classes: Object classes, background included.
        width: Of the result.
        visual_features: The width of an object's visual features; 0 for none.
    """

    def __init__(self, num_classes: int, width: int, visual_features: int = 0) -> None:
        super().__init__()
        self.num_classes, self.width, self.visual_features = num_classes, width, visual_features
        self.box = nn.Linear(geometry.BOX_FEATURES, width)
        self.content = (
            nn.Linear(visual_features, width)
            if visual_features
            else nn.Embedding(num_classes, width)
        )

    def forward(self, batch: Batch) -> Tensor:
        """Return ``(objects, width)``."""
        content = batch.labels
        if self.visual_features:
            content = normalised_features(batch.features, self.visual_features, "box")
        return self.box(geometry.box_features(batch.boxes)) + self.content(content)


class PairInputs(nn.Module):
    """Embeds two boxes' relative position, and any visual features of their union box.

    Args:
        width: Of the result.
        union_features: The width of a union box's visual features; 0 for none.
    """

    def __init__(self, width: int, union_features: int = 0) -> None:
        super().__init__()
        self.width, self.union_features = width, union_features
        self.hidden = nn.Linear(geometry.PAIR_FEATURES, 64)
        self.output = nn.Linear(64, width)
        self.union = nn.Linear(union_features, width, bias=False) if union_features else None

    def spatial(self, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return the term of the boxes, ``(rows, width)``."""
        subjects, objects = batch.boxes[batch.pairs[rows]].unbind(1)
        return self.output(self.hidden(geometry.pair_geometry(subjects, objects)).relu())

    def visual(self, batch: Batch, rows: Tensor | slice) -> Tensor | float:
        """Return the term of the union box, ``(rows, width)``, or 0."""
        if self.union is None:
            return 0.0
        features = None if batch.union_features is None else batch.union_features[rows]
        return self.union(normalised_features(features, self.union_features, "pair"))

    def forward(self, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return the sum of both terms for ``batch.pairs[rows]``."""
        return self.spatial(batch, rows) + self.visual(batch, rows)
