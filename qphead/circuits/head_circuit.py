"""One head: its circuit, which parameters are inputs and which are weights, and its outputs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from torch import Tensor

from qphead.arguments import choice
from qphead.circuits.ansatze import ANSATZE
from qphead.circuits.encodings import ENCODINGS, AmplitudeEncoding, Encoding
from qphead.circuits.observables import Observables, ObservablesLike
from qphead.circuits.rewrite.layouts import without_layout
from qphead.circuits.rewrite.unitary import unitary_part

ParametersLike: TypeAlias = Parameter | Iterable[Parameter] | None


@dataclass(frozen=True, eq=False)
class HeadCircuit:
    """The definition that every backend runs.

    Attributes:
        body: The gates, except for a leading amplitude preparation. That is kept apart, since it
            has 2ⁿ gates and each backend has a cheaper way to the same state.
        body_inputs: The input parameters of ``body``.
        weight_params: The trainable parameters, in the order of a layer's weights.
        observables: What is measured.
        encoding: Maps features to the input parameters; ``None`` if they are the same.
    """

    body: QuantumCircuit
    body_inputs: tuple[Parameter, ...]
    weight_params: tuple[Parameter, ...]
    observables: Observables
    encoding: Encoding | None = None

    @classmethod
    def from_template(
        cls,
        num_qubits: int,
        num_layers: int,
        encoding: str,
        ansatz: str,
        observables: ObservablesLike,
        reupload: bool = False,
    ) -> "HeadCircuit":
        """Join a named encoding and ansatz; ``reupload`` repeats the encoding before each layer."""
        encoder = choice("encoding", encoding, ENCODINGS)(num_qubits)
        layers = choice("ansatz", ansatz, ANSATZE)(num_qubits, num_layers)
        measured = Observables(observables, encoder.num_qubits)
        weights = tuple(layers.parameters)
        if isinstance(encoder, AmplitudeEncoding) and not reupload:
            return cls(layers, (), weights, measured, encoder)
        body = layers.copy_empty_like()
        period = len(layers) // num_layers if reupload else len(layers)
        for index, instruction in enumerate(layers.data):
            if index % period == 0:
                body.compose(encoder.circuit, inplace=True)
            body.append(instruction)
        return cls(body, tuple(encoder.circuit.parameters), weights, measured, encoder)

    @classmethod
    def from_circuit(
        cls,
        circuit: QuantumCircuit,
        input_params: ParametersLike,
        weight_params: ParametersLike,
        observables: ObservablesLike,
    ) -> "HeadCircuit":
        """Take a user's circuit. The weights default to its parameters that are not inputs."""
        body = unitary_part(circuit)
        present = list(circuit.parameters)
        inputs = _in_order("input_params", input_params, present)
        if weight_params is None:
            weight_params = set(present).difference(inputs)
        weights = _in_order("weight_params", weight_params, present)
        listed, known = Counter(inputs + weights), set(present)
        for names, fault in (
            ([each for each in listed if each not in known], "are not in the circuit"),
            ([each for each in listed if listed[each] > 1], "are listed twice"),
            ([each for each in present if each not in listed], "are in neither list"),
        ):
            if names:
                raise ValueError(
                    "input_params and weight_params must name each of the circuit's parameters "
                    f"once, but {len(names)} {fault}: {', '.join(map(str, names[:5]))}."
                )
        if circuit.layout is None:
            return cls(body, inputs, weights, Observables(observables, body.num_qubits))
        body, measured = without_layout(body, circuit.layout.final_index_layout(), observables)
        return cls(body, inputs, weights, measured)

    @property
    def num_qubits(self) -> int:
        return self.body.num_qubits

    @property
    def num_features(self) -> int:
        return self.encoding.num_features if self.encoding else len(self.body_inputs)

    @property
    def loads_amplitudes(self) -> bool:
        """Whether the circuit is an amplitude preparation followed by ``body``."""
        return self.encoding is not None and not self.body_inputs

    @cached_property
    def circuit(self) -> QuantumCircuit:
        """The whole circuit, over ``input_params`` and ``weight_params``."""
        if self.encoding is not None and self.loads_amplitudes:
            return self.encoding.circuit.compose(self.body)
        return self.body.copy()

    @property
    def input_params(self) -> tuple[Parameter, ...]:
        return tuple(self.encoding.circuit.parameters) if self.encoding else self.body_inputs

    def input_values(self, features: Tensor) -> Tensor:
        """Map ``(..., num_features)`` to the values of ``input_params``."""
        return self.encoding.angles(features) if self.encoding else features

    @cached_property
    def ansatz(self) -> QuantumCircuit:
        """The trainable part: what follows the leading encoding, with later inputs set to 0."""
        inputs, start = set(self.body_inputs), 0
        for index, instruction in enumerate(self.body.data):
            used = {p for value in instruction.params for p in getattr(value, "parameters", ())}
            if used - inputs:
                break
            if used:
                start = index + 1
        ansatz = QuantumCircuit(self.num_qubits, name=self.body.name)
        for instruction in self.body.data[start:]:
            ansatz.append(instruction)
        return ansatz.assign_parameters(dict.fromkeys(inputs, 0.0), strict=False)


def _in_order(name: str, given: ParametersLike, present: list[Parameter]) -> tuple[Parameter, ...]:
    """Return the parameters as listed. A set, whose own order is chance, takes the circuit's."""
    if given is None:
        return ()
    single = isinstance(given, str) or not isinstance(given, Iterable)
    listed = [given] if single else list(given)
    for each in listed:
        if not isinstance(each, Parameter):
            raise TypeError(
                f"{name} must list Qiskit's Parameter objects, such as encoding.parameters, "
                f"but it has {each!r}."
            )
    if isinstance(given, set | frozenset):
        places = {each: place for place, each in enumerate(present)}
        listed.sort(key=lambda each: places.get(each, -1))
    return tuple(listed)
