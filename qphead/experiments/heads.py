"""The heads that a configuration can name. To add one, add its class to `HeadConfig`."""

from typing import Literal

from pydantic import Field
from torch import nn

from qphead.experiments.section import Section
from qphead.head import MLPHead, QPHead


class QuantumHeadConfig(Section):
    """The arguments of `qphead.QPHead`."""

    name: Literal["quantum"] = "quantum"
    num_qubits: int = Field(default=4, gt=0)
    num_layers: int = Field(default=2, gt=0)
    num_heads: int = Field(default=8, gt=0)
    encoding: Literal["amplitude", "angle"] = "amplitude"
    ansatz: Literal["sel", "bel"] = "sel"
    observables: Literal["z", "parities"] = "parities"
    reupload: bool = False
    gain: float | None = Field(default=None, gt=0)

    def build(self, in_features: int, num_classes: int) -> nn.Module:
        """Return a head with ``num_classes`` logits."""
        return QPHead(in_features, num_classes, **self.model_dump(exclude={"name"}))


class MLPHeadConfig(Section):
    """The arguments of `qphead.MLPHead`."""

    name: Literal["mlp"] = "mlp"
    hidden_features: int = Field(default=512, gt=0)

    def build(self, in_features: int, num_classes: int) -> nn.Module:
        """Return a head with ``num_classes`` logits."""
        return MLPHead(in_features, num_classes, hidden_features=self.hidden_features)


HeadConfig = QuantumHeadConfig | MLPHeadConfig
