"""Neural Motifs (Zellers, Yatskar, Thomson and Choi, 2018).

Departures: each context is one plain LSTM layer, as in Scene-Graph-Benchmark, and not a stack of
highway layers. A linear layer decodes the labels, where the paper has a third LSTM.
"""

import torch
from torch import Tensor, nn

from sgg_backbone.data.batches import Batch
from sgg_backbone.models.baselines.gated import Context
from sgg_backbone.models.baselines.stacked import StackedBackbone
from sgg_backbone.nn.precision import autocast


class BiLSTM(nn.Module):
    """A bidirectional LSTM over each image's objects, with both directions' states joined.

    Each direction runs on its own copy, padded at the end, because torch's fused CPU kernel does
    not take packed sequences.
    """

    def __init__(self, out_features: int, in_features: int) -> None:
        super().__init__()
        if out_features % 2:
            raise ValueError(
                f"A BiLSTM's width is shared by two directions, so it must be even, but it is "
                f"{out_features}."
            )
        self.directions = nn.ModuleList(nn.LSTM(in_features, out_features // 2) for _ in range(2))

    def forward(self, inputs: Tensor, images: Tensor, places: Tensor) -> Tensor:
        """Return ``(objects, out_features)``, given each object's image and its place in it."""
        lengths = images.bincount(minlength=1)
        shape, states = (max(int(lengths.max()), 1), len(lengths)), []
        for lstm, steps in zip(
            self.directions, (places, lengths[images] - 1 - places), strict=True
        ):
            slots = steps * len(lengths) + images
            padded = inputs.new_zeros(shape[0] * shape[1], inputs.shape[1])
            padded = padded.index_copy(0, slots, inputs).unflatten(0, shape)
            # That kernel has no 16-bit form on most processors.
            with autocast("float32", inputs.device):
                outputs, _ = lstm(padded.to(next(lstm.parameters()).dtype))
            states.append(outputs.flatten(0, 1).index_select(0, slots))
        return torch.cat(states, dim=1)


class Motifs(StackedBackbone):
    """Passes context along each image's objects from left to right, and back.

    It takes the arguments of `StackedBackbone`.
    """

    encoder = BiLSTM

    def encode(self, batch: Batch) -> Context:
        """Order the objects by their centres, and run both contexts."""
        images = torch.repeat_interleave(batch.box_offsets.diff())
        order = (batch.boxes[:, 0] + batch.boxes[:, 2]).argsort(stable=True)
        order = order[images[order].argsort(stable=True)]
        places = order.argsort() - batch.box_offsets[images]
        return self.contexts(self.objects(batch), batch, images, places)
