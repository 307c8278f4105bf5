"""Cut the encoding off a circuit that was given whole, which leaves its ansatz."""

from collections import defaultdict
from collections.abc import Collection

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate, Parameter, Qubit
from qiskit.quantum_info import Operator


def trainable_part(circuit: QuantumCircuit, inputs: Collection[Parameter]) -> QuantumCircuit:
    """Return the circuit without its leading encoding, and with later inputs held fixed.

    Such an input is 0, and a gate that then does nothing is left out. But in a gate with a weight
    it is 1, since 0 would cancel a weight that scales it.
    """
    features, encoding = set(inputs), _encoding(circuit, set(inputs))
    result = circuit.copy_empty_like()
    result.global_phase = 0
    for index, each in enumerate(circuit.data):
        used = _parameters(each)
        if index in encoding:
            continue
        if used & features:
            piece = QuantumCircuit([*each.qubits, *each.clbits])
            piece.append(each)
            held = dict.fromkeys(used & features, 1.0 if used - features else 0.0)
            (each,) = piece.assign_parameters(held, strict=False).data
            if used <= features and _does_nothing(each):
                continue
        result.append(each)
    return result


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
