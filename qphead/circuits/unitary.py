"""Reduce a user's circuit to the unitary that it applies, or say why there is none."""

from qiskit import QuantumCircuit
from qiskit.circuit import ControlFlowOp, Gate, Instruction, Qubit
from qiskit.exceptions import QiskitError

_ADVICE = {
    "initialize": " It begins with a reset: use QuantumCircuit.prepare_state instead.",
}


def unitary_part(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a copy without classical bits, barriers, delays and final measurements.

    Raises:
        ValueError: If the circuit has a reset, a mid-circuit measurement or control flow.
    """
    if not isinstance(circuit, QuantumCircuit):
        raise TypeError(f"Expected a Qiskit QuantumCircuit, not {type(circuit).__name__}.")
    if not circuit.num_qubits:
        raise ValueError("The circuit has no qubits.")
    result = QuantumCircuit(circuit.num_qubits, name=circuit.name)
    _copy_gates(circuit, list(range(circuit.num_qubits)), result, measured=set())
    result.global_phase += circuit.global_phase
    return result


def _copy_gates(
    circuit: QuantumCircuit, wires: list[int], result: QuantumCircuit, measured: set[int]
) -> None:
    wire_of: dict[Qubit, int] = dict(zip(circuit.qubits, wires, strict=True))
    for instruction in circuit.data:
        operation, qubits = instruction.operation, [wire_of[q] for q in instruction.qubits]
        if isinstance(operation, ControlFlowOp):
            raise _refusal(f"control flow ({operation.name!r})")
        if isinstance(operation, Gate) or not isinstance(operation, Instruction):
            if again := measured.intersection(qubits):
                raise _refusal(f"a mid-circuit measurement ('measure') of qubit {min(again)}")
            result.append(operation, qubits)
        elif operation.name == "measure":
            measured.update(qubits)
        elif instruction.is_directive() or operation.name == "delay":
            continue
        elif operation.name in _ADVICE or definition_of(operation) is None:
            raise _refusal(
                f"{operation.name!r} on qubits {qubits}", _ADVICE.get(operation.name, "")
            )
        else:
            _copy_gates(operation.definition, qubits, result, measured)
            result.global_phase += operation.definition.global_phase


def definition_of(operation: object) -> QuantumCircuit | None:
    """Return the circuit that an operation stands for, if it has one."""
    try:
        return getattr(operation, "definition", None)
    except QiskitError as error:
        raise ValueError(
            f"{getattr(operation, 'name', operation)!r} cannot be written as gates while it has "
            f'parameters: {error.message} For amplitudes, use encoding="amplitude".'
        ) from None


def _refusal(found: str, advice: str = "") -> ValueError:
    return ValueError(
        f"The circuit must be unitary, apart from final measurements, but it has {found}.{advice}"
    )
