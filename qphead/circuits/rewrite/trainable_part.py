"""Cut the encoding off a circuit that was given whole, which leaves its ansatz."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitError, CircuitInstruction, Gate, Parameter, Qubit
from qiskit.quantum_info import Operator

from qphead.circuits.rewrite.definitions import instructions


def trainable_part(circuit: QuantumCircuit, inputs: Collection[Parameter]) -> QuantumCircuit:
    """Return the circuit without its leading encoding, and with later inputs held fixed.

    Such an input is 0, and a gate that then does nothing is left out. But it is 1 in a gate with a
    weight, since 0 would cancel a weight that scales it, and where 0 gives no angle.
    """
    features = set(inputs)
    circuit = _separated(circuit, features)
    encoding = _encoding(circuit, features)
    result = circuit.copy_empty_like()
    result.global_phase = 0
    for index, each in enumerate(circuit.data):
        used = _parameters(each)
        if index in encoding:
            continue
        if used & features:
            each = _held(each, used & features, (1.0,) if used - features else (0.0, 1.0))
            if used <= features and _does_nothing(each):
                continue
        result.append(each)
    return result


def reuploads(circuit: QuantumCircuit, inputs: Collection[Parameter]) -> bool:
    """Whether an input also enters after the leading encoding."""
    features = set(inputs)
    circuit = _separated(circuit, features)
    encoding = _encoding(circuit, features)
    return any(_parameters(e) & features for i, e in enumerate(circuit.data) if i not in encoding)


def _separated(circuit: QuantumCircuit, inputs: set[Parameter]) -> QuantumCircuit:
    """Expand the composite gates that hold both inputs and weights."""

    def is_kept(each: CircuitInstruction) -> bool:
        used = _parameters(each)
        is_mixed = used & inputs and used - inputs
        return each.is_standard_gate() or bool(each.clbits) or not is_mixed

    result = circuit.copy_empty_like()
    for each, qubits in instructions(circuit, is_kept):
        result.append(each.operation, qubits, each.clbits)
    return result


def _held(
    instruction: CircuitInstruction, inputs: set[Parameter], values: Sequence[float]
) -> CircuitInstruction:
    """Bind the inputs to the first of these values at which the angles are defined."""
    piece = QuantumCircuit([*instruction.qubits, *instruction.clbits])
    piece.append(instruction)
    for value in values:
        with suppress(ZeroDivisionError, CircuitError):
            return piece.assign_parameters(dict.fromkeys(inputs, value), strict=False).data[0]
    raise ValueError(
        f"Inputs after the first weight are held at {' or '.join(f'{v:g}' for v in values)} to "
        f"measure the ansatz, but {instruction.name} then has no angle: {instruction.params}."
    )


def _encoding(circuit: QuantumCircuit, inputs: set[Parameter]) -> set[int]:
    """Return the indices of the leading gates that take inputs, and of the fixed ones around them.

    The cut follows the wires, so it is the same in whatever order parallel gates are listed.
    """
    passed: set[Qubit] = set()  # These have met a weight, or something that is no gate.
    opened: dict[Qubit, list[int]] = defaultdict(list)
    latest_input: dict[Qubit, int] = {}
    leading, found = [], set()
    for index, each in enumerate(circuit.data):
        used, qubits = _parameters(each), each.qubits
        if each.name == "barrier" or not qubits:
            continue
        if used - inputs or passed.intersection(qubits) or not _is_unitary(each):
            passed.update(qubits)
            continue
        leading.append(index)
        before = max((opened[qubit][-1] for qubit in qubits if opened[qubit]), default=None)
        if used:
            found.add(index)
            latest_input.update(dict.fromkeys(qubits, index))
        elif before is not None and _undoes(each, circuit.data[before]):
            # A Pauli feature map changes the basis before an input's gate, and back after it.
            if any(latest_input.get(qubit, -1) > before for qubit in qubits):
                found.add(index)
                latest_input.update(dict.fromkeys(qubits, index))
            for qubit in qubits:
                opened[qubit].pop()
        else:
            for qubit in qubits:
                opened[qubit].append(index)
    reached: set[Qubit] = set()
    for index in reversed(leading):
        if index in found or reached.intersection(circuit.data[index].qubits):
            found.add(index)
            reached.update(circuit.data[index].qubits)
    return found


def _parameters(instruction: CircuitInstruction) -> set[Parameter]:
    return {each for value in instruction.params for each in getattr(value, "parameters", ())}


def _is_unitary(instruction: CircuitInstruction) -> bool:
    operation = instruction.operation
    if isinstance(operation, Gate):
        return True
    inner = None if instruction.clbits else getattr(operation, "definition", None)
    return inner is not None and all(e.name == "barrier" or _is_unitary(e) for e in inner.data)


def _undoes(gate: CircuitInstruction, earlier: CircuitInstruction) -> bool:
    # Feature maps and ansätze alike begin with Hadamards, so a pair of those says nothing.
    return (
        gate.is_standard_gate()
        and gate.name != "h"
        and gate.qubits == earlier.qubits
        and gate.operation.inverse() == earlier.operation
    )


def _does_nothing(gate: CircuitInstruction) -> bool:
    identity = Operator.from_label("I" * min(len(gate.qubits), 4) or "I")
    return gate.is_standard_gate() and Operator(gate.operation).equiv(identity)
