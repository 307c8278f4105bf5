"""VCTree (Tang, Zhang, Wu, Luo and Liu, 2019).

Departures: the trees are learned from the annotations alone, as in Scene-Graph-Benchmark, with no
reinforcement learning. They keep their branches and take a child-sum LSTM, where the paper makes
them binary. A linear layer decodes the labels, in place of a third tree LSTM.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg_backbone.data.batches import Batch
from sgg_backbone.data.batches.trees import maximum_spanning_trees
from sgg_backbone.models.baselines.gated import Context
from sgg_backbone.models.baselines.inputs import ObjectInputs
from sgg_backbone.models.baselines.stacked import StackedBackbone
from sgg_backbone.models.tree_lstm import BiTreeLSTM
from sgg_backbone.nn.distributed import weight_of

_LINK_FEATURES = 32


class VCTree(StackedBackbone):
    """Passes context along a tree that is built for each image from learned scores.

    A network gives each object two vectors a and b, and S_ij = a_i · b_j + a_j · b_i is trained as
    the logit that i and j are related, in either direction. The tree is the maximum spanning tree
    of S, rooted at the object with the largest Σ_j S_ij.

    It takes the arguments of `StackedBackbone`.
    """

    encoder = BiTreeLSTM

    def __init__(self, objects: ObjectInputs, *parts: Any, **options: Any) -> None:
        super().__init__(objects, *parts, **options)
        self.linker = nn.Sequential(
            nn.Linear(objects.width, objects.width),
            nn.ReLU(),
            nn.Linear(objects.width, 2 * _LINK_FEATURES),
        )

    def encode(self, batch: Batch) -> Context:
        """Build the trees, and run both contexts on them."""
        inputs = self.objects(batch)
        links = self.linker(inputs.detach())
        trees = learned_trees(links, batch.box_offsets)
        return self.contexts(inputs, batch, *trees)._replace(links=links)

    def extra_loss(self, context: Context | None, outputs: Tensor, batch: Batch) -> Tensor | float:
        """Add the binary cross-entropy of S on the pairs that have a target."""
        shared = super().extra_loss(context, outputs, batch)
        if context is None or context.links is None:
            return shared
        ends = batch.pairs[batch.target_rows]
        keys = ends.amin(1) * len(batch.boxes) + ends.amax(1)
        related = torch.isin(keys, keys[batch.targets > 0])
        first, second = (context.links.index_select(0, end) for end in ends.unbind(1))
        scores = (first * second.roll(_LINK_FEATURES, 1)).sum(1)
        loss = functional.binary_cross_entropy_with_logits(scores, related.to(scores.dtype))
        return shared + loss * weight_of(len(scores))


def learned_trees(links: Tensor, box_offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return each object's parent and depth, given the rows [a, b] that S is made from."""
    # A diverged network still gets a tree, so that its loss or logits report the divergence.
    own = links.detach().float().nan_to_num().cpu().numpy().astype(np.float64)
    other, offsets = np.roll(own, own.shape[1] // 2, axis=1), box_offsets.cpu().numpy()
    counts = np.diff(offsets)
    totals = np.add.reduceat(other, offsets[:-1][counts > 0]).repeat(counts[counts > 0], axis=0)
    parents, depths = maximum_spanning_trees(
        lambda i, j: (own[i] * other[j]).sum(1), (own * (totals - other)).sum(1), offsets
    )
    return box_offsets.new_tensor(parents), box_offsets.new_tensor(depths)
