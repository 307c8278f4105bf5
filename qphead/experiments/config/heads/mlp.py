"""The multilayer perceptron head."""

from typing import Literal

from pydantic import Field

from qphead.experiments.config.parts import HeadConfig
from qphead.head import MLPHead


class MLPHeadConfig(HeadConfig):
    """Linear, ReLU, Linear."""

    module = MLPHead

    name: Literal["mlp"] = "mlp"
    hidden_features: int = Field(default=512, gt=0)
