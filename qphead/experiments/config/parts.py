"""Base classes for the settings of a head and of a model."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator
from qiskit import QuantumCircuit
from torch import nn

from qphead.circuits import ANSATZE, ENCODINGS
from qphead.experiments.config.own.code import OwnCode
from qphead.experiments.config.section import Section, Settings
from qphead.head import unit_gain
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.models import Backbone


class HeadConfig(Section):
    """A head's settings. By default they are the keyword arguments of ``module``."""

    module: ClassVar[Callable[..., nn.Module]]

    name: str

    def builder(self) -> Callable[..., nn.Module]:
        """Return the head's class."""
        return type(self).module

    def arguments(self) -> Settings:
        """Return the keyword arguments of ``module``."""
        given = self.model_dump(exclude={"name"})
        return {key: v.load() if isinstance(v, OwnCode) else v for key, v in given.items()}

    def build(self, in_features: int, num_classes: int) -> nn.Module:
        """Return a head with ``num_classes`` logits."""
        return self.builder()(in_features, num_classes, **self.arguments())


class ReadoutConfig(HeadConfig):
    """What is measured, for all heads that have circuits or imitate them.

    Attributes:
        relative_gain: The head's gain as a share of `unit_gain`, so that it suits any width. A
            smaller one needs larger readout weights, which weight decay then holds back.
    """

    num_heads: int = Field(default=8, gt=0)
    observables: Literal["z", "parities"] = "parities"
    relative_gain: float = Field(default=0.36, gt=0)


class QubitsConfig(ReadoutConfig):
    """The widths that the quantum head and its controls have in common."""

    num_qubits: int = Field(default=4, gt=0, le=64)

    def arguments(self) -> Settings:
        arguments = super().arguments()
        gain = arguments.pop("relative_gain") * unit_gain(self.num_qubits)
        return arguments | {"gain": gain}


class TemplateConfig(QubitsConfig):
    """A circuit made of an encoding and an ansatz: each a registered name, or the user's own."""

    num_layers: int = Field(default=2, gt=0)
    encoding: str | OwnCode = "amplitude"
    ansatz: str | OwnCode = "sel"

    @field_validator("encoding", "ansatz", mode="before")
    @classmethod
    def _registered(cls, value: Any, info: ValidationInfo) -> Any:
        names = list(ENCODINGS if info.field_name == "encoding" else ANSATZE)
        for name in names:
            if isinstance(value, str) and name.casefold() == value.casefold():
                return name
        try:
            return OwnCode.validate(value)
        except ValueError:
            choices = ", ".join(map(repr, names))
            raise ValueError(
                f"is {value!r}, but must be one of {choices}, or your own as FILE.py:NAME."
            ) from None

    def build(self, in_features: int, num_classes: int) -> nn.Module:
        try:
            return super().build(in_features, num_classes)
        except TypeError as error:  # An encoding or ansatz of the wrong kind.
            raise ValueError(str(error)) from error

    def arguments(self) -> Settings:
        arguments = super().arguments()
        fixed = isinstance(arguments["ansatz"], QuantumCircuit)  # A circuit has its own depth.
        return arguments | {"num_layers": None} if fixed else arguments


class ModelConfig(Section):
    """A model's settings.

    Attributes:
        has_head: False for a model that ignores the run's head settings.
        has_counterfactual: Whether it can be scored by Total Direct Effect.
        takes_false_positives: Whether SGDet trains it with false positives by default.
        defaults: Where its defaults for a whole run differ from the general ones.
        paper: The widths and optimiser of its paper, if it has one.
        presets: Named settings of a whole run with this model.
    """

    has_head: ClassVar[bool] = True
    has_counterfactual: ClassVar[bool] = False
    takes_false_positives: ClassVar[bool] = True
    defaults: ClassVar[Settings] = {}
    paper: ClassVar[Settings] = {}
    presets: ClassVar[dict[str, Settings]] = {}

    name: str

    def build(self, head: HeadConfig, statistics: TrainingStatistics) -> Backbone:
        """Return an untrained model."""
        raise NotImplementedError

    def require_counterfactual(self) -> None:
        """Refuse Total Direct Effect, unless the model has it."""
        if not self.has_counterfactual:
            raise ValueError(
                f"Total Direct Effect (tde) is for motifs, vctree and vtranse, not for the "
                f"{self.name} model. To favour rare predicates, use the balance."
            )

    def decodes_labels(self) -> bool:
        """Return whether, given visual features, it is known to decode labels from its context."""
        return False

    def default_steps(self, images: int) -> int | None:
        """Return how long to train on this many images; None leaves it to the `Trainer`."""
        return None
