"""The backbones that a configuration can name. To add one, add its class to `ModelConfig`."""

from typing import Literal

from pydantic import Field

from qphead.experiments.config.heads import HeadConfig
from qphead.experiments.config.section import Section
from qphead.experiments.config.tcar import TCARConfig
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.models import CFEN, Backbone, BiTreeLSTM, FrequencyTable
from sgg_backbone.models.prior import PredicatePrior


class CFENConfig(Section):
    """The arguments of `sgg_backbone.CFEN` and its encoder.

    Attributes:
        object_features: The width of the BiTreeLSTM's inputs.
        state_features: The width of its states. A pair's feature is twice as wide.
        predicate_prior: Give the model a `PredicatePrior` of the training split.
    """

    name: Literal["cfen"] = "cfen"
    object_features: int = Field(default=128, gt=0)
    state_features: int = Field(default=64, gt=0, multiple_of=2)
    pair_geometry: bool = True
    predicate_prior: bool = True
    dropout: float = Field(default=0.3, ge=0, lt=1)
    dm_weight: float = Field(default=0.4, ge=0)

    def build(self, head: HeadConfig, statistics: TrainingStatistics) -> Backbone:
        """Return an untrained model."""
        return CFEN(
            BiTreeLSTM(self.state_features, self.object_features),
            head.build(2 * self.state_features, statistics.num_predicates + 1),
            statistics.num_classes + 1,
            visual_features=statistics.visual_features,
            pair_geometry=self.pair_geometry,
            dropout=self.dropout,
            dm_weight=self.dm_weight,
            prior=PredicatePrior(statistics.predicate_counts) if self.predicate_prior else None,
        )


class FrequencyConfig(Section):
    """`sgg_backbone.FrequencyTable`, which has no settings and no head."""

    name: Literal["frequency"] = "frequency"

    def build(self, head: HeadConfig, statistics: TrainingStatistics) -> Backbone:
        """Return the table."""
        return FrequencyTable(
            statistics.triplet_counts, statistics.num_classes + 1, statistics.num_predicates
        )


ModelConfig = CFENConfig | TCARConfig | FrequencyConfig
