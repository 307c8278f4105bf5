"""The frequency baseline's settings."""

from typing import ClassVar, Literal

from qphead.experiments.config.parts import HeadConfig, ModelConfig
from qphead.experiments.config.section import Settings
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.models import Backbone, FrequencyTable


class FrequencyConfig(ModelConfig):
    """Predicts from the two labels alone, by counting. It has no settings and no head."""

    has_head = False
    defaults: ClassVar[Settings] = {"balance": 0.0, "relational_nms": False}

    name: Literal["frequency"] = "frequency"

    def build(self, head: HeadConfig, statistics: TrainingStatistics) -> Backbone:
        """Return the table."""
        return FrequencyTable(
            statistics.triplet_counts, statistics.num_classes + 1, statistics.num_predicates
        )
