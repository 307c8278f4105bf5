"""Undo a transpiled circuit's layout, so that its qubits have their original numbers."""

from qiskit import QuantumCircuit

from qphead.circuits.observables import Observables, ObservablesLike, is_name
from qphead.circuits.probabilities import Probabilities
from qphead.circuits.rewrite.qubits import drop_idle_qubits, operator_on, operator_qubits


def without_layout(
    body: QuantumCircuit, final_places: list[int], observables: ObservablesLike
) -> tuple[QuantumCircuit, Observables]:
    """Renumber a device's qubits, the original ones first, and leave out those not in use.

    Named observables and probabilities are those of the original qubits. Operators are on the
    device's qubits, as ``SparsePauliOp.apply_layout`` makes them.

    Args:
        body: The gates, on the device's qubits.
        final_places: Where each original qubit ends up.
        observables: As the user gave them.
    """
    if is_name(observables) or isinstance(observables, Probabilities):
        named = Observables(observables, len(final_places))
        if named.probabilities is not None:
            compact, qubits = drop_idle_qubits(body, first=final_places)
            return compact, Observables(named.probabilities, len(qubits))
        operators = [each.apply_layout(final_places, body.num_qubits) for each in named.operators]
    else:
        operators = Observables(observables, body.num_qubits).operators
    measured = [qubit for each in operators for qubit in operator_qubits(each)]
    compact, qubits = drop_idle_qubits(body, keep=measured, first=final_places)
    return compact, Observables([operator_on(each, qubits) for each in operators], len(qubits))
