"""The linear head."""

from typing import Literal

from torch import nn

from qphead.experiments.config.parts import HeadConfig


class LinearHeadConfig(HeadConfig):
    """One linear layer."""

    module = nn.Linear

    name: Literal["linear"] = "linear"
