"""An encoding is a circuit, and a map from features to that circuit's parameters."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from torch import Tensor

from qphead.arguments import whole_number
from qphead.circuits.ansatze import MAX_QUBITS

MAX_AMPLITUDE_QUBITS = 30


class Encoding(ABC):
    """Puts ``num_features`` numbers into ``num_qubits`` qubits."""

    num_qubits: int
    num_features: int

    @property
    @abstractmethod
    def circuit(self) -> QuantumCircuit:
        """The parameterised circuit, of standard gates."""

    @abstractmethod
    def angles(self, features: Tensor) -> Tensor:
        """Map ``(..., num_features)`` to the values of ``circuit.parameters``, differentiably."""


class AngleEncoding(Encoding):
    """RX(x_q) on each qubit q, as in PennyLane's ``AngleEmbedding``."""

    def __init__(self, num_qubits: int) -> None:
        self.num_qubits = whole_number("num_qubits", num_qubits, most=MAX_QUBITS)
        self.num_features = self.num_qubits

    @cached_property
    def circuit(self) -> QuantumCircuit:
        circuit = QuantumCircuit(self.num_qubits, name="angle")
        for qubit, angle in enumerate(ParameterVector("x", self.num_qubits)):
            circuit.rx(angle, qubit)
        return circuit

    def angles(self, features: Tensor) -> Tensor:
        return features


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
        overflowing or vanishing. NumPy arrays work too.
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


ENCODINGS: dict[str, type[AngleEncoding | AmplitudeEncoding]] = {
    "angle": AngleEncoding,
    "amplitude": AmplitudeEncoding,
}
