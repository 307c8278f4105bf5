"""Undo a transpiled circuit's layout, so that its qubits have their original numbers."""

from qiskit import QuantumCircuit

from qphead.circuits.observables import Observables, ObservablesLike, is_name
from qphead.circuits.probabilities import Probabilities
from qphead.circuits.rewrite.qubits import operator_on, operator_qubits


def without_layout(
    circuit: QuantumCircuit, active: set[int], observables: ObservablesLike
) -> tuple[list[int], Observables]:
    """Return the device's qubits that are in use, the original ones first, and their observables.

    Named observables and probabilities are those of the original qubits. Operators are on the
    device's qubits, as ``SparsePauliOp.apply_layout`` makes them.

    Args:
        circuit: A transpiled circuit.
        active: The qubits that its gates need.
        observables: As the user gave them.
    """
    final = circuit.layout.final_index_layout()
    if is_name(observables) or isinstance(observables, Probabilities):
        named = Observables(observables, len(final))
        if named.probabilities is not None:
            qubits = [*final, *sorted(active.difference(final))]
            return qubits, Observables(named.probabilities, len(qubits))
        operators = [each.apply_layout(final, circuit.num_qubits) for each in named.operators]
    else:
        operators = Observables(observables, circuit.num_qubits).operators
    qubits = [*final, *sorted(active.union(*map(operator_qubits, operators)).difference(final))]
    return qubits, Observables([operator_on(each, qubits) for each in operators], len(qubits))
