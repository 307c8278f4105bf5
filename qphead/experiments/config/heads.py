"""The heads that a configuration can name. To add one, add its class to `HeadConfig`."""

from typing import Any, Literal

from pydantic import Field
from torch import nn

from qphead.controls import BottleneckHead, FrozenCircuitHead, TwinHead, UnentangledHead
from qphead.experiments.config.section import Section
from qphead.head import MLPHead, QPHead, unit_gain


class _Widths(Section):
    """What sets the widths of the quantum head and of its controls, so they share defaults.

    Attributes:
        relative_gain: The head's gain as a share of `unit_gain`, so that it suits any width. A
            smaller one needs larger readout weights, which weight decay then holds back.
    """

    name: str
    num_qubits: int = Field(default=4, gt=0, le=64)
    num_heads: int = Field(default=8, gt=0)
    observables: Literal["z", "parities"] = "parities"
    relative_gain: float = Field(default=0.36, gt=0)

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of the head's class."""
        gain = self.relative_gain * unit_gain(self.num_qubits)
        return self.model_dump(exclude={"name", "relative_gain"}) | {"gain": gain}


class _Circuit(_Widths):
    num_layers: int = Field(default=2, gt=0)
    encoding: Literal["amplitude", "angle"] = "amplitude"
    ansatz: Literal["sel", "bel"] = "sel"


class QuantumHeadConfig(_Circuit):
    """The arguments of `qphead.QPHead`, or of one of the two controls that keep a circuit."""

    name: Literal["quantum", "frozen", "unentangled"] = "quantum"
    reupload: bool = False

    def build(self, in_features: int, num_classes: int) -> nn.Module:
        """Return a head with ``num_classes`` logits."""
        kind = {"quantum": QPHead, "frozen": FrozenCircuitHead, "unentangled": UnentangledHead}
        return kind[self.name](in_features, num_classes, **self.arguments())


class BottleneckHeadConfig(_Circuit):
    """The arguments of `qphead.controls.BottleneckHead`: the circuit whose sizes it takes."""

    name: Literal["bottleneck"] = "bottleneck"

    def build(self, in_features: int, num_classes: int) -> nn.Module:
        """Return a head with ``num_classes`` logits."""
        return BottleneckHead(in_features, num_classes, **self.arguments())


class TwinHeadConfig(_Widths):
    """The arguments of `qphead.controls.TwinHead`."""

    name: Literal["twin"] = "twin"

    def build(self, in_features: int, num_classes: int) -> nn.Module:
        """Return a head with ``num_classes`` logits."""
        return TwinHead(in_features, num_classes, **self.arguments())


class LinearHeadConfig(Section):
    """One linear layer, which has no settings."""

    name: Literal["linear"] = "linear"

    def build(self, in_features: int, num_classes: int) -> nn.Module:
        """Return a head with ``num_classes`` logits."""
        return nn.Linear(in_features, num_classes)


class MLPHeadConfig(Section):
    """The arguments of `qphead.MLPHead`."""

    name: Literal["mlp"] = "mlp"
    hidden_features: int = Field(default=512, gt=0)

    def build(self, in_features: int, num_classes: int) -> nn.Module:
        """Return a head with ``num_classes`` logits."""
        return MLPHead(in_features, num_classes, hidden_features=self.hidden_features)


HeadConfig = (
    QuantumHeadConfig | BottleneckHeadConfig | TwinHeadConfig | LinearHeadConfig | MLPHeadConfig
)
