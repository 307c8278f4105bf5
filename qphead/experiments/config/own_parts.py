"""The settings of a head or a model that the user brings: a circuit, a class or a function."""

import inspect
import json
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import ConfigDict, JsonValue, TypeAdapter, ValidationError, model_validator
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from torch import nn

from qphead.circuits import Encoding
from qphead.circuits.input_names import input_parameters
from qphead.controls import CONTROLS
from qphead.experiments.config.own.circuit import OwnCircuit
from qphead.experiments.config.own.code import FILE_REFERENCE, OwnCode, located_error
from qphead.experiments.config.parts import HeadConfig, ModelConfig, ReadoutConfig
from qphead.experiments.config.section import Section, Settings
from qphead.head import QPHead, unit_gain
from qphead.layer import QuantumLayer
from sgg_backbone.data import Scenes
from sgg_backbone.data.batches import Batcher
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.graphs import SceneGraph
from sgg_backbone.models import Backbone

_CIRCUIT_SUFFIXES = (".qpy", ".qasm", ".qasm2", ".qasm3", ".gz")
_PLAIN_TYPES = (int, float, bool, str)


class CircuitHeadConfig(ReadoutConfig):
    """A `QPHead` around copies of the user's circuit.

    Attributes:
        inputs: The parameters that take the features, as for `input_parameters`. All others are
            trained.
        control: The control to make from the circuit, in place of the `QPHead`.
    """

    name: Literal["circuit"] = "circuit"
    circuit: OwnCircuit
    inputs: str = ""
    control: Literal["none", "frozen", "unentangled", "bottleneck", "twin"] = "none"

    @model_validator(mode="after")
    def _has_its_inputs(self) -> Self:
        input_parameters(self.circuit.circuit, self.inputs)
        return self

    def builder(self) -> Callable[..., nn.Module]:
        return CONTROLS.get(self.control, QPHead)

    def arguments(self) -> Settings:
        circuit = self.circuit.circuit
        layer = QuantumLayer.from_circuit(
            circuit,
            input_parameters(circuit, self.inputs),
            observables=self.observables,
            num_heads=self.num_heads,
        )
        return {"layer": layer, "gain": self.relative_gain * unit_gain(layer.num_qubits)}


class _CustomConfig(Section):
    """The user's class or function. Every other setting is one of its keyword arguments."""

    model_config = ConfigDict(extra="allow")

    code: OwnCode

    @classmethod
    def _open_parameters(cls, code: Any) -> list[inspect.Parameter]:
        """Check ``code``, and return those of its parameters that the run does not fill in."""
        raise NotImplementedError

    @model_validator(mode="before")
    @classmethod
    def _fit_the_signature(cls, settings: Any) -> Any:
        code = settings.get("code") if isinstance(settings, dict) else None
        if not isinstance(code, OwnCode) or not code.given:
            return settings
        if not callable(thing := code.load()):
            raise ValueError(f"A class or a function is needed, not a {code.name}.")
        if inspect.isabstract(thing):
            missing = " and ".join(sorted(thing.__abstractmethods__))
            raise ValueError(f"{code.name} must define {missing}.")
        options = {key: value for key, value in settings.items() if key not in cls.model_fields}
        return settings | _checked_options(code.name, cls._open_parameters(thing), options)


class CustomHeadConfig(HeadConfig, _CustomConfig):
    """A head made by ``code(in_features, num_classes, **options)``."""

    name: Literal["custom"] = "custom"

    @classmethod
    def _open_parameters(cls, code: Any) -> list[inspect.Parameter]:
        try:
            return [*inspect.signature(partial(code, 1, 1)).parameters.values()]
        except ValueError:
            raise ValueError(
                "Its first two arguments must be in_features and num_classes."
            ) from None

    def build(self, in_features: int, num_classes: int) -> nn.Module:
        head = self.code.load()(in_features, num_classes, **self.model_extra or {})
        if not isinstance(head, nn.Module):
            raise ValueError(f"A head must be a torch.nn.Module, but {self.code.name} is not one.")
        return head


class CustomModelConfig(ModelConfig, _CustomConfig):
    """A `Backbone` whose constructor is given those of ``supplied`` that it has parameters for."""

    supplied: ClassVar = (
        *("head", "num_classes", "num_predicates"),
        *("visual_features", "union_features", "statistics"),
    )

    name: Literal["custom"] = "custom"

    @classmethod
    def _open_parameters(cls, code: Any) -> list[inspect.Parameter]:
        parameters = inspect.signature(code).parameters
        if "head" not in parameters or (isinstance(code, type) and not issubclass(code, Backbone)):
            raise ValueError(
                "It must be a subclass of sgg_backbone.Backbone, with a constructor that takes an "
                "argument named head and passes it to super().__init__."
            )
        return [each for name, each in parameters.items() if name not in cls.supplied]

    def build(self, head: HeadConfig, statistics: TrainingStatistics) -> Backbone:
        width = _pair_width(self._construct(nn.Identity(), statistics), statistics)
        return self._construct(head.build(width, statistics.num_predicates + 1), statistics)

    def _construct(self, head: nn.Module, statistics: TrainingStatistics) -> Backbone:
        known = {"head": head, "num_classes": statistics.num_classes + 1, "statistics": statistics}
        code = self.code.load()
        arguments = {
            name: known[name] if name in known else getattr(statistics, name)
            for name in inspect.signature(code).parameters
            if name in self.supplied
        }
        model = code(**arguments, **self.model_extra or {})
        if not isinstance(model, Backbone):
            raise ValueError(
                f"{self.code.name} must return a Backbone, not {type(model).__name__}."
            )
        return model


@torch.no_grad()
def _pair_width(model: Backbone, statistics: TrainingStatistics) -> int:
    """Return the width that a model's head needs, by running the model on a made-up image."""
    boxes = np.array([[0, 0, 4, 4], [1, 2, 6, 5], [3, 1, 5, 8]])
    graph = SceneGraph(boxes, np.ones(3), np.empty((0, 3)))
    features = np.ones((3, statistics.visual_features)) if statistics.visual_features else None
    batch = Batcher(Scenes.from_graphs([graph], features=features)).all_pairs(np.arange(1))
    if model.union_features:
        batch = replace(batch, union_features=torch.ones(len(batch.pairs), model.union_features))
    name = type(model).__name__
    try:
        shape = model.eval().pair_features(model.encode(batch), batch, slice(None)).shape
    except Exception as error:
        raise ValueError(f"{name} fails on an image of 3 boxes: {located_error(error)}") from error
    if len(shape) != 3 or shape[1] != len(batch.pairs):
        raise ValueError(
            f"{name}.pair_features must return (branches, pairs, features), but gave "
            f"{tuple(shape)} for {len(batch.pairs)} pairs. For one branch, return features[None]."
        )
    return shape[2]


def _checked_options(
    owner: str, parameters: Collection[inspect.Parameter], options: Settings
) -> Settings:
    """Return keyword arguments in the types that a signature asks for; ``--set`` gives text."""
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in options:
            raise ValueError(f"{owner} needs its argument {name}. Set it, or give it a default.")
    checked = {}
    for name, value in options.items():
        if name not in named and all(p.kind != p.VAR_KEYWORD for p in parameters):
            raise ValueError(f"{owner} has no setting {name}. It has {', '.join(named) or 'none'}.")
        hints = (named[name].annotation, type(named[name].default)) if name in named else ()
        kind: Any = next((t for h in hints for t in _PLAIN_TYPES if h in (t, t.__name__)), None)
        if kind is None and isinstance(value, str):
            with suppress(ValueError):
                value = json.loads(value)
        try:
            checked[name] = TypeAdapter(kind or JsonValue).validate_python(value)
        except ValidationError as error:
            raise ValueError(
                f"{owner}'s {name} is {value!r}: {error.errors()[0]['msg']}."
            ) from None
    return checked


def with_own_parts(settings: Settings) -> Settings:
    """Return dotted settings with each of the user's objects and file names read into a value.

    This imports the Python files that they name, so it must never see a stored run's settings.
    """
    result = dict(settings)
    for key in ("model.name", "head.name", "head.encoding", "head.ansatz"):
        part, _, field = key.partition(".")
        value = result.get(key)
        value = str(value) if isinstance(value, Path) else value
        if isinstance(value, HeadConfig | ModelConfig):
            result = {f"{part}.{k}": v for k, v in value} | result | {key: value.name}
        elif key == "head.name" and is_circuit(value):
            own = value if isinstance(value, OwnCircuit) else OwnCircuit.of(value)
            result |= {key: "circuit", "head.circuit": own}
        elif _is_code(value):
            code = value if isinstance(value, OwnCode) else OwnCode.of(value)
            result |= {key: "custom", f"{part}.code": code} if field == "name" else {key: code}
            if field != "name" and isinstance(thing := code.load(), Encoding | QuantumCircuit):
                result.setdefault("head.num_qubits", thing.num_qubits)
    if isinstance(inputs := result.get("head.inputs"), Parameter | ParameterVector):
        result["head.inputs"] = inputs.name
    elif isinstance(inputs, Iterable) and not isinstance(inputs, str):
        result["head.inputs"] = ",".join(str(getattr(each, "name", each)) for each in inputs)
    return result


def is_circuit(value: Any) -> bool:
    """Whether a head is given as a circuit, or as the name of a circuit file."""
    text = isinstance(value, str) and value.lower().endswith(_CIRCUIT_SUFFIXES)
    return text or isinstance(value, QuantumCircuit | OwnCircuit)


def _is_code(value: Any) -> bool:
    if isinstance(value, str):
        return FILE_REFERENCE.fullmatch(value) is not None
    return callable(value) or isinstance(value, OwnCode | Encoding | QuantumCircuit)
