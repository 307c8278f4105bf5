"""Take the entangling gates out of a circuit, but for those of its encoding."""

from collections.abc import Collection, Iterator, Set

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, ControlFlowOp, Instruction, Parameter

from qphead.circuits.rewrite.definitions import Placed, instructions
from qphead.circuits.rewrite.steps import is_gate
from qphead.circuits.rewrite.time_evolution import MAX_SYNTHESISED_QUBITS


def without_entanglers(
    circuit: QuantumCircuit, weights: Set[Parameter], trained: Collection[int] = ()
) -> QuantumCircuit:
    """Return ``circuit`` without the multi-qubit gates that have a weight or follow one.

    A gate whose parameters are all inputs belongs to the encoding, and stays. So do measurements,
    resets and channels. Composite gates are opened, so that their one-qubit gates stay too.

    Args:
        circuit: Any circuit that a layer takes.
        weights: Its trainable parameters.
        trained: The qubits that count as having had a trainable gate before the circuit starts.
    """
    result, reached = circuit.copy_empty_like(), set(trained)
    for each, qubits in _opened(circuit, weights, reached):
        operation, own = each.operation, _parameters(each)
        if not (own.isdisjoint(weights) and reached.isdisjoint(qubits)):
            reached.update(qubits)
            if is_gate(each) and len(qubits) > 1 and not (own and own.isdisjoint(weights)):
                continue
            if isinstance(operation, ControlFlowOp):
                operation = operation.replace_blocks(
                    [without_entanglers(b, weights, range(len(qubits))) for b in operation.blocks]
                )
            elif each.clbits and operation.definition is not None:
                inner = without_entanglers(operation.definition, weights, range(len(qubits)))
                result.compose(inner, qubits, each.clbits, inplace=True)
                continue
        result.append(operation, qubits, each.clbits)
    return result


def _opened(
    circuit: QuantumCircuit, weights: Set[Parameter], reached: Set[int]
) -> Iterator[Placed]:
    """Yield the instructions, with composite ones opened where they may hold a gate to drop."""
    for each in circuit.data:
        qubits = tuple(circuit.find_bit(qubit).index for qubit in each.qubits)
        untouched = reached.isdisjoint(qubits) and _parameters(each).isdisjoint(weights)
        if untouched or _is_whole(each):
            yield each, qubits
            continue
        alone = QuantumCircuit(len(qubits))
        alone.append(each.operation, alone.qubits)
        for part, places in instructions(alone, _is_whole, MAX_SYNTHESISED_QUBITS):
            if places:
                yield part, tuple(qubits[place] for place in places)


def _is_whole(each: CircuitInstruction) -> bool:
    is_channel = isinstance(each.operation, Instruction) and each.name == "quantum_channel"
    return each.is_standard_gate() or len(each.qubits) < 2 or bool(each.clbits) or is_channel


def _parameters(each: CircuitInstruction) -> set[Parameter]:
    """Return the parameters in a gate's angles, or in the blocks of an ``if_else``."""
    values = getattr(each.operation, "params", ())
    return {parameter for value in values for parameter in getattr(value, "parameters", ())}
