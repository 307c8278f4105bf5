"""Expand composite gates by their definitions, whatever names they have."""

from collections.abc import Callable, Iterator

from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, CircuitInstruction, Gate, Instruction
from qiskit.circuit.library import GlobalPhaseGate, HamiltonianGate, PauliEvolutionGate
from qiskit.exceptions import QiskitError

from qphead.circuits.rewrite.time_evolution import (
    MAX_SIMULATED_QUBITS,
    MAX_SYNTHESISED_QUBITS,
    hamiltonian_evolution,
    pauli_evolution,
)

MAX_GATES = 1_000_000
MAX_NESTING = 50

Placed = tuple[CircuitInstruction, tuple[int, ...]]


def instructions(
    circuit: QuantumCircuit,
    keep: Callable[[CircuitInstruction], bool],
    max_dense_qubits: int = MAX_SIMULATED_QUBITS,
) -> Iterator[Placed]:
    """Yield each instruction with its qubits, expanded until it is kept or has no definition.

    Barriers are left out, and a definition's global phase comes as a ``GlobalPhaseGate``.
    ``max_dense_qubits`` is the widest dense matrix that a ``PauliEvolutionGate`` may turn into.
    """
    stack, inside = [_placed(circuit, tuple(range(circuit.num_qubits)))], 0
    while stack:
        for each, qubits in stack[-1]:
            if each.is_directive():
                continue
            _check_width(each, each.operation.num_qubits)
            definition = None if keep(each) else _definition(each.operation, max_dense_qubits)
            if definition is None:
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


def expanded(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return ``circuit`` with each gate that is not a standard one replaced by its definition.

    The transpiler goes by names, and would mistake a user's own "rz" or "cx" for Qiskit's. Abstract
    operations, such as a Clifford or an annotated gate, are left to the transpiler's synthesis.
    """
    if all(each.is_standard_gate() for each in circuit.data):
        return circuit
    result, is_standard = circuit.copy_empty_like(), CircuitInstruction.is_standard_gate
    for each, qubits in instructions(circuit, is_standard, MAX_SYNTHESISED_QUBITS):
        if qubits:
            result.append(_for_synthesis(each.operation), qubits)
        elif each.name == "global_phase":
            result.global_phase += each.params[0]
    return result


def _for_synthesis(operation: object) -> object:
    """Refuse a gate without a definition, and expand the one inside an annotated gate."""
    if isinstance(operation, Instruction) and operation.name == "kraus":
        raise ValueError(
            "The circuit has a noise channel ('kraus'), which is no gate, so it cannot be compiled "
            'for a device or exported. Use the backend "exact" or "aer".'
        )
    if isinstance(operation, Instruction) and type(operation) in (Gate, Instruction):
        raise ValueError(f"The gate {operation.name!r} has no definition to simulate.")
    if not isinstance(operation, AnnotatedOperation):
        return operation
    base = QuantumCircuit(operation.base_op.num_qubits, name="annotated_base")
    base.append(operation.base_op, base.qubits)
    if (plain := expanded(base)) is base:
        return operation
    gate = Gate(base.name, base.num_qubits, list(plain.parameters))
    gate.definition = plain
    return AnnotatedOperation(gate, operation.modifiers)


def check_expansion(gates: int, nesting: int) -> None:
    """Refuse definitions that hold too many gates, or lie too deep within one another."""
    if gates > MAX_GATES or nesting > MAX_NESTING:
        found = "hold more" if gates > MAX_GATES else "lie deeper"
        raise ValueError(
            f"The definitions of a circuit's gates may hold {MAX_GATES:,} gates and be nested "
            f"{MAX_NESTING} deep, but these {found}."
        )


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


def _definition(operation: object, max_dense_qubits: int) -> QuantumCircuit | None:
    if isinstance(operation, PauliEvolutionGate):
        return pauli_evolution(operation, max_dense_qubits)
    if isinstance(operation, HamiltonianGate):
        return hamiltonian_evolution(operation)
    if not isinstance(operation, Instruction):
        return None
    try:
        return operation.definition
    except QiskitError as error:
        advice = operation.is_parameterized() * (
            ' For amplitudes, give a QuantumLayer encoding="amplitude", or start its from_circuit '
            "with raw_feature_vector. Diagnostics take layer.ansatz."
        )
        raise ValueError(
            f"{operation.name!r} cannot be written as gates: {error.message.rstrip('.')}.{advice}"
        ) from None
