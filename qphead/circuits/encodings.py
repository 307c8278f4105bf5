"""An encoding is a circuit, and a map from features to that circuit's parameters."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from torch import Tensor, nn

from qphead.arguments import choice, whole_number
from qphead.circuits.ansatze import MAX_QUBITS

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
    """Prepares x / ‖x‖ from 2ⁿ signed features, by a binary tree of RY and CX gates.

    Qubit 0 is the highest bit of a feature's index, as in PennyLane's ``AmplitudeEmbedding``.
    An all-zero row encodes |0…0⟩.

    Level k of the tree turns qubit k by an angle that depends on qubits 0 to k − 1. It is
    written as 2ᵏ rotations between CNOTs in Gray-code order (Möttönen et al., 2004).
    """

    def __init__(self, num_qubits: int) -> None:
        self.num_qubits = whole_number(
            "num_qubits of an amplitude encoding", num_qubits, most=MAX_AMPLITUDE_QUBITS
        )
        self.num_features = 2**self.num_qubits

    @cached_property
    def circuit(self) -> QuantumCircuit:
        circuit = QuantumCircuit(self.num_qubits, name="amplitude")
        angles = iter(ParameterVector("x", self.num_features - 1))
        for level in range(self.num_qubits):
            for step in range(1, 2**level + 1):
                circuit.ry(next(angles), level)
                if level:
                    changing_bit = min((step & -step).bit_length(), level)
                    circuit.cx(level - changing_bit, level)
        return circuit

    def angles(self, features: Tensor) -> Tensor:
        nodes, _ = self.amplitudes(features, features.detach().abs().amax(-1, keepdim=True))
        # Below this, the squares in the derivative of atan2 underflow.
        negligible = torch.finfo(nodes.dtype).tiny ** 0.5
        levels = []
        for _ in range(self.num_qubits):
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


def build_encoding(encoding: EncodingLike, num_qubits: int) -> Encoding:
    """Return ``encoding`` as an `Encoding`. A class or a function is called with ``num_qubits``."""
    given = choice("encoding", encoding, ENCODINGS) if isinstance(encoding, str) else encoding
    if callable(given) and not isinstance(given, Encoding):
        given = given(num_qubits)
    if isinstance(given, QuantumCircuit):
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
    return given
