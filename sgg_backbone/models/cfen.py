"""The Causal Features Enhancement Network, as QPredSGG uses it."""

import torch
from torch import Tensor, nn

from sgg_backbone.data.batches import Batch
from sgg_backbone.models.backbone import Backbone, normalised_features
from sgg_backbone.models.prior import PredicatePrior
from sgg_backbone.models.tree_lstm import BiTreeLSTM
from sgg_backbone.nn import geometry
from sgg_backbone.nn.losses import dm_loss
from sgg_backbone.nn.means import ClassMeans
from sgg_backbone.triplets.calibration import TripletCalibration


class CFEN(Backbone):
    """Predicts from the scene as it is, and from how it differs from an average one.

    One network gives the logits L_f from the objects' own features (the fact) and L_cf from their
    classes' mean features (the counterfactual). With L_sp = L_f − L_cf, the prediction is
    L_f + L_sp, and the loss is its cross-entropy plus ``dm_weight`` times the DM loss of L_sp.

    Args:
        encoder: Gives each object its context.
        head: Any module from ``2 * encoder.out_features`` to one logit for each predicate and
            one, the first, for background.
        num_classes: Object classes, background included.
        visual_features: The width of the objects' visual features, which join their labels and
            boxes; 0 for none.
        label_embeddings: If false, as in the paper, an object's label only picks its class mean.
            With visual features, labels are then decoded from the fact's context.
        pair_geometry: If false, a pair's feature is its two states side by side, as in the paper.
            If true, a hidden layer mixes them with the two boxes' relative position.
        dropout: On the encoder's inputs and states, and on that hidden layer.
        dm_weight: λ_DM.
        prior: Not in the paper. It is added to the prediction and to L_sp. Its rare-predicate
            loss joins the prediction's cross-entropy, and stands in for the DM loss.
        calibration: T-CAR's, in place of the prediction's plain cross-entropy.
    """

    def __init__(
        self,
        encoder: BiTreeLSTM,
        head: nn.Module,
        num_classes: int,
        *,
        visual_features: int = 0,
        label_embeddings: bool = True,
        pair_geometry: bool = True,
        dropout: float = 0.0,
        dm_weight: float = 0.4,
        prior: PredicatePrior | None = None,
        calibration: TripletCalibration | None = None,
    ) -> None:
        super().__init__(head, calibration)
        self.encoder, self.prior = encoder, prior
        self.visual_features, self.dm_weight = visual_features, dm_weight
        described = geometry.BOX_FEATURES + visual_features
        self.class_means = ClassMeans(num_classes, described)
        self.label_embedding = (
            nn.Embedding(num_classes, encoder.in_features) if label_embeddings else None
        )
        self.feature_embedding = nn.Linear(described, encoder.in_features)
        self.dropout = nn.Dropout(dropout)
        self.mixer = (
            _PairMixer(encoder.in_features, encoder.out_features) if pair_geometry else None
        )
        self.decodes_labels = visual_features > 0 and not label_embeddings
        if self.decodes_labels:
            width = encoder.out_features if self.mixer is None else 2 * self.mixer.width
            self.label_decoder = nn.Linear(width, num_classes)

    def encode(self, batch: Batch) -> Tensor:
        """Return each object's context, in the fact and in the counterfactual."""
        facts = self._describe(batch)
        both = torch.stack([facts, self.class_means(facts, batch.labels)], dim=1)
        inputs = self.feature_embedding(both)
        if self.label_embedding is not None:
            inputs = inputs + self.label_embedding(batch.labels)[:, None]
        inputs = self._drop(inputs, branch_axis=1)
        states = self._drop(self.encoder(inputs, batch.parents, batch.depths), branch_axis=1)
        return states if self.mixer is None else self.mixer.roles(inputs, states)

    def pair_features(self, context: Tensor, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return ``(2, rows, 2 * encoder.out_features)``: the fact, then the counterfactual."""
        subjects, objects = batch.pairs[rows].unbind(1)
        if self.mixer is not None:
            return self._drop(self.mixer(context, batch.boxes, subjects, objects), branch_axis=0)
        ends = [context.index_select(0, end).transpose(0, 1) for end in (subjects, objects)]
        return torch.cat(ends, dim=-1)

    def label_logits(self, context: Tensor) -> Tensor:
        """Decode the labels from the fact, since the counterfactual is made from them."""
        return self.label_decoder(context.view(-1, 2, self.label_decoder.in_features)[:, 0])

    def fuse(self, outputs: Tensor) -> Tensor:
        """Return L_f + L_sp, plus the prior."""
        fact, counterfactual = outputs
        logits = 2 * fact - counterfactual
        return logits if self.prior is None else self.prior(logits)

    def extra_loss(self, context: Tensor, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the weighted DM loss, or the prior's two terms."""
        fact, counterfactual = outputs
        specific, targets = fact - counterfactual, batch.targets
        if self.prior is None:
            return self.dm_weight * dm_loss(specific, targets)
        matching = self.prior.rare_loss(self.prior(specific), targets)
        return self.prior.rare_loss(self.fuse(outputs), targets) + self.dm_weight * matching

    def _drop(self, values: Tensor, branch_axis: int) -> Tensor:
        if not self.training:
            return values
        # One mask serves both branches, or their difference would be mostly noise.
        return values * self.dropout(torch.ones_like(values.narrow(branch_axis, 0, 1)))

    def _describe(self, batch: Batch) -> Tensor:
        boxes = geometry.box_features(batch.boxes)
        if not self.visual_features:
            return boxes
        visual = normalised_features(batch.features, self.visual_features, "box")
        return torch.cat([boxes, visual], dim=1)


class _PairMixer(nn.Module):
    """ReLU(S·subject + O·object + G(geometry)), with S and O applied per object, not per pair."""

    def __init__(self, in_features: int, state_features: int) -> None:
        super().__init__()
        self.width = 2 * state_features
        self.role = nn.Linear(in_features + state_features, 2 * self.width)
        self.geometry = nn.Sequential(
            nn.Linear(geometry.PAIR_FEATURES, 64), nn.ReLU(), nn.Linear(64, self.width)
        )

    def roles(self, inputs: Tensor, states: Tensor) -> Tensor:
        """Return each object's term, ``(objects * 4, width)``: by object, branch, then role."""
        return self.role(torch.cat([inputs, states], dim=-1)).view(-1, self.width)

    def forward(self, roles: Tensor, boxes: Tensor, subjects: Tensor, objects: Tensor) -> Tensor:
        ends = torch.stack([4 * subjects, 4 * objects + 1], dim=1)
        mixed = nn.functional.embedding_bag(torch.cat([ends, ends + 2]), roles, mode="sum")
        layout = self.geometry(geometry.pair_geometry(boxes[subjects], boxes[objects]))
        # The counterfactual knows classes alone, so the pair's own layout is no part of it.
        layouts = torch.stack([layout, torch.zeros_like(layout)])
        return (mixed.unflatten(0, (2, -1)) + layouts).relu_()
