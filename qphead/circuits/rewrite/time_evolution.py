"""Exact circuits for exp(−itH).

Qiskit defines a ``PauliEvolutionGate`` by a product formula, which only approximates the matrix
that ``Statevector`` applies. It cannot define a ``HamiltonianGate`` whose time is a parameter.
"""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression
from qiskit.circuit.library import HamiltonianGate, PauliEvolutionGate, UnitaryGate
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from scipy.linalg import hadamard
from scipy.sparse.csgraph import connected_components

from qphead.circuits.rewrite.qubits import operator_on, operator_qubits

# Terms that do not commute are exponentiated together, as one dense matrix. The exact backend
# multiplies by it. Other backends need elementary gates, about 4ⁿ of them on two qubits.
MAX_SIMULATED_QUBITS = 10
MAX_SYNTHESISED_QUBITS = 5


def pauli_evolution(gate: PauliEvolutionGate, max_qubits: int) -> QuantumCircuit:
    """Return exp(−itH) as Pauli rotations, and a ``HamiltonianGate`` for terms that do not commute.

    Raises:
        ValueError: If such terms, linked by not commuting, cover more than ``max_qubits``.
    """
    parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    if len(parts) == 1 and len(parts[0]) == 1:
        return PauliEvolutionGate(parts[0], gate.time).definition
    paulis = [SparsePauliOp.from_sparse_observable(SparseObservable(each)) for each in parts]
    operator = SparsePauliOp.sum(paulis).simplify(atol=0, rtol=0)
    x, z = operator.paulis.x, operator.paulis.z
    overlaps = x.astype(np.float32) @ z.T
    _, clusters = connected_components((overlaps + overlaps.T) % 2, directed=False)
    sizes = np.bincount(clusters)
    circuit = QuantumCircuit(gate.num_qubits)
    if (alone := np.flatnonzero(sizes[clusters] == 1)).size:
        circuit.compose(PauliEvolutionGate(operator[alone], gate.time).definition, inplace=True)
    for cluster in np.flatnonzero(sizes > 1):
        terms = operator[np.flatnonzero(clusters == cluster)]
        qubits = operator_qubits(terms)
        if len(qubits) > max_qubits:
            raise ValueError(
                f"A PauliEvolutionGate is applied exactly, as Statevector does, but this one has "
                f"terms that do not commute on {len(qubits)} qubits. The limit is "
                f"{MAX_SIMULATED_QUBITS} on the exact backend, and {MAX_SYNTHESISED_QUBITS} where "
                "it must be written as gates. To run its product formula (Trotterisation) "
                'instead, pass circuit.decompose("PauliEvolution").'
            )
        circuit.append(HamiltonianGate(operator_on(terms, qubits).to_matrix(), gate.time), qubits)
    return circuit


def hamiltonian_evolution(gate: HamiltonianGate) -> QuantumCircuit:
    """Return exp(−itH) = V exp(−itE) V†, with the time in RZ gates alone."""
    matrix, time = gate.params
    circuit = QuantumCircuit(gate.num_qubits)
    if not isinstance(time, ParameterExpression):
        circuit.unitary(gate.to_matrix(), circuit.qubits)
        return circuit
    energies, states = np.linalg.eigh(matrix)
    # E is the sum over masks of shares[mask] times the product of Z on the mask's qubits.
    shares = (hadamard(len(energies)) @ energies / len(energies)).tolist()
    circuit.global_phase = -shares[0] * time
    circuit.append(UnitaryGate(states.conj().T), circuit.qubits)
    for top in range(gate.num_qubits):
        # In Gray-code order, one CX leads from each mask's parity to the next.
        for step in range(2**top):
            circuit.rz(2 * shares[1 << top | step ^ step >> 1] * time, top)
            if top:
                circuit.cx(min((step + 1 & ~step).bit_length(), top) - 1, top)
    circuit.append(UnitaryGate(states), circuit.qubits)
    return circuit
