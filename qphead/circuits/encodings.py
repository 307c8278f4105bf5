"""An encoding is a circuit, and a map from features to that circuit's parameters."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from torch import Tensor, nn

from qphead.arguments import choice, whole_number
from qphead.circuits.ansatze import MAX_QUBITS
from qphead.circuits.rewrite.feature_vector import FeatureVector, leading_feature_vector

MAX_AMPLITUDE_QUBITS = 30


class Encoding:
    """Puts ``num_features`` numbers into ``num_qubits`` qubits.

    A subclass sets the three attributes. It overrides `angles` if the features are not themselves
    the circuit's parameters.

    Attributes:
        circuit: A unitary circuit, whose parameters are all inputs.
    """

    num_qubits: int
    num_features: int
    circuit: QuantumCircuit

    def angles(self, features: Tensor) -> Tensor:
        """Map ``(..., num_features)`` to the values of ``circuit.parameters``, in that order.

        Use torch functions, so that gradients reach the features, and keep the features' device
        and dtype. Each row must depend on its own features alone.
        """
        return features


class FeatureMap(Encoding):
    """A Qiskit circuit, such as ``zz_feature_map(3)``, with a feature for each parameter."""

    def __init__(self, circuit: QuantumCircuit) -> None:
        self.circuit = circuit.copy()
        self.num_qubits, self.num_features = circuit.num_qubits, circuit.num_parameters


class AngleEncoding(FeatureMap):
    """RX(x_q) on each qubit q, as in PennyLane's ``AngleEmbedding``."""

    def __init__(self, num_qubits: int) -> None:
        width = whole_number("num_qubits", num_qubits, most=MAX_QUBITS)
        circuit = QuantumCircuit(width, name="angle")
        for qubit, angle in enumerate(ParameterVector("x", width)):
            circuit.rx(angle, qubit)
        super().__init__(circuit)


class AmplitudeEncoding(Encoding):
    """Prepares x / ‖x‖ from up to 2ⁿ signed features, by a binary tree of RY and CX gates.

    Qubit 0 is the highest bit of a feature's index, as in PennyLane's ``AmplitudeEmbedding``.
    Fewer than 2ⁿ features are padded with zeros. An all-zero row encodes |0…0⟩.

    Level k of the tree turns qubit k by an angle that depends on qubits 0 to k − 1. It is
    written as 2ᵏ rotations between CNOTs in Gray-code order (Möttönen et al., 2004).

    Attributes:
        qubits: The qubits that hold the amplitudes, the highest bit of an index first.
        places: The amplitude that each feature sets; ``None`` for the first ones, in order.
    """

    def __init__(self, num_qubits: int, num_features: int | None = None) -> None:
        self.num_qubits = whole_number(
            "num_qubits of an amplitude encoding", num_qubits, most=MAX_AMPLITUDE_QUBITS
        )
        self.num_features = size = 2**self.num_qubits
        if num_features is not None:
            name = f"num_features of an amplitude encoding on {self.num_qubits} qubits"
            self.num_features = whole_number(name, num_features, most=size)
        self.qubits = tuple(range(self.num_qubits))
        self.places: np.ndarray | None = None
        self._places_in_state: np.ndarray | None = None

    @classmethod
    def of_vector(cls, vector: FeatureVector, inputs: Sequence[Parameter]) -> "AmplitudeEncoding":
        """Return the encoding that a ``raw_feature_vector`` is, with its features in this order."""
        if (
            others := set(inputs)
            .symmetric_difference(vector.places)
            .union(set(vector.rest.parameters).intersection(inputs))
        ):
            raise ValueError(
                "The amplitudes of a raw_feature_vector must be exactly the circuit's inputs, and "
                f"no gate may use them, unlike {min(each.name for each in others)}. Pass its "
                "parameters as input_params."
            )
        encoding = cls(len(vector.qubits), len(inputs))
        encoding.num_qubits, encoding.qubits = vector.rest.num_qubits, vector.qubits[::-1]
        encoding.places = places = np.array([vector.places[each] for each in inputs])
        encoding._places_in_state = np.zeros_like(places)
        for bit, qubit in enumerate(vector.qubits):
            encoding._places_in_state |= (places >> bit & 1) << encoding.num_qubits - 1 - qubit
        return encoding

    @property
    def is_whole_state(self) -> bool:
        """Whether `state` leaves the features as they are."""
        return self.places is None and self.num_features == 2**self.num_qubits

    def padded(self, features: Tensor) -> Tensor:
        """Map ``(..., num_features)`` to the amplitudes of ``qubits``, up to their norm."""
        return _among_zeros(features, self.places, 2 ** len(self.qubits))

    def state(self, features: Tensor) -> Tensor:
        """The same for all qubits, with qubit 0 as the highest bit of an index."""
        return _among_zeros(features, self._places_in_state, 2**self.num_qubits)

    @cached_property
    def circuit(self) -> QuantumCircuit:
        circuit = QuantumCircuit(self.num_qubits, name="amplitude")
        angles = iter(ParameterVector("x", 2 ** len(self.qubits) - 1))
        for level, qubit in enumerate(self.qubits):
            for step in range(1, 2**level + 1):
                circuit.ry(next(angles), qubit)
                if level:
                    changing_bit = min((step & -step).bit_length(), level)
                    circuit.cx(self.qubits[level - changing_bit], qubit)
        return circuit

    def angles(self, features: Tensor) -> Tensor:
        scale = features.detach().abs().amax(-1, keepdim=True)
        nodes, _ = self.amplitudes(self.padded(features), scale)
        # Below this, the squares in the derivative of atan2 underflow.
        negligible = torch.finfo(nodes.dtype).tiny ** 0.5
        levels = []
        for _ in self.qubits:
            left, right = nodes[..., 0::2], nodes[..., 1::2]
            empty = torch.maximum(left.abs(), right.abs()) < negligible
            left = left.masked_fill(empty, 1.0)
            levels.append(_between_cnots(2 * torch.atan2(right, left)))
            nodes = torch.hypot(left, right).masked_fill(empty, 0.0)
        return torch.cat(levels[::-1], dim=-1)

    @staticmethod
    def amplitudes(features: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """Return the encoded state up to its norm, and the scale that it was divided by.

        ``scale`` is any norm of each row, shape ``(..., 1)``. Dividing by it keeps squares from
        overflowing or vanishing.
        """
        empty = scale == 0
        scale = scale + empty
        state = features / scale
        state[..., :1] += empty
        return state, scale


def _among_zeros(features: Tensor, places: np.ndarray | None, size: int) -> Tensor:
    """Return rows of ``size`` zeros, with the features at ``places``, or else at the start."""
    if places is None:
        missing = size - features.shape[-1]
        return nn.functional.pad(features, (0, missing)) if missing else features
    index = torch.from_numpy(places).to(features.device, non_blocking=True).expand_as(features)
    return features.new_zeros(*features.shape[:-1], size).scatter(-1, index, features)


def _between_cnots(angles: Tensor) -> Tensor:
    """Turn one angle for each state of the controls into the angles of the Gray-code circuit."""
    size = angles.shape[-1]
    for _ in range(size.bit_length() - 1):
        even, odd = angles[..., 0::2], angles[..., 1::2]
        angles = torch.cat([even + odd, even - odd], dim=-1)
    steps = torch.arange(size, device=angles.device)
    return angles[..., steps ^ (steps >> 1)] / size


EncodingLike: TypeAlias = (
    str | Encoding | QuantumCircuit | Callable[[int], Encoding | QuantumCircuit]
)

# Add a class or a function of num_qubits here, and its name works wherever "angle" does.
ENCODINGS: dict[str, Callable[[int], Encoding | QuantumCircuit]] = {
    "angle": AngleEncoding,
    "amplitude": AmplitudeEncoding,
}


def build_encoding(
    encoding: EncodingLike, num_qubits: int, num_features: int | None = None
) -> Encoding:
    """Return ``encoding`` as an `Encoding`. A class or a function is called with ``num_qubits``."""
    given = choice("encoding", encoding, ENCODINGS) if isinstance(encoding, str) else encoding
    if given is AmplitudeEncoding:
        return AmplitudeEncoding(num_qubits, num_features)
    if callable(given) and not isinstance(given, Encoding):
        given = given(num_qubits)
    if isinstance(given, QuantumCircuit):
        vector = leading_feature_vector(given)
        if vector and not vector.rest.data:
            given = AmplitudeEncoding.of_vector(vector, list(given.parameters))
        else:
            given = FeatureMap(given)
    if not isinstance(given, Encoding):
        raise TypeError(
            f"encoding must be one of {', '.join(map(repr, ENCODINGS))}, an Encoding, a "
            f"QuantumCircuit, or a function of num_qubits that returns one, but it gave {given!r}."
        )
    if missing := sorted({"num_qubits", "num_features", "circuit"}.difference(dir(given))):
        raise TypeError(
            f"An Encoding needs num_qubits, num_features and circuit, but {type(given).__name__} "
            f"has no {' or '.join(missing)}. Set that in its __init__."
        )
    if isinstance(given, nn.Module) and any(each.requires_grad for each in given.parameters()):
        raise TypeError(
            f"An Encoding must be fixed, but {type(given).__name__} has trainable parameters, "
            "which no optimiser would find. Put them in a module in front of the layer."
        )
    if num_features not in (None, given.num_features):
        raise ValueError(
            f"num_features is {num_features!r}, but this encoding takes {given.num_features}. "
            'Only encoding="amplitude" pads with zeros; otherwise, leave num_features out.'
        )
    return given
