"""The two stacked contexts of Motifs, which VCTree keeps."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sgg_backbone.data.batches import Batch
from sgg_backbone.models.baselines.gated import Context, GatedBackbone
from sgg_backbone.models.baselines.inputs import ObjectInputs, PairInputs
from sgg_backbone.models.frequency import FrequencyBias


class StackedBackbone(GatedBackbone):
    """An object context c, from which labels are decoded, then an edge context d::

        c = object_encoder(f)        label logits = W [f, c]
        d = edge_encoder([f + embedding(label), c])

    Without visual features, f already holds the label, and none is decoded.

    Args:
        objects: Gives f. Both contexts are as wide.
        pairs: As for `GatedBackbone`, like ``head``, ``dropout`` and ``frequency_bias``.
    """

    encoder: Callable[[int, int], nn.Module]
    """Makes an encoder from its output and input widths."""

    def __init__(
        self,
        objects: ObjectInputs,
        pairs: PairInputs,
        head: nn.Module,
        *,
        dropout: float = 0.0,
        frequency_bias: FrequencyBias | None = None,
    ) -> None:
        super().__init__(pairs, head, dropout, frequency_bias)
        self.objects, width = objects, objects.width
        self.object_encoder = self.encoder(width, width)
        self.edge_encoder = self.encoder(width, 2 * width)
        self.roles = nn.Linear(width, 2 * pairs.width)
        self.decodes_labels = objects.visual_features > 0
        if self.decodes_labels:
            self.label_decoder = nn.Linear(2 * width, objects.num_classes)
            self.label_embedding = nn.Embedding(objects.num_classes, width)

    def contexts(self, inputs: Tensor, batch: Batch, *structure: Tensor) -> Context:
        """Run both encoders on f, with the sequence or tree that they take after their input."""
        inputs = self.dropout(inputs)
        objects = self.object_encoder(inputs, *structure)
        labelled = inputs
        if self.decodes_labels:
            labelled = inputs + self.dropout(self.label_embedding(batch.labels))
        edges = self.edge_encoder(torch.cat([labelled, objects], dim=1), *structure)
        return Context(self.roles(self.dropout(edges)), torch.cat([inputs, objects], dim=1))

    def label_logits(self, context: Context) -> Tensor:
        """Decode the labels from the object context."""
        return self.label_decoder(context.states)
