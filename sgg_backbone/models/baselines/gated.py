"""The pair stage that Motifs, VCTree and VTransE share, with Total Direct Effect."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sgg_backbone.data import Scenes
from sgg_backbone.data.batches import Batch
from sgg_backbone.models.backbone import Backbone
from sgg_backbone.models.baselines.inputs import PairInputs
from sgg_backbone.models.frequency import FrequencyBias
from sgg_backbone.nn.losses import cross_entropy
from sgg_backbone.nn.means import ClassMeans

# These features change as the network learns, so their means must forget the early steps.
_MEAN_RATE = 0.02


class Context(NamedTuple):
    """What is computed once for each object.

    Attributes:
        roles: ``(objects, 2 * pair width)``: its vector as a subject, then as an object.
        states: ``(objects, any)``: what its label is decoded from.
        links: ``(objects, any)``: what VCTree scores the edges of its trees from.
    """

    roles: Tensor
    states: Tensor | None = None
    links: Tensor | None = None


class GatedBackbone(Backbone):
    """Multiplies what two objects say about a pair by what the pair itself looks like::

        logits = head(x ⊙ (1 + b + v)) + frequency bias

    Here x joins the subject's and the object's vectors, b embeds the boxes' relative position,
    and v the union box's visual features.

    Total Direct Effect (Tang et al., 2020) ranks the change in those logits from a counterfactual
    in which x and b are their training means, while v and the labels stay. The frequency bias
    cancels. So that the effect is more than a correction to that bias, the head's logits also get
    a cross-entropy of their own, as in that paper's code.

    Args:
        pairs: Gives b and v.
        head: Any module from ``pairs.width`` to one logit for each predicate and one, the first,
            for background.
        dropout: On the objects' inputs and states, and on the head's input.
        frequency_bias: Adds log P(predicate | subject class, object class).

    Attributes:
        total_direct_effect: Set it to rank by that effect at inference.
    """

    total_direct_effect = False

    def __init__(
        self,
        pairs: PairInputs,
        head: nn.Module,
        dropout: float = 0.0,
        frequency_bias: FrequencyBias | None = None,
    ) -> None:
        super().__init__(head)
        self.pairs, self.union_features = pairs, pairs.union_features
        self.frequency_bias, self.dropout = frequency_bias, nn.Dropout(dropout)
        self.untreated = ClassMeans(1, 2 * pairs.width, _MEAN_RATE)

    @abstractmethod
    def encode(self, batch: Batch) -> Context:
        """Return each object's vectors."""

    def join(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Return x from the two roles' vectors, each ``(rows, width)``."""
        return (subjects + objects).relu()

    def prepare(self, scenes: Scenes) -> None:
        """Count the frequency bias."""
        if self.frequency_bias is not None:
            self.frequency_bias.prepare(scenes)

    def pair_features(self, context: Context, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return ``(branches, rows, width)``: the fact, and for the effect the counterfactual."""
        ends = zip(context.roles.chunk(2, dim=1), batch.pairs[rows].unbind(1), strict=True)
        joint = self.join(*(role.index_select(0, end) for role, end in ends))
        spatial, visual = self.pairs.spatial(batch, rows), self.pairs.visual(batch, rows)
        fact = joint * (1 + spatial + visual)
        if not self.training and not self.total_direct_effect:
            return fact[None]
        one_class = batch.labels.new_zeros(len(fact))
        means = self.untreated(torch.cat([joint, spatial], dim=1), one_class)
        if self.training:
            return self.dropout(fact)[None]
        joint, spatial = means.chunk(2, dim=1)
        return torch.stack([fact, joint * (1 + spatial + visual)])

    def fuse(self, outputs: Tensor) -> Tensor:
        """Return the fact's logits, less the counterfactual's if there is one."""
        return outputs[0] if len(outputs) == 1 else outputs[0] - outputs[1]

    def label_bias(self, classes: Tensor) -> Tensor | float:
        """Return the frequency bias, unless it cancels."""
        if self.frequency_bias is None or (self.total_direct_effect and not self.training):
            return 0.0
        return self.frequency_bias.log_probabilities(classes)

    def extra_loss(self, context: Context | None, outputs: Tensor, batch: Batch) -> Tensor | float:
        """Return the cross-entropy without the frequency bias, if there is one."""
        return 0.0 if self.frequency_bias is None else cross_entropy(outputs[0], batch.targets)
