"""Reduce a user's circuit to the unitary that it applies, or say why there is none."""

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, ControlFlowOp, Gate, Instruction
from qiskit.circuit.library import GlobalPhaseGate

from qphead.circuits.definitions import instructions

_ADVICE = {
    "initialize": " It begins with a reset: use QuantumCircuit.prepare_state instead.",
}


def unitary_part(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a copy without classical bits, barriers, delays and final measurements.

    Raises:
        ValueError: If the circuit has a reset, a mid-circuit measurement or control flow.
    """
    if not isinstance(circuit, QuantumCircuit):
        raise TypeError(
            f"Expected a Qiskit QuantumCircuit, not {type(circuit).__name__}. A QuantumLayer's "
            "circuits are layer.ansatz and layer.circuit, and a QPHead's layer is head.layer."
        )
    if not circuit.num_qubits:
        raise ValueError("The circuit has no qubits.")
    result = QuantumCircuit(circuit.num_qubits, name=circuit.name)
    result.global_phase += circuit.global_phase
    measured: set[int] = set()
    for each, qubits in instructions(circuit, lambda one: _is_gate(one) or one.name in _ADVICE):
        if isinstance(each.operation, ControlFlowOp):
            raise _refusal(f"control flow ({each.name!r})")
        if isinstance(each.operation, GlobalPhaseGate):
            result.global_phase += each.params[0]
        elif _is_gate(each):
            if again := measured.intersection(qubits):
                raise _refusal(f"a mid-circuit measurement ('measure') of qubit {min(again)}")
            result.append(each.operation, qubits)
        elif each.name == "measure":
            measured.update(qubits)
        elif each.name != "delay":
            raise _refusal(f"{each.name!r} on qubits {list(qubits)}", _ADVICE.get(each.name, ""))
    return result


def _is_gate(instruction: CircuitInstruction) -> bool:
    """Whether it is unitary by its class. A Clifford is, and is no ``Instruction`` at all."""
    operation = instruction.operation
    return isinstance(operation, Gate) or not isinstance(operation, Instruction)


def _refusal(found: str, advice: str = "") -> ValueError:
    return ValueError(
        f"The circuit must be unitary, apart from final measurements, but it has {found}.{advice}"
    )
