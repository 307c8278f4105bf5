"""The settings that the comparison models share."""

from collections.abc import Callable
from typing import ClassVar

from pydantic import Field

from qphead.experiments.config.parts import HeadConfig, ModelConfig
from qphead.experiments.config.section import Settings
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.models import Backbone
from sgg_backbone.models.baselines.inputs import ObjectInputs, PairInputs
from sgg_backbone.models.frequency import FrequencyBias


def paper_settings(steps: int = 28_000, **model: object) -> Settings:
    """Return Scene-Graph-Benchmark's widths and base rate, for the steps of T-CAR's Table 11."""
    return {
        "model": {"width": 512, "dropout": 0.0} | model,
        "training": {
            "steps": steps,
            "batch_size": 12,
            "optimizer": "sgd",
            "learning_rate": 1e-2,
            "schedule": "step",
            "weight_decay": 1e-4,
            "background_ratio": 3.0,
            "validations": 14,
        },
    }


class BaselineConfig(ModelConfig):
    """A comparison model. As published, it is scored with no balance and no relational NMS.

    Attributes:
        width: Of an object's input and states.
        union_features: Read the union boxes' features, where the data has them.
    """

    defaults: ClassVar[Settings] = {
        "balance": 0.0,
        "relational_nms": False,
        "head": {"name": "quantum", "relative_gain": 1.0},
        "training": {"learning_rate": 6e-3, "weight_decay": 0.1},
    }

    width: int = Field(default=64, gt=0, multiple_of=2)
    union_features: bool = True
    dropout: float = Field(default=0.1, ge=0, lt=1)

    def inputs(
        self, statistics: TrainingStatistics, pair_width: int
    ) -> tuple[ObjectInputs, PairInputs]:
        """Return the parts that embed an object and a pair."""
        return (
            ObjectInputs(statistics.num_classes + 1, self.width, statistics.visual_features),
            PairInputs(pair_width, statistics.union_features if self.union_features else 0),
        )

    def decodes_labels(self) -> bool:
        """Return True: it has a context, which reads no labels beside visual features."""
        return True

    def default_steps(self, images: int) -> int:
        """Return 10 epochs in batches of 32, but from 300 to 10,000 steps."""
        return min(max(10 * images // 32, 300), 10_000)


class GatedConfig(BaselineConfig):
    """A model whose pair stage is that of `GatedBackbone`, so that it has Total Direct Effect.

    Attributes:
        pair_width: Of the head's input.
        frequency_bias: Add the logarithm of the frequency table to the logits.
    """

    module: ClassVar[Callable[..., Backbone]]
    has_counterfactual = True

    pair_width: int = Field(default=128, gt=0)
    frequency_bias: bool = True

    def build(self, head: HeadConfig, statistics: TrainingStatistics) -> Backbone:
        """Return an untrained model."""
        classes, predicates = statistics.num_classes + 1, statistics.num_predicates
        return type(self).module(
            *self.inputs(statistics, self.pair_width),
            head.build(self.pair_width, predicates + 1),
            dropout=self.dropout,
            frequency_bias=FrequencyBias(classes, predicates) if self.frequency_bias else None,
        )
