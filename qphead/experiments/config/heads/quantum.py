"""The quantum head."""

from typing import Literal

from qphead.experiments.config.parts import TemplateConfig
from qphead.head import QPHead


class QuantumHeadConfig(TemplateConfig):
    """Trainable circuits between a projection and a readout."""

    module = QPHead

    name: Literal["quantum"] = "quantum"
    reupload: bool = False
