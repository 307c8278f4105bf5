"""Choose disjoint lines of good qubits, each to run its own copy of a circuit."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import networkx as nx
import numpy as np
from qiskit import QuantumCircuit
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

from qphead.backends.device.compile.chip import placed_operations

Tile = tuple[int, ...]

# The highest error rate of a good qubit or coupler, and of one that is usable at all.
_GOOD, _WORKING = 0.05, 0.5
# On a device whose readout is poor throughout, "good" is within this factor of the median.
_GOOD_TO_MEDIAN = 3.0
# A line is used if its summed error is at most this many times that of the median line.
_WORST_TO_MEDIAN = 2.0
# Partial lines kept for each last qubit: on a heavy-hex lattice, all of length up to four.
_BEAM = 8


def usable_parts(chip: nx.Graph) -> Iterator[nx.Graph]:
    """Yield the good qubits and couplers, then all that work at all."""
    typical = np.median([error for _, error in chip.nodes(data="readout")])
    for bound in (np.clip(_GOOD_TO_MEDIAN * typical, _GOOD, _WORKING), _WORKING):
        part = chip.copy()
        part.remove_edges_from([(u, v) for u, v, e in chip.edges(data="error") if e > bound])
        part.remove_nodes_from([q for q, e in chip.nodes(data=True) if max(e.values()) > bound])
        yield part


def choose_tiles(circuit: QuantumCircuit, part: nx.Graph, chip: nx.Graph, gap: int) -> list[Tile]:
    """Return as many good lines of ``part`` as fit together, best first; none if it has none.

    Args:
        circuit: Routed for a line. Its gates weight the errors of a line's qubits and couplers.
        part: The qubits and couplers that may be used.
        chip: The whole device, on which distances are measured.
        gap: Idle qubits between any two tiles.
    """
    lines = _lines(circuit, part)
    if not lines:
        return []
    limit = _WORST_TO_MEDIAN * np.median([error for error, _ in lines])
    errors, tiles = zip(*(line for line in lines if line[0] <= limit), strict=True)
    occupied = np.zeros((len(chip), len(tiles)))
    occupied[np.array(tiles).T, np.arange(len(tiles))] = 1
    crowding = csr_array(_neighbourhoods(chip, gap) @ occupied > 0, dtype=float)
    # Maximise the number of tiles. Each counts 1, minus up to 1/4 for its error.
    worth = 1 - np.array(errors) / (4 * limit or 1)
    solution = milp(
        -worth,
        integrality=np.ones(len(tiles)),
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(crowding, ub=1),
        options={"mip_rel_gap": 0.01, "node_limit": 20},
    )
    return [tiles[index] for index in np.flatnonzero(solution.x > 0.5)]


def _lines(circuit: QuantumCircuit, part: nx.Graph) -> list[tuple[float, Tile]]:
    """Return lines as long as ``circuit`` is wide, with their summed errors, by beam search."""
    uses = Counter((name, min(wires)) for name, wires in placed_operations(circuit))

    def own_error(wire: int, qubit: int) -> float:
        errors, pulses = part.nodes[qubit], uses["sx", wire] + uses["x", wire]
        return pulses * errors["pulse"] + uses["measure", wire] * errors["readout"]

    lines: list[tuple[float, Tile]] = [(own_error(0, qubit), (qubit,)) for qubit in part]
    for wire in range(1, circuit.num_qubits):
        ending = defaultdict(list)
        for error, line in lines:
            for qubit, coupler in part[line[-1]].items():
                if qubit not in line:
                    added = uses["cz", wire - 1] * coupler["error"] + own_error(wire, qubit)
                    ending[qubit].append((error + added, (*line, qubit)))
        lines = [line for found in ending.values() for line in sorted(found)[:_BEAM]]
    # Of the lines through the same qubits, only the best can be worth choosing.
    best = {frozenset(line): (error, line) for error, line in sorted(lines, reverse=True)}
    return sorted(best.values())


def _neighbourhoods(chip: nx.Graph, gap: int) -> np.ndarray:
    """Return sets of qubits, as rows, such that two within ``gap`` couplers share a set."""
    balls = nx.floyd_warshall_numpy(chip, range(len(chip)), weight=None) <= gap // 2
    around_couplers = [balls[u] | balls[v] for u, v in chip.edges] if gap % 2 else []
    return np.array([*balls, *around_couplers], dtype=float)
