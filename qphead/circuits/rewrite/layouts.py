"""Bring a transpiled circuit back to the qubits that its author meant."""

from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qphead.circuits.observables import Observables, ObservablesLike


def without_layout(
    body: QuantumCircuit, final_places: list[int], observables: ObservablesLike
) -> tuple[QuantumCircuit, Observables]:
    """Renumber a device's qubits, the original ones first, and leave out those not in use.

    Named observables are those of the original qubits. Operators are on the device's qubits, as
    ``SparsePauliOp.apply_layout`` makes them.

    Args:
        body: The gates, on the device's qubits.
        final_places: Where each original qubit ends up.
        observables: As the user gave them.
    """
    named = isinstance(observables, str)
    given = Observables(observables, len(final_places) if named else body.num_qubits)
    terms = [
        [
            (letters, [final_places[q] for q in on] if named else on, value)
            for letters, on, value in each
        ]
        for each in (operator.to_sparse_list() for operator in given.operators)
    ]
    gates = [(each.operation, [body.find_bit(q).index for q in each.qubits]) for each in body.data]
    used = {qubit for _, on in gates for qubit in on}
    used.update(qubit for each in terms for _, on, _ in each for qubit in on)
    order = [*final_places, *sorted(used.difference(final_places))]
    place = {physical: index for index, physical in enumerate(order)}
    compact = QuantumCircuit(len(order), name=body.name, global_phase=body.global_phase)
    for operation, on in gates:
        compact.append(operation, [place[qubit] for qubit in on])
    operators = [
        SparsePauliOp.from_sparse_list(
            [(letters, [place[q] for q in on], value) for letters, on, value in each], len(order)
        )
        for each in terms
    ]
    return compact, Observables(operators, len(order))
