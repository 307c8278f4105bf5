"""Expand gates by their definitions. Qiskit's transpiler would go by their names instead."""

from collections.abc import Callable, Iterator

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate, Instruction
from qiskit.circuit.library import GlobalPhaseGate
from qiskit.exceptions import QiskitError

MAX_GATES = 1_000_000
MAX_NESTING = 50

Placed = tuple[CircuitInstruction, tuple[int, ...]]


def instructions(
    circuit: QuantumCircuit, keep: Callable[[CircuitInstruction], bool]
) -> Iterator[Placed]:
    """Yield each instruction with its qubits, expanded until it is kept or has no definition.

    Barriers are left out, and a definition's global phase comes as a ``GlobalPhaseGate``.
    """
    stack, inside = [_placed(circuit, tuple(range(circuit.num_qubits)))], 0
    while stack:
        for each, qubits in stack[-1]:
            if each.is_directive():
                continue
            _check_width(each, each.operation.num_qubits)
            if keep(each) or (definition := _definition(each.operation)) is None:
                yield each, qubits
                continue
            inside += len(definition)
            check_expansion(inside, len(stack))
            _check_width(each, definition.num_qubits)
            if definition.global_phase != 0:
                yield CircuitInstruction(GlobalPhaseGate(definition.global_phase)), ()
            stack.append(_placed(definition, qubits))
            break
        else:
            stack.pop()


def check_expansion(gates: int, nesting: int) -> None:
    """Refuse definitions that hold too many gates, or lie too deep within one another."""
    if gates > MAX_GATES or nesting > MAX_NESTING:
        found = "hold more" if gates > MAX_GATES else "lie deeper"
        raise ValueError(
            f"The definitions of a circuit's gates may hold {MAX_GATES:,} gates and be nested "
            f"{MAX_NESTING} deep, but these {found}."
        )


def check_defined(gate: object) -> None:
    """Refuse a gate left by ``instructions`` that is only a name, and so cannot be synthesised."""
    if isinstance(gate, Instruction) and type(gate) in (Gate, Instruction):
        raise ValueError(f"The gate {gate.name!r} has no definition to simulate.")


def _check_width(instruction: CircuitInstruction, num_qubits: int) -> None:
    given = instruction.qubits
    if not num_qubits == len(given) == len(set(given)):
        raise ValueError(
            f"The gate {instruction.name!r} takes {num_qubits} qubits, but is applied to "
            f"{len(given)}, of which {len(set(given))} are distinct."
        )


def _placed(circuit: QuantumCircuit, wires: tuple[int, ...]) -> Iterator[Placed]:
    wire_of = dict(zip(circuit.qubits, wires, strict=True))
    return ((each, tuple(wire_of[qubit] for qubit in each.qubits)) for each in circuit.data)


def _definition(operation: object) -> QuantumCircuit | None:
    if not isinstance(operation, Instruction):
        return None
    try:
        return operation.definition
    except QiskitError as error:
        advice = ' For amplitudes, use encoding="amplitude".' * operation.is_parameterized()
        raise ValueError(
            f"{operation.name!r} cannot be written as gates: {error.message.rstrip('.')}.{advice}"
        ) from None
