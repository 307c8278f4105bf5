"""Fixed circuits of RY, CZ and CX gates that prepare any real state, with angles for a batch.

Qubit 0 is the highest bit of an amplitude's index, as in ``AmplitudeEncoding``. States are
prepared up to their sign. Both routes take 2ⁿ − 1 angles.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qphead.circuits import AmplitudeEncoding
from qphead.circuits.probabilities import walsh_hadamard

SCHMIDT_QUBITS = 4

_I, _Z = np.eye(2), np.diag([1.0, -1])
_J = np.array([[0.0, -1], [1, 0]])  # RY(θ) = exp(θJ/2)


def _quaternions(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return np.stack([np.eye(4), outer, inner, outer @ inner])


# SO(4) is a product of two commuting groups of unit quaternions. RY on one qubit generates a
# circle in one of them, and the other qubit's RY, between two CZs, a second circle in the same.
_PRODUCTS = np.einsum(
    "aij,bjk->abik",
    _quaternions(np.kron(_J, _I), np.kron(_Z, _J)),
    _quaternions(np.kron(_I, _J), np.kron(_J, _Z)),
)


def preparation_circuit(num_qubits: int, angles: Sequence[Parameter]) -> QuantumCircuit:
    """Return the circuit whose ``angles`` come from ``preparation_angles``.

    Four qubits take 9 two-qubit gates, all between neighbours on a line, by the Schmidt
    decomposition. Other widths take the 2ⁿ − n − 1 of a binary tree.
    """
    circuit, remaining = QuantumCircuit(num_qubits), iter(angles)
    if num_qubits != SCHMIDT_QUBITS:
        _tree(circuit, range(num_qubits), remaining)
        return circuit
    _tree(circuit, (1, 2), remaining)
    # |0 i j 0⟩ → |i j⟩|i⊕j j⟩: a copy on a line, up to a relabelling that the right half undoes.
    for control, target in ((1, 0), (2, 3), (1, 2), (2, 1)):
        circuit.cx(control, target)
    for pair in ((0, 1), (2, 3)):
        for step in range(3):
            if step:
                circuit.cz(*pair)
            for qubit in pair:
                append_ry(circuit, next(remaining), qubit)
    return circuit


def preparation_angles(states: np.ndarray) -> np.ndarray:
    """Map real states ``(rows, 2ⁿ)`` of unit norm to angles ``(rows, 2ⁿ − 1)``."""
    if states.shape[1] != 2**SCHMIDT_QUBITS:
        return _tree_angles(states)
    left, weights, right = np.linalg.svd(states.reshape(-1, 4, 4))
    right = right.transpose(0, 2, 1)[:, :, [0, 3, 2, 1]]
    # The gates give rotations only, so a reflection moves into the sign of a Schmidt weight.
    for basis in (left, right):
        sign = np.sign(np.linalg.det(basis))
        basis[:, :, 0] *= sign[:, None]
        weights[:, 0] *= sign
    return np.hstack([_tree_angles(weights), _rotation_angles(left), _rotation_angles(right)])


def tree_states(angles: np.ndarray) -> np.ndarray:
    """Map the binary tree's angles ``(rows, 2ⁿ − 1)`` back to its states ``(rows, 2ⁿ)``."""
    nodes = np.ones((len(angles), 1))
    while (size := nodes.shape[1]) <= angles.shape[1]:
        steps = np.arange(size)
        halves = walsh_hadamard(angles[:, size - 1 + np.argsort(steps ^ steps >> 1)]) / 2
        nodes = np.stack([nodes * np.cos(halves), nodes * np.sin(halves)], axis=2)
        nodes = nodes.reshape(len(angles), 2 * size)
    return nodes


def append_ry(circuit: QuantumCircuit, angle: Parameter, qubit: int) -> None:
    """Append RY as two pulses around an RZ, which takes the parameter."""
    circuit.sx(qubit)
    circuit.rz(angle, qubit)
    circuit.sxdg(qubit)


def _tree(circuit: QuantumCircuit, qubits: Sequence[int], angles: Iterator[Parameter]) -> None:
    """Append ``AmplitudeEncoding``'s tree with each level reversed, and CZ in place of CX.

    A reversed level would begin with a CZ on a qubit that is still |0⟩, which is left out.
    """
    for level, qubit in enumerate(qubits):
        own = [next(angles) for _ in range(2**level)]
        for step in reversed(range(2**level)):
            append_ry(circuit, own[step], qubit)
            if step:
                circuit.cz(qubits[level - (step & -step).bit_length()], qubit)


def _tree_angles(states: np.ndarray) -> np.ndarray:
    encoding = AmplitudeEncoding(states.shape[1].bit_length() - 1)
    return encoding.angles(torch.from_numpy(states)).numpy()


def _rotation_angles(rotations: np.ndarray) -> np.ndarray:
    """Map matrices of SO(4) to the six angles of RY⊗RY, CZ, RY⊗RY, CZ, RY⊗RY, in time order."""
    outer = np.einsum("abik,rik->rab", _PRODUCTS, rotations) / 4
    # That is the outer product of the two quaternions. Its longest row is never short.
    longest = np.linalg.norm(outer, axis=2).argmax(axis=1)
    second = outer[np.arange(len(outer)), longest]
    first = np.einsum("rab,rb->ra", outer, second)
    (a0, a1, a2), (b0, b1, b2) = _euler_angles(first), _euler_angles(second)
    return np.stack([a0, b0, b1, a1, a2, b2], axis=1)


def _euler_angles(quaternions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return γ, β, α such that exp(αA/2) exp(βB/2) exp(γA/2) ∝ w + xA + yB + zAB."""
    w, x, y, z = quaternions.T
    total, difference = np.arctan2(x, w), np.arctan2(z, y)
    return total - difference, 2 * np.arctan2(np.hypot(y, z), np.hypot(w, x)), total + difference
