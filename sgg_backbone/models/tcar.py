"""T-CAR's Contextual Encoding Network (Eq. 2–9)."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from sgg_backbone.data.batches import Batch
from sgg_backbone.models.backbone import Backbone, normalised_features
from sgg_backbone.models.transformer import Transformer
from sgg_backbone.nn import geometry
from sgg_backbone.nn.fusion import Fusion, fuse
from sgg_backbone.triplets.calibration import TripletCalibration

Spatial = Literal["none", "paper", "extended"]
_SPATIAL_FEATURES = {"none": 0, "paper": 20, "extended": 20 + geometry.PAIR_FEATURES}


def relative_spatial_features(subjects: Tensor, objects: Tensor) -> Tensor:
    """Return Eq. 4–6, ``(n, 20)``, for boxes ``(n, 4)`` in units of the image's sides.

    These are the union box's corners, centre and sides (8), the log ratios of the two boxes'
    sides (4), and the shifts of their edges in units of the object and of the subject (8).
    """
    near = torch.minimum(subjects[:, :2], objects[:, :2])
    far = torch.maximum(subjects[:, 2:], objects[:, 2:])
    sides_s, sides_o = subjects[:, 2:] - subjects[:, :2], objects[:, 2:] - objects[:, :2]
    ratios, shifts = (sides_s / sides_o).log(), subjects - objects
    union = [near, far, (near + far) / 2, far - near]
    locations = [shifts / sides_o.repeat(1, 2), -shifts / sides_s.repeat(1, 2)]
    return torch.cat([*union, ratios, -ratios, *locations], dim=1)


class Context(NamedTuple):
    """Eq. 2's x ``(objects, width)`` and Eq. 7's z ``(pairs, width)``."""

    entities: Tensor
    relations: Tensor


class TCAR(Backbone):
    """Refines the objects together, fuses each two, and refines the pairs together::

        x = entity_encoder([v, FFN(b)])                        Eq. 2
        z = relation_encoder(x_s ⋆ x_o ⋆ FFN([v_u, b_so]))     Eq. 3, 7
        e = FC_obj(x),  r = head(z)                            Eq. 8, 9

    Args:
        entity_encoder: The paper's has four layers.
        relation_encoder: The paper's has two. It must be as wide as the other.
        head: Any module from that width to one logit for each predicate and one, the first, for
            background.
        num_classes: Object classes, background included.
        visual_features: The width of v, an object's visual features; 0 for none.
        union_features: The width of v_u, those of a pair's union box; 0 for none.
        label_embeddings: Whether an object's label joins v. By default it does only where there
            are no visual features. Without it, FC_obj learns the labels.
        spatial: b_so. "paper" is `relative_spatial_features`, and "extended" adds the overlaps
            and directions of `geometry.pair_geometry`.
        dropout: On the objects' inputs and states, and on z.
        context_pairs: How many pairs of an image the relation encoder sees in training.
        calibration: With it the model is T-CAR in full; without, it is the paper's "CEN".
    """

    def __init__(
        self,
        entity_encoder: Transformer,
        relation_encoder: Transformer,
        head: nn.Module,
        num_classes: int,
        *,
        visual_features: int = 0,
        union_features: int = 0,
        label_embeddings: bool | None = None,
        spatial: Spatial = "paper",
        dropout: float = 0.0,
        context_pairs: int = 1024,
        calibration: TripletCalibration | None = None,
    ) -> None:
        super().__init__(head, calibration)
        width = entity_encoder.width
        if relation_encoder.width != width:
            raise ValueError(
                f"The two encoders must be equally wide, but are {width} and "
                f"{relation_encoder.width}."
            )
        self.entity_encoder, self.relation_encoder = entity_encoder, relation_encoder
        self.visual_features, self.union_features = visual_features, union_features
        self.spatial = spatial
        # A model that encodes each pair by itself has no use for the others.
        self.context_pairs = context_pairs if relation_encoder.layers else 0
        labelled = not visual_features if label_embeddings is None else label_embeddings
        self.label_embedding = nn.Embedding(num_classes, width) if labelled else None
        self.entity_classifier = None if labelled else nn.Linear(width, num_classes)
        self.decodes_labels = not labelled
        self.box_network = _feed_forward(geometry.BOX_FEATURES, width)
        self.entity_input = nn.Linear(visual_features + width * (1 + labelled), width)
        self.entity_fusion = Fusion(width, width)
        described = union_features + _SPATIAL_FEATURES[spatial]
        self.pair_network = _feed_forward(described, width) if described else None
        self.pair_fusion = Fusion(width, width) if described else None
        self.dropout = nn.Dropout(dropout)

    def encode(self, batch: Batch) -> Context:
        """Return the refined objects and pairs."""
        entities = self.entity_encoder(self._entity_inputs(batch), batch.box_offsets)
        subjects, objects = batch.pairs.unbind(1)
        states = self.dropout(entities)
        fused = fuse(
            self.entity_fusion.left(states).index_select(0, subjects),
            self.entity_fusion.right(states).index_select(0, objects),
        )
        if self.pair_network is not None and self.pair_fusion is not None:
            fused = self.pair_fusion(fused, self.pair_network(self._pair_inputs(batch)))
        return Context(entities, self.relation_encoder(fused, batch.pair_offsets))

    def pair_features(self, context: Context, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return z: ``(1, rows, width)``."""
        return self.dropout(context.relations[rows])[None]

    def label_logits(self, context: Context) -> Tensor:
        """Return Eq. 8, ``(objects, classes)``."""
        if self.entity_classifier is None:
            raise ValueError(
                "This model is given the objects' labels, so it does not predict them."
            )
        return self.entity_classifier(context.entities)

    def _entity_inputs(self, batch: Batch) -> Tensor:
        parts = [self.box_network(geometry.box_features(batch.boxes))]
        if self.visual_features:
            parts.append(normalised_features(batch.features, self.visual_features, "box"))
        if self.label_embedding is not None:
            parts.append(self.label_embedding(batch.labels))
        return self.entity_input(self.dropout(torch.cat(parts, dim=1)))

    def _pair_inputs(self, batch: Batch) -> Tensor:
        # The batch's frame is a square of side 1 around the origin, and stands for the image.
        subjects, objects = (batch.boxes + 0.5)[batch.pairs].unbind(1)
        parts = []
        if self.union_features:
            parts.append(normalised_features(batch.union_features, self.union_features, "pair"))
        if self.spatial != "none":
            # A shift in units of a thin box can be in the hundreds.
            parts.append(relative_spatial_features(subjects, objects).asinh())
        if self.spatial == "extended":
            parts.append(geometry.pair_geometry(subjects, objects))
        return torch.cat(parts, dim=1)


def _feed_forward(in_features: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(in_features, width), nn.LeakyReLU(), nn.Linear(width, width))
