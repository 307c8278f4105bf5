"""IMP's settings."""

from typing import ClassVar, Literal

from pydantic import Field

from qphead.experiments.config.baselines import BaselineConfig, paper_settings
from qphead.experiments.config.parts import HeadConfig
from qphead.experiments.config.section import Settings
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.models import IMP, Backbone


class IMPConfig(BaselineConfig):
    """Iterative Message Passing between objects and pairs. See `sgg_backbone.IMP`."""

    paper: ClassVar[Settings] = paper_settings(24_000, name="imp", iterations=3, context_pairs=1024)

    name: Literal["imp"] = "imp"
    iterations: int = Field(default=2, ge=2)
    context_pairs: int = Field(default=32, ge=0)

    def build(self, head: HeadConfig, statistics: TrainingStatistics) -> Backbone:
        """Return an untrained model."""
        return IMP(
            *self.inputs(statistics, self.width),
            head.build(self.width, statistics.num_predicates + 1),
            iterations=self.iterations,
            dropout=self.dropout,
            context_pairs=self.context_pairs,
        )
