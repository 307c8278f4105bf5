"""Rewriting a user's circuit before it is measured."""

from collections.abc import Iterable

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping

from qphead.backends.translation import expanded, in_basis
from qphead.circuits import unitary_part


def active_qubits(circuit: QuantumCircuit) -> set[int]:
    """Return the qubits that an instruction touches."""
    used = {qubit for instruction in circuit.data for qubit in instruction.qubits}
    return {index for index, qubit in enumerate(circuit.qubits) if qubit in used}


def on_qubits(circuit: QuantumCircuit, qubits: Iterable[int]) -> QuantumCircuit:
    """Return a unitary circuit on ``qubits`` alone, which must include the active ones."""
    places = {circuit.qubits[index]: place for place, index in enumerate(qubits)}
    if len(places) == circuit.num_qubits:
        return circuit
    result = QuantumCircuit(len(places), name=circuit.name, global_phase=circuit.global_phase)
    for instruction in circuit.data:
        result.append(instruction.operation, [places[qubit] for qubit in instruction.qubits])
    return result


def without_idle_qubits(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return the unitary part without the qubits that no gate touches; at least one is kept."""
    unitary = unitary_part(circuit)
    return on_qubits(unitary, sorted(active_qubits(unitary)) or [0])


def in_standard_gates(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return the unitary part in standard gates of one or two qubits, with nothing optimised."""
    unitary = expanded(unitary_part(circuit))
    gates = get_standard_gate_name_mapping()
    present = set(unitary.count_ops())
    # With these on offer, a Toffoli would become five rare gates instead of its six CNOTs.
    avoided = {"cs", "csdg", "csx"} - present
    basis = [name for name, gate in gates.items() if gate.num_qubits <= 2 and name not in avoided]
    return in_basis(unitary, basis)


def with_free_angles(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return the unitary part with a new parameter in place of each angle that is a number.

    This turns a circuit that was saved with values, as OpenQASM 2 requires, back into an ansatz.
    Composite gates are expanded first, so the angles inside them are freed too.
    """
    standard = in_standard_gates(circuit)
    result = standard.copy_empty_like()
    name = "angle"
    while any(parameter.name.startswith(name) for parameter in standard.parameters):
        name += "_"
    fresh = iter(ParameterVector(name, sum(len(each.params) for each in standard.data)))
    for instruction in standard.data:
        gate = instruction.operation
        if gate.params and gate.num_qubits:
            gate = gate.to_mutable()
            gate.params = [
                angle if isinstance(angle, ParameterExpression) else next(fresh)
                for angle in gate.params
            ]
        result.append(gate, instruction.qubits)
    return result
