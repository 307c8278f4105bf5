"""A Transformer encoder over flat rows, with attention only within each image."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_KEYS = 8192
"""A row attends to this many of its image's rows at most, evenly spaced, so time stays linear."""

_SHORTEST_GROUP = 16


class _Groups(NamedTuple):
    """Images of similar length, each group padded to its longest.

    Attributes:
        sources: The flat row at each padded place, group after group.
        masks: For each group, ``(images, longest)``: which places are real.
        places: The padded place of each flat row.
    """

    sources: Tensor
    masks: list[Tensor]
    places: Tensor


def _group(offsets: Tensor) -> _Groups:
    """Group images by the power of two above their length, so padding at most doubles a group."""
    lengths = offsets.diff()
    starts, lengths = offsets[:-1][lengths > 0], lengths[lengths > 0]
    levels = lengths.clamp(min=_SHORTEST_GROUP).log2().ceil()
    sources, masks = [], []
    for level in levels.unique():
        steps = torch.arange(int(lengths[levels == level].max()), device=offsets.device)
        mask = steps < lengths[levels == level, None]
        sources.append((starts[levels == level, None] + steps * mask).flatten())
        masks.append(mask)
    flat, real = torch.cat(sources), torch.cat([mask.flatten() for mask in masks]).nonzero()[:, 0]
    return _Groups(flat, masks, torch.empty_like(real).index_copy_(0, flat[real], real))


class Transformer(nn.Module):
    """Pre-norm self-attention layers, then a layer norm.

    Only the attention itself is padded; the linear layers see the real rows alone. Torch's fused
    attention never stores a rows × rows matrix. On a CPU it does not run with dropout on the
    attention weights, so dropout is on each block's output.

    Args:
        width: Of a row.
        num_layers: With 0, only the norm is left.
        num_heads: Attention heads, which must divide ``width``.
        inner_width: Of the feed-forward blocks.
        dropout: On each block's output.
    """

    def __init__(
        self, width: int, num_layers: int, num_heads: int, inner_width: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        if width % num_heads:
            raise ValueError(
                f"Attention heads share a Transformer's width equally, but {num_heads} heads do "
                f"not divide a width of {width}."
            )
        self.width = width
        self.layers = nn.ModuleList(
            _Layer(width, num_heads, inner_width, dropout) for _ in range(num_layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, rows: Tensor, offsets: Tensor) -> Tensor:
        """Encode ``(rows, width)``, of which image i has ``offsets[i]`` to ``offsets[i + 1]``."""
        if len(rows) and self.layers:
            groups = _group(offsets)
            for layer in self.layers:
                rows = layer(rows, groups)
        return self.norm(rows)


class _Layer(nn.Module):
    def __init__(self, width: int, num_heads: int, inner_width: int, dropout: float) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.attention_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attention_out = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, inner_width),
            nn.ReLU(inplace=True),
            nn.Linear(inner_width, width),
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, rows: Tensor, groups: _Groups) -> Tensor:
        padded = self.attention_in(rows).index_select(0, groups.sources)
        parts = padded.split([mask.numel() for mask in groups.masks])
        attended = torch.cat(list(map(self._attend, parts, groups.masks)))
        rows = rows + self.dropout(self.attention_out(attended.index_select(0, groups.places)))
        return rows + self.dropout(self.feed_forward(rows))

    def _attend(self, padded: Tensor, mask: Tensor) -> Tensor:
        parts = padded.view(*mask.shape, 3, self.num_heads, -1).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        if mask.shape[1] > MAX_KEYS:
            # Keys are subsampled by each image's own length, so the batch does not affect them.
            lengths = mask.sum(1, keepdim=True)
            kept = torch.arange(MAX_KEYS, device=mask.device) * lengths // MAX_KEYS
            keys, values = (x.take_along_dim(kept[:, None, :, None], 2) for x in (keys, values))
            mask = mask[:, :MAX_KEYS]
        mixed = functional.scaled_dot_product_attention(queries, keys, values, mask[:, None, None])
        return mixed.transpose(1, 2).flatten(2).flatten(0, 1)
