"""Route a narrow circuit on a line by rewriting its blocks of CNOTs, not by adding swaps.

A block of CNOTs is an invertible matrix over GF(2). Up to four qubits there are at most 20,160,
so a breadth-first search finds the shortest circuit of neighbouring CNOTs for each. Between
blocks there are only one-qubit gates, so a block may also leave the qubits in any order, and the
orders are chosen for all blocks together by dynamic programming.
"""

from collections import defaultdict
from functools import cache
from itertools import permutations

from qiskit import QuantumCircuit
from qiskit.circuit import Operation
from qiskit.circuit.library import HGate

MAX_QUBITS = 4

# Row w is the mask of the inputs whose parity ends up on wire w.
_Matrix = tuple[int, ...]
# The wire of each qubit.
_Order = tuple[int, ...]
_Cnots = tuple[tuple[int, int], ...]


def with_neighbouring_cnots(circuit: QuantumCircuit) -> tuple[QuantumCircuit, _Order]:
    """Return a circuit for a line, and the wire on which each qubit ends.

    ``circuit`` starts from |0…0⟩, and has only one-qubit gates, CX and CZ.
    """
    width, (singles, blocks) = circuit.num_qubits, _stages(circuit)
    orders, shortest = list(permutations(range(width))), _shortest(width)
    costs, steps = dict.fromkeys(orders, 0), []
    for block in blocks:
        step: dict[_Order, tuple[int, _Order, _Cnots]] = {}
        for before in orders:
            rows = [1 << wire for wire in before]
            for control, target in block:
                rows[target] ^= rows[control]
            for after in orders:
                cnots = shortest[tuple(rows[after.index(wire)] for wire in range(width))]
                option = (costs[before] + len(cnots), before, cnots)
                step[after] = min(step.get(after, option), option)
        costs = {order: option[0] for order, option in step.items()}
        steps.append(step)

    path: list[tuple[_Order, _Cnots]] = [(min(costs, key=costs.__getitem__), ())]
    for step in reversed(steps):
        path.append(step[path[-1][0]][1:])
    routed = QuantumCircuit(width)
    for stage, (order, cnots) in enumerate(reversed(path)):
        for operation, qubit in singles[stage]:
            routed.append(operation, [order[qubit]])
        for control, target in cnots:
            routed.cx(control, target)
    return routed, path[0][0]


def _stages(
    circuit: QuantumCircuit,
) -> tuple[dict[int, list[tuple[Operation, int]]], list[list[tuple[int, int]]]]:
    """Cut a circuit into one-qubit gates, block 0, one-qubit gates, block 1 and so on."""
    singles, blocks = defaultdict(list), defaultdict(list)
    # Time 2k is the one-qubit gates before block k, and 2k + 1 is that block.
    times = [0] * circuit.num_qubits

    def single(operation: Operation, qubit: int) -> None:
        times[qubit] += times[qubit] % 2
        singles[times[qubit] // 2].append((operation, qubit))

    for each in circuit.data:
        first, *others = (circuit.find_bit(qubit).index for qubit in each.qubits)
        if not others:
            single(each.operation, first)
            continue
        (target,) = others
        if each.name == "cz":
            single(HGate(), target)
        times[first] = times[target] = max(times[first], times[target]) | 1
        blocks[times[first] // 2].append((first, target))
        if each.name == "cz":
            single(HGate(), target)
    return singles, [blocks[index] for index in range(len(blocks))]


@cache
def _shortest(width: int) -> dict[_Matrix, _Cnots]:
    moves = [pair for wire in range(width - 1) for pair in ((wire, wire + 1), (wire + 1, wire))]
    queue = [tuple(1 << wire for wire in range(width))]
    found: dict[_Matrix, _Cnots] = {queue[0]: ()}
    for matrix in queue:
        for control, target in moves:
            rows = list(matrix)
            rows[target] ^= rows[control]
            if (reached := tuple(rows)) not in found:
                found[reached] = (*found[matrix], (control, target))
                queue.append(reached)
    return found
