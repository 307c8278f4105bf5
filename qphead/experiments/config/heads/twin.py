"""The classical control of equal form."""

from typing import Literal

from qphead.controls import TwinHead
from qphead.experiments.config.parts import QubitsConfig


class TwinHeadConfig(QubitsConfig):
    """A classical imitation of the circuit: normalise, apply an orthogonal map, square."""

    module = TwinHead

    name: Literal["twin"] = "twin"
