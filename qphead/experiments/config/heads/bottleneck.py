"""The classical control of equal size."""

from typing import Literal

from qphead.controls import BottleneckHead
from qphead.experiments.config.parts import TemplateConfig


class BottleneckHeadConfig(TemplateConfig):
    """A classical layer with the widths and the parameter count of the circuit."""

    module = BottleneckHead

    name: Literal["bottleneck"] = "bottleneck"
