"""T-CAR's settings, with those of its paper."""

from typing import ClassVar, Literal

from pydantic import Field

from qphead.experiments.config.parts import HeadConfig, ModelConfig
from qphead.experiments.config.section import Settings
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.models import TCAR, Backbone, Transformer
from sgg_backbone.models.tcar import Spatial


class TCARConfig(ModelConfig):
    """T-CAR, with Transformers over the objects and the pairs. See `sgg_backbone.TCAR`.

    Attributes:
        context: If false, the baseline of the paper's Table 4, which fuses two objects' own
            features: no Transformer layers, and nothing about the pair.
        union_features: Read the union boxes' features, where the run has an extractor.
        block_dropout: Within the Transformers.
    """

    # On held-out VRD photos they cost it recall and zero-shot recall.
    takes_false_positives = False
    # Chosen on VRD's validation images, for zR@100 at an R@100 above one half.
    defaults: ClassVar[Settings] = {
        "balance": 0.0,
        "select_by": "zR",
        "head": {"name": "quantum", "relative_gain": 1.0},
        "calibration": {"enabled": True, "bonus": 2.0, "alpha_in_cross_entropy": False},
        "training": {"learning_rate": 4e-3, "background_ratio": 1.0, "background_weight": 0.5},
    }
    # Section 4.1.4, with the widths and the pair sampling of its authors' code.
    paper: ClassVar[Settings] = {
        "model": {
            "name": "tcar",
            "width": 512,
            "inner_width": 2048,
            "attention_heads": 8,
            "spatial": "paper",
            "dropout": 0.0,
            "block_dropout": 0.1,
            "context_pairs": 1024,
        },
        "calibration": {"bonus": 1.0, "alpha_in_cross_entropy": True, "plausibility": "paper"},
        "training": {
            "steps": 16_000,
            "batch_size": 14,
            "optimizer": "sgd",
            "learning_rate": 1e-3,
            "schedule": "step",
            "weight_decay": 1e-4,
            "background_ratio": 3.0,
            "background_weight": 1.0,
            "validations": 8,
        },
    }

    name: Literal["tcar"] = "tcar"
    context: bool = True
    width: int = Field(default=128, gt=0)
    inner_width: int = Field(default=128, gt=0)
    attention_heads: int = Field(default=4, gt=0)
    entity_layers: int = Field(default=4, ge=0)
    relation_layers: int = Field(default=2, ge=0)
    spatial: Spatial = "extended"
    union_features: bool = True
    label_embeddings: bool | None = None
    dropout: float = Field(default=0.3, ge=0, lt=1)
    block_dropout: float = Field(default=0.0, ge=0, lt=1)
    context_pairs: int = Field(default=96, ge=0)

    def build(self, head: HeadConfig, statistics: TrainingStatistics) -> Backbone:
        """Return an untrained model."""
        sizes = (self.attention_heads, self.inner_width, self.block_dropout)
        return TCAR(
            Transformer(self.width, self.entity_layers if self.context else 0, *sizes),
            Transformer(self.width, self.relation_layers if self.context else 0, *sizes),
            head.build(self.width, statistics.num_predicates + 1),
            statistics.num_classes + 1,
            visual_features=statistics.visual_features,
            union_features=statistics.union_features if self.union_features and self.context else 0,
            label_embeddings=self.label_embeddings,
            spatial=self.spatial if self.context else "none",
            dropout=self.dropout,
            context_pairs=self.context_pairs,
        )

    def decodes_labels(self) -> bool:
        """Return whether Eq. 8 is trained."""
        return not self.label_embeddings

    def default_steps(self, images: int) -> int:
        """Return 8 epochs in batches of 32, but at least 1,000 steps and at most the paper's.

        Longer training fits the seen triplets better, and finds fewer unseen ones.
        """
        return min(max(images // 4, 1000), self.paper["training"]["steps"])
