"""Reduce a user's circuit to the unitary that it applies, or say why there is none."""

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, ControlFlowOp, Gate, Instruction, Reset
from qiskit.circuit.library import GlobalPhaseGate

from qphead.circuits.rewrite.definitions import instructions

_RESET_ADVICE = (
    " A qubit may be reset only before its first gate, the encoding's included. In place of a "
    "later initialize, which begins with a reset, use QuantumCircuit.prepare_state."
)


def unitary_part(circuit: QuantumCircuit, from_zero: bool = True) -> QuantumCircuit:
    """Return a copy without classical bits, barriers, delays and final measurements.

    A circuit starts from |0…0⟩, so a reset before a qubit's first gate is left out too. Pass
    ``from_zero=False`` for one that follows other gates, as an ansatz follows an encoding.

    Raises:
        ValueError: If it has a later reset, a mid-circuit measurement or control flow.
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
    used = set(() if from_zero else range(circuit.num_qubits))
    for each, qubits in instructions(circuit, _is_gate):
        if isinstance(each.operation, ControlFlowOp):
            raise _refusal(f"control flow ({each.name!r})")
        if isinstance(each.operation, GlobalPhaseGate):
            result.global_phase += each.params[0]
        elif _is_gate(each):
            if again := measured.intersection(qubits):
                raise _refusal(f"a mid-circuit measurement ('measure') of qubit {min(again)}")
            result.append(each.operation, qubits)
            used.update(qubits)
        elif isinstance(each.operation, Reset):
            if not used.isdisjoint(qubits):
                raise _refusal(f"a 'reset' of qubit {qubits[0]} after a gate", _RESET_ADVICE)
        elif each.name == "measure":
            measured.update(qubits)
        elif each.name != "delay":
            raise _refusal(f"{each.name!r} on qubits {list(qubits)}")
    return result


def _is_gate(instruction: CircuitInstruction) -> bool:
    """Whether it is unitary by its class. A Clifford is, and is no ``Instruction`` at all."""
    operation = instruction.operation
    return isinstance(operation, Gate) or not isinstance(operation, Instruction)


def _refusal(found: str, advice: str = "") -> ValueError:
    return ValueError(
        f"The circuit must be unitary, apart from final measurements, but it has {found}.{advice}"
    )
