"""Choose disjoint sets of good qubits, each to run its own copy of a circuit."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import networkx as nx
import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

from qphead.backends.device.compile.chip import placed_operations
from qphead.backends.device.compile.router import Route

Tile = tuple[int, ...]

# The highest error rate of a good qubit or coupler, and of one that is usable at all.
GOOD, WORKING = 0.05, 0.5
# On a device whose readout is poor throughout, "good" is within this factor of the median.
_GOOD_TO_MEDIAN = 3.0
# A tile is used if its summed error is at most this many times that of the median tile.
_WORST_TO_MEDIAN = 2.0
# Partial tiles kept for each last qubit: on a heavy-hex lattice, all lines of up to four.
_BEAM = 8


def usable_parts(chip: nx.Graph, max_readout_error: float = GOOD) -> Iterator[nx.Graph]:
    """Yield the good qubits and couplers, then all that work at all."""
    typical = np.median([error for _, error in chip.nodes(data="readout")])
    for bound in (np.clip(_GOOD_TO_MEDIAN * typical, GOOD, WORKING), WORKING):
        part, bounds = chip.copy(), {"pulse": bound, "readout": max(bound, max_readout_error)}
        part.remove_edges_from([(u, v) for u, v, e in chip.edges(data="error") if e > bound])
        part.remove_nodes_from(
            [q for q, e in chip.nodes(data=True) if any(e[k] > bounds[k] for k in bounds)]
        )
        yield part


def choose_tiles(route: Route, part: nx.Graph, chip: nx.Graph, gap: int) -> list[Tile]:
    """Return as many good tiles of ``part`` as fit together, best first; none if it has none.

    Args:
        route: Gives the tiles' shape. Its gates weight the errors of their qubits and couplers.
        part: The qubits and couplers that may be used.
        chip: The whole device, on which distances are measured.
        gap: Idle qubits between any two tiles.
    """
    found = _embeddings(route, part)
    if not found:
        return []
    limit = _WORST_TO_MEDIAN * np.median([error for error, _ in found])
    errors, tiles = zip(*(each for each in found if each[0] <= limit), strict=True)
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
        options={"mip_rel_gap": 0.04, "node_limit": 1},
    )
    return [tiles[index] for index in np.flatnonzero(solution.x > 0.5)]


def _embeddings(route: Route, part: nx.Graph) -> list[tuple[float, Tile]]:
    """Return tiles of the route's shape, with their summed errors, by beam search."""
    uses = Counter((name, *sorted(wires)) for name, wires in placed_operations(route.circuit))
    shape, order = route.shape, _wire_order(route.shape)

    def added_error(step: int, qubit: int, placed: Tile, earlier: list[int]) -> float:
        wire, errors = order[step], part.nodes[qubit]
        error = (uses["sx", wire] + uses["x", wire]) * errors["pulse"]
        for k in earlier:
            error += uses["cz", *sorted((wire, order[k]))] * part[qubit][placed[k]]["error"]
        return error + uses["measure", wire] * errors["readout"]

    known = tuple(route.qubits[wire] for wire in order) if route.qubits else ()
    beam: list[tuple[float, Tile]] = [(0.0, ())]
    for step, wire in enumerate(order):
        earlier, ending = (
            [k for k in range(step) if shape.has_edge(wire, order[k])],
            defaultdict(list),
        )
        for error, placed in beam:
            for qubit in part[placed[earlier[0]]] if earlier else part:
                if qubit not in placed and all(part.has_edge(qubit, placed[k]) for k in earlier):
                    total = error + added_error(step, qubit, placed, earlier)
                    ending[qubit].append((total, (*placed, qubit)))
        # The tile that was routed for is never lost, however rare its shape is.
        beam = [
            each
            for found in ending.values()
            for rank, each in enumerate(sorted(found))
            if rank < _BEAM or each[1] == known[: step + 1]
        ]
    steps = np.argsort(order).tolist()
    # Of the tiles on the same qubits, only the best can be worth choosing.
    best = {frozenset(placed): (error, placed) for error, placed in sorted(beam, reverse=True)}
    return sorted((error, tuple(placed[k] for k in steps)) for error, placed in best.values())


def _wire_order(shape: nx.Graph) -> list[int]:
    """Order the wires so that each joins an earlier one, and rings close as early as they can."""
    order = [min(shape, key=lambda wire: (shape.degree[wire], wire))]
    while len(order) < len(shape):
        steps = {wire: step for step, wire in enumerate(order)}
        joins = {
            wire: sorted(steps[other] for other in shape[wire] if other in steps)
            for wire in sorted(nx.node_boundary(shape, order))
        }
        order.append(max(joins, key=lambda wire: (len(joins[wire]), -joins[wire][0])))
    return order


def _neighbourhoods(chip: nx.Graph, gap: int) -> np.ndarray:
    """Return sets of qubits, as rows, such that two within ``gap`` couplers share a set."""
    balls = nx.floyd_warshall_numpy(chip, range(len(chip)), weight=None) <= gap // 2
    around_couplers = [balls[u] | balls[v] for u, v in chip.edges] if gap % 2 else []
    return np.array([*balls, *around_couplers], dtype=float)
