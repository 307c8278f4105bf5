"""The control with no entangling gates."""

from typing import Literal

from qphead.controls import UnentangledHead
from qphead.experiments.config.parts import TemplateConfig


class UnentangledHeadConfig(TemplateConfig):
    """The quantum head, without the entangling gates of its ansatz."""

    module = UnentangledHead

    name: Literal["unentangled"] = "unentangled"
    reupload: bool = False
