"""The control with an untrained circuit."""

from typing import Literal

from qphead.controls import FrozenCircuitHead
from qphead.experiments.config.parts import TemplateConfig


class FrozenHeadConfig(TemplateConfig):
    """The quantum head, with its circuits kept at their random initial angles."""

    module = FrozenCircuitHead

    name: Literal["frozen"] = "frozen"
    reupload: bool = False
