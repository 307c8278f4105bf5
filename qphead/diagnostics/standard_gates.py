"""Prepare a user's circuit for diagnostics: standard gates, free angles, no idle qubits."""

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping

from qphead.circuits import unitary_part
from qphead.circuits.rewrite.definitions import expanded
from qphead.circuits.rewrite.qubits import drop_idle_qubits
from qphead.circuits.rewrite.translation import in_basis


def without_idle_qubits(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return the unitary part without the qubits that no gate touches; at least one is kept."""
    return drop_idle_qubits(unitary_part(circuit))[0]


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
