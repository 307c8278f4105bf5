"""Seeded random circuits over the inputs ``X`` and the weights ``W``."""

from qiskit import QuantumCircuit
from qiskit.circuit import Gate, ParameterVector
from qiskit.circuit import library as gates
from qiskit.quantum_info import random_unitary

STANDARD = {
    name: gate
    for name, gate in gates.get_standard_gate_name_mapping().items()
    if isinstance(gate, Gate) and gate.num_qubits
}
X, W = ParameterVector("x", 3), ParameterVector("w", 4)


def random_angle(rng):
    a, b = (rng.choice([*X, *W, *W]) for _ in range(2))
    return [a, a, a, float(rng.normal()), 0.5 - 2 * a + b, (3 - a) * (b + 1), a.sin()][
        rng.integers(7)
    ]


def random_circuit(rng, num_qubits, length, max_matrix_qubits=5):
    circuit = QuantumCircuit(num_qubits)
    fitting = [gate for gate in STANDARD.values() if gate.num_qubits <= min(num_qubits, 3)]
    for _ in range(length):
        gate = fitting[rng.integers(len(fitting))]
        if rng.random() < 0.1:
            size = rng.integers(1, num_qubits + 1)
            gate = gates.UnitaryGate(random_unitary(2 ** min(size, max_matrix_qubits), seed=rng))
        elif gate.params:
            gate = gate.base_class(*(random_angle(rng) for _ in gate.params))
        circuit.append(gate, rng.permutation(num_qubits)[: gate.num_qubits].tolist())
    return circuit
