"""Trainable templates. Qubit q is PennyLane's wire q, and the weights have PennyLane's order."""

from collections.abc import Callable

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qphead.arguments import whole_number

MAX_QUBITS = 1_000
MAX_QUBIT_LAYERS = 20_000


def basic_entangler_layers(num_qubits: int, num_layers: int) -> QuantumCircuit:
    """Return BEL: in each layer, RX on every qubit, then a ring of CNOTs q → q + 1.

    On two qubits the ring is one CNOT. The parameters are ordered (layer, qubit).
    """
    circuit, weights = _blank("bel", num_qubits, num_layers, rotations=1)
    for layer in range(num_layers):
        for qubit in range(num_qubits):
            circuit.rx(weights[layer * num_qubits + qubit], qubit)
        for qubit in range(num_qubits if num_qubits > 2 else num_qubits - 1):
            circuit.cx(qubit, (qubit + 1) % num_qubits)
    return circuit


def strongly_entangling_layers(num_qubits: int, num_layers: int) -> QuantumCircuit:
    """Return SEL: in layer l, RZ, RY and RZ on every qubit, then CNOTs q → q + r.

    The range is r = l mod (n − 1) + 1. The parameters are ordered (layer, qubit, rotation).
    """
    circuit, weights = _blank("sel", num_qubits, num_layers, rotations=3)
    for layer in range(num_layers):
        for qubit in range(num_qubits):
            first = 3 * (layer * num_qubits + qubit)
            circuit.rz(weights[first], qubit)
            circuit.ry(weights[first + 1], qubit)
            circuit.rz(weights[first + 2], qubit)
        for qubit in range(num_qubits if num_qubits > 1 else 0):
            circuit.cx(qubit, (qubit + layer % (num_qubits - 1) + 1) % num_qubits)
    return circuit


def _blank(
    name: str, num_qubits: int, num_layers: int, rotations: int
) -> tuple[QuantumCircuit, ParameterVector]:
    num_qubits = whole_number("num_qubits", num_qubits, most=MAX_QUBITS)
    num_layers = whole_number("num_layers", num_layers, most=MAX_QUBIT_LAYERS // num_qubits)
    weights = ParameterVector("θ", num_layers * num_qubits * rotations)
    return QuantumCircuit(num_qubits, name=name), weights


ANSATZE: dict[str, Callable[[int, int], QuantumCircuit]] = {
    "bel": basic_entangler_layers,
    "sel": strongly_entangling_layers,
}
