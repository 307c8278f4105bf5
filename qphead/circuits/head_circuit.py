"""One head: its circuit, which parameters are inputs and which are weights, and its outputs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, cast

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from torch import Tensor

from qphead.arguments import whole_number
from qphead.circuits.ansatze import MAX_QUBITS, AnsatzLike, build_ansatz, split_layers
from qphead.circuits.encodings import AmplitudeEncoding, Encoding, EncodingLike, build_encoding
from qphead.circuits.observables import Observables, ObservablesLike
from qphead.circuits.rewrite.definitions import instructions
from qphead.circuits.rewrite.feature_vector import leading_feature_vector
from qphead.circuits.rewrite.noise import MAX_DENSITY_QUBITS
from qphead.circuits.rewrite.trainable_part import trainable_part
from qphead.circuits.rewrite.unitary import unitary_part
from qphead.circuits.source import Source, read_source

ParametersLike: TypeAlias = Parameter | Iterable[Parameter] | None

DEFAULT_QUBITS = 4


@dataclass(frozen=True, eq=False)
class HeadCircuit:
    """One head's circuit, parameters and observables: the definition that every backend runs.

    Attributes:
        body: The gates, except for a leading amplitude preparation. That is kept apart, since it
            has 2ⁿ gates and each backend has a cheaper way to the same state.
        body_inputs: The input parameters of ``body``.
        weight_params: The trainable parameters, in the order of a layer's weights.
        observables: What is measured.
        encoding: Maps features to the input parameters; ``None`` if they are the same.
        layers: The ansatz, cut wherever ``body`` repeats the encoding. Empty for a circuit that
            was given whole.
        given: A circuit that was given whole. Its resets and mid-circuit measurements are deferred
            to ancillas, the last qubits of ``body``.
    """

    body: QuantumCircuit
    body_inputs: tuple[Parameter, ...]
    weight_params: tuple[Parameter, ...]
    observables: Observables
    encoding: Encoding | None = None
    layers: tuple[QuantumCircuit, ...] = ()
    given: Source | None = None

    @classmethod
    def from_template(
        cls,
        num_qubits: int | None,
        num_layers: int | None,
        encoding: EncodingLike,
        ansatz: AnsatzLike,
        observables: ObservablesLike,
        reupload: bool = False,
        num_features: int | None = None,
    ) -> "HeadCircuit":
        """Join an encoding and an ansatz. The arguments are those of ``QuantumLayer``."""
        if num_qubits is None:
            sized = [e for e in (encoding, ansatz) if isinstance(e, Encoding | QuantumCircuit)]
            num_qubits = getattr(sized[0], "num_qubits", None) if sized else None
        if num_qubits is None:
            num_qubits = default_qubits(num_features if encoding == "amplitude" else None)
        width = whole_number("num_qubits", num_qubits, most=MAX_QUBITS)
        encoder = build_encoding(encoding, width, num_features)
        _check_width("encoding", encoder.num_qubits, width)
        circuit, count = build_ansatz(ansatz, width, num_layers)
        layers = [_checked_part("ansatz", circuit, width, from_zero=False)]
        if reupload:
            layers = [unitary_part(each) for each in split_layers(circuit, count)]
            layers[0].name = circuit.name
        elif circuit is ansatz and count is not None:
            split_layers(circuit, count)  # Refuses a num_layers that the circuit does not have.
        return cls.from_layers(encoder, layers, Observables(observables, width))

    @classmethod
    def from_layers(
        cls, encoding: Encoding, layers: Sequence[QuantumCircuit], observables: Observables
    ) -> "HeadCircuit":
        """Put the encoding before each of these unitary layers.

        The weights are the layers' parameters, in Qiskit's order, which is by name. If an input
        has the name of one, they are all renamed, and keep their order.
        """
        # A subclass may prepare another state, so it is run by its own gates and angles.
        loads_amplitudes = type(encoding) is AmplitudeEncoding and len(layers) == 1
        weights = tuple(_joined(layers).parameters)
        # The 2ⁿ gates of an amplitude encoding are not built just to learn its parameters' names.
        if loads_amplitudes and not any(each.name.startswith("x[") for each in weights):
            return cls(layers[0], (), weights, observables, encoding, tuple(layers))
        gates = _encoding_gates(encoding, from_zero=len(layers) == 1)
        inputs = tuple(gates.parameters)
        renamed = _free_names(weights, inputs)
        layers = tuple(each.assign_parameters(renamed, strict=False) for each in layers)
        weights = tuple(renamed.values()) or weights
        if loads_amplitudes:
            return cls(layers[0], (), weights, observables, encoding, layers)
        body = _joined([part for layer in layers for part in (gates, layer)], layers[0].name)
        return cls(body, inputs, weights, observables, encoding, layers)

    @classmethod
    def from_circuit(
        cls,
        circuit: QuantumCircuit,
        input_params: ParametersLike,
        weight_params: ParametersLike,
        observables: ObservablesLike,
    ) -> "HeadCircuit":
        """Take a user's circuit. The weights default to its parameters that are not inputs."""
        vector = leading_feature_vector(circuit)
        if vector and circuit.layout is not None:
            raise ValueError("A circuit with a raw_feature_vector may not be transpiled.")
        rest, prepared = (vector.rest, vector.qubits) if vector else (circuit, ())
        source, body, measured = read_source(rest, observables, prepared)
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
        if vector:
            encoding = AmplitudeEncoding.of_vector(vector._replace(rest=body), inputs)
            if any(each.name.startswith("x[") for each in weights):
                renamed = _free_names(weights, list(encoding.circuit.parameters))
                body = body.assign_parameters(renamed, strict=False)
                source = source._replace(circuit=rest.assign_parameters(renamed, strict=False))
                weights = tuple(renamed.values()) or weights
            return cls(body, (), weights, measured, encoding, given=source)
        return cls(body, inputs, weights, measured, given=source)

    @property
    def source(self) -> Source:
        """The gates as the user wrote them, and the head's qubits without its ancillas."""
        return self.given or Source(self.body, range(self.num_qubits))

    @property
    def has_many_ancillas(self) -> bool:
        """Whether a density matrix of the user's qubits is much smaller than the body's state."""
        width = len(self.source.qubits)
        return self.num_qubits > 2 * width + 2 and width < MAX_DENSITY_QUBITS

    def check_pure(self, subject: str) -> None:
        """Refuse, in the name of ``subject``, a circuit that may end in a mixed state."""
        if found := self.source.nonunitary:
            raise ValueError(
                f"{subject} needs a pure state, but the circuit has {found}. Use the part of the "
                "circuit before that."
            )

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

    @property
    def preparation(self) -> AmplitudeEncoding | None:
        """The amplitude encoding that precedes ``body``, if there is one."""
        return cast(AmplitudeEncoding, self.encoding) if self.loads_amplitudes else None

    @property
    def maps_features(self) -> bool:
        """Whether `body_values` changes the features."""
        if self.preparation:
            return not self.preparation.is_whole_state
        return not (self.encoding is None or _is_identity(self.encoding))

    def body_values(self, features: Tensor) -> Tensor:
        """Map ``(..., num_features)`` to what a simulator of ``body`` takes.

        That is the 2ⁿ amplitudes to load, up to their norm, or else the values of ``body_inputs``.
        """
        if self.preparation:
            return self.preparation.state(features)
        return self.input_values(features)

    @cached_property
    def circuit(self) -> QuantumCircuit:
        """The whole circuit, over ``input_params`` and ``weight_params``."""
        if self.encoding is not None and self.loads_amplitudes:
            return self.encoding.circuit.compose(self.body)
        return self.body.copy()

    @property
    def input_params(self) -> tuple[Parameter, ...]:
        """The parameters of ``circuit`` that are not weights, in the order of `input_values`."""
        if self.encoding is not None and self.loads_amplitudes:
            return tuple(self.encoding.circuit.parameters)
        return self.body_inputs

    def input_values(self, features: Tensor) -> Tensor:
        """Map ``(..., num_features)`` to the values of ``input_params``."""
        if self.encoding is None:
            return features
        values = self.encoding.angles(features)
        if self.loads_amplitudes:
            return values
        shape = (*features.shape[:-1], len(self.body_inputs))
        if not isinstance(values, Tensor) or values.shape != shape or values.is_complex():
            found = f"{values.dtype} {tuple(values.shape)}" if isinstance(values, Tensor) else None
            raise ValueError(
                f"{type(self.encoding).__name__}.angles must return a real tensor of shape "
                f"{shape}, with a value for each parameter of its circuit on the last axis, but it "
                f"returned {found or type(values).__name__}."
            )
        return values.to(features.dtype)

    @cached_property
    def ansatz(self) -> QuantumCircuit:
        """The trainable part, without the encoding.

        Of a circuit that was given whole, it is what follows the leading gates that take inputs,
        with later inputs held fixed as `trainable_part` says.
        """
        self.check_pure("The ansatz, as diagnostics measure it,")
        if self.layers:
            return _joined(self.layers, self.body.name)
        return trainable_part(self.body, self.body_inputs)


def default_qubits(num_amplitudes: int | None) -> int:
    """Return a head's width where none is given: the fewest qubits for these amplitudes, or 4."""
    if num_amplitudes is None:
        return DEFAULT_QUBITS
    return max(1, (whole_number("num_features", num_amplitudes) - 1).bit_length())


def _joined(parts: Sequence[QuantumCircuit], name: str | None = None) -> QuantumCircuit:
    circuit = QuantumCircuit(parts[0].num_qubits, name=name)
    for part in parts:
        circuit.compose(part, inplace=True)
    return circuit


def _is_identity(encoding: Encoding) -> bool:
    return getattr(encoding.angles, "__func__", None) is Encoding.angles


def _check_width(kind: str, found: int, width: int) -> None:
    if found != width:
        raise ValueError(
            f"The head has {width} qubits, but its {kind} has {found}. Give the encoding and the "
            "ansatz the same width, and leave out num_qubits."
        )


def _checked_part(
    kind: str, circuit: QuantumCircuit, width: int, from_zero: bool
) -> QuantumCircuit:
    """Return the unitary part of an encoding's or an ansatz's circuit, or say why it is unfit."""
    try:
        unitary = unitary_part(circuit, from_zero)
    except (TypeError, ValueError) as error:
        raise type(error)(f"The {kind} cannot be used. {error}") from None
    if circuit.layout is not None:
        raise ValueError(
            f"The {kind} was transpiled for a device, which may have reordered its qubits. Pass it "
            "as it was before, or give the whole circuit to QuantumLayer.from_circuit."
        )
    _check_width(kind, unitary.num_qubits, width)
    return unitary


def _encoding_gates(encoding: Encoding, from_zero: bool) -> QuantumCircuit:
    # It is read once, since a property may make new parameters each time.
    circuit = encoding.circuit
    gates = _checked_part("encoding", circuit, encoding.num_qubits, from_zero)
    if any(each.clbits for each, _ in instructions(circuit, lambda each: not each.clbits)):
        raise ValueError(
            "The ansatz follows the encoding, so the encoding may not measure, but it does. "
            "Call its remove_final_measurements()."
        )
    count = gates.num_parameters
    if not count or (_is_identity(encoding) and count != encoding.num_features):
        raise ValueError(
            f"The encoding takes {encoding.num_features} features, but its gates have {count} "
            "parameters. Give them a Parameter for each feature, or define Encoding.angles."
        )
    return gates


def _free_names(
    weights: Sequence[Parameter], inputs: Sequence[Parameter]
) -> dict[Parameter, Parameter]:
    """Return a new parameter for each weight if one has an input's name, and otherwise none."""
    if shared := sorted(each.name for each in set(weights).intersection(inputs)):
        raise ValueError(
            f"A parameter is either an input or a weight, but {shared[0]} is in both the encoding "
            "and the ansatz. Use reupload=True, or QuantumLayer.from_circuit for the whole circuit."
        )
    taken = {each.name for each in inputs}
    if taken.isdisjoint(each.name for each in weights):
        return {}
    name = "weight"
    while any(each.name.startswith(name) for each in (*inputs, *weights)):
        name += "_"
    return dict(zip(weights, ParameterVector(name, len(weights)), strict=True))


def _in_order(name: str, given: ParametersLike, present: list[Parameter]) -> tuple[Parameter, ...]:
    """Return the parameters as listed. A set has no order, so it takes the circuit's."""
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
