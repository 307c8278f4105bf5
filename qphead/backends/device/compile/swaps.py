"""Write a routed circuit's swaps with as few two-qubit gates as their places allow.

A swap takes three CNOTs in general. Straight after a CNOT or CZ on the same two qubits it adds only
one, whatever one-qubit gates lie between. Onto a qubit that is still |0⟩ it takes two. Qiskit finds
the first saving only where no gate between has a parameter, or by luck.
"""

from collections.abc import Iterable

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import CXGate, HGate

from qphead.backends.device.compile.chip import placed_operations

_Gate = tuple[CircuitInstruction, tuple[int, ...]]
_CX, _H = CircuitInstruction(CXGate()), CircuitInstruction(HGate())


def gate_count(gates: Iterable[tuple[str, tuple[int, ...]]]) -> int:
    """Estimate how many two-qubit gates are left of these, in order, once the swaps are merged.

    Three gates on end are taken to be a constant block, in which a swap costs nothing.
    """
    # For each wire, its last gate, and how many gates on end that one's pair has had.
    latest: dict[int, tuple[int, int]] = {}
    count = 0
    for index, (name, (first, second)) in enumerate(gates):
        last = latest.get(first)
        run = last[1] if last and last == latest.get(second) else 0
        count += 1 if name != "swap" else {0: 3, 3: 0}.get(run, 1)
        latest[first] = latest[second] = index, run + 1
    return count


def without_swaps(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a circuit with the same state, from |0…0⟩. Its other two-qubit gates are CX and CZ."""
    blocks: list[list[_Gate]] = []
    # Each wire's last block, and its gates or measurement since then, which move along with a swap.
    latest: dict[int, list[_Gate]] = {}
    waiting: list[list[CircuitInstruction]] = [[] for _ in circuit.qubits]
    for (name, wires), each in zip(placed_operations(circuit), circuit.data, strict=True):
        if len(wires) == 1:
            waiting[wires[0]].append(each)
            continue
        first, second = wires
        block: list[_Gate] = []
        if name != "swap":
            for wire in wires:
                block += [(single, (wire,)) for single in waiting[wire]]
                waiting[wire] = []
            if name == "cz":
                block.append((_H, (second,)))
                waiting[second].append(_H)
            block.append((_CX, wires))
        else:
            waiting[first], waiting[second] = waiting[second], waiting[first]
            if first not in latest and second not in latest:
                continue
            if (shared := latest.get(first)) and shared is latest.get(second):
                pair = shared.pop()[1]
                shared += [(_CX, pair[::-1]), (_CX, pair)]
                continue
            pair = wires if first in latest else wires[::-1]
            block = [(_CX, pair), (_CX, pair[::-1])]
            block += block[:1] * (pair[1] in latest)
        blocks.append(block)
        latest[first] = latest[second] = block
    blocks += [[(single, (wire,)) for single in own] for wire, own in enumerate(waiting)]
    result = circuit.copy_empty_like()
    for block in blocks:
        for each, wires in block:
            result.append(each.operation, wires, each.clbits, copy=False)
    return result
