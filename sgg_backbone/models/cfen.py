"""The Causal Features Enhancement Network, as QPredSGG uses it."""

import torch
from torch import Tensor, nn

from sgg_backbone.data.batches import Batch
from sgg_backbone.models.backbone import Backbone, normalised_features
from sgg_backbone.models.prior import PredicatePrior
from sgg_backbone.models.tree_lstm import BiTreeLSTM
from sgg_backbone.nn import geometry
from sgg_backbone.nn.distributed import gathered
from sgg_backbone.nn.losses import dm_loss
from sgg_backbone.triplets.calibration import TripletCalibration


class ClassMeans(nn.Module):
    """A running mean of each class's features.

    A class's n-th update moves its mean towards the batch's by max(1/n, ``rate``). It starts at
    the first mean seen, and is a true average until ``rate`` takes over: at that rate alone, a
    short run would end with the means of its first batch.
    """

    means: Tensor
    updates: Tensor

    def __init__(self, num_classes: int, width: int, rate: float = 5e-4) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("means", torch.zeros(num_classes, width))
        self.register_buffer("updates", torch.zeros(num_classes, dtype=torch.int64))

    @torch.no_grad()
    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return the mean of each object's class; in training, then update the means."""
        # Reading first keeps an image's result independent of its batch in training too.
        means = self.means[labels]
        if self.training:
            # Every process updates with the whole batch, so their means stay the same.
            features, labels = gathered(features), gathered(labels)
            counts = labels.bincount(minlength=len(self.means))
            self.updates += counts > 0
            steps = self.updates[labels].reciprocal().clamp(min=self.rate) / counts[labels]
            self.means.index_add_(0, labels, steps[:, None] * (features - self.means[labels]))
        return means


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
        self.label_embedding = nn.Embedding(num_classes, encoder.in_features)
        self.feature_embedding = nn.Linear(described, encoder.in_features)
        self.dropout = nn.Dropout(dropout)
        self.mixer = (
            _PairMixer(encoder.in_features, encoder.out_features) if pair_geometry else None
        )

    def encode(self, batch: Batch) -> Tensor:
        """Return each object's context, in the fact and in the counterfactual."""
        facts = self._describe(batch)
        both = torch.stack([facts, self.class_means(facts, batch.labels)], dim=1)
        inputs = self.feature_embedding(both) + self.label_embedding(batch.labels)[:, None]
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
