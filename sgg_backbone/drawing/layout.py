"""Placing a graph's nodes on a grid, so that no two labels can overlap."""

import networkx as nx
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

CELL = np.array([1.3, 0.62])
"""The width and height of a cell, in inches."""

_CLEARANCE = np.array([0.5, 0.2])  # Half the sides of the ellipse that a label fills.
_CELLS_PER_NODE = 2.2
_SWEEPS = 6
_THROUGH_COST, _CROSSING_COST = 12.0, 2.5


def grid_layout(num_nodes: int, edges: np.ndarray) -> np.ndarray:
    """Return ``[num_nodes, 2]`` positions in inches, each in a cell of its own.

    A Kamada-Kawai layout is snapped to a brick grid. Each node in turn then moves to the free cell
    where its edges are shortest, cross fewest others and pass under no label.
    """
    cells = _cells(num_nodes)
    graph = nx.Graph()
    graph.add_nodes_from(range(num_nodes))
    graph.add_edges_from(edges.tolist())
    hops = nx.floyd_warshall_numpy(graph)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() / 2 + 2
    distances = {i: dict(enumerate(row)) for i, row in enumerate(hops)}
    start = np.array(list(nx.kamada_kawai_layout(graph, distances).values()))
    start = (start - start.min(0)) / np.maximum(np.ptp(start, axis=0), 1e-9) * cells.max(0)
    places = linear_sum_assignment(cdist(start, cells, "sqeuclidean"))[1]
    for _ in range(_SWEEPS):
        before = places.copy()
        for node in range(num_nodes):
            free = np.delete(np.arange(len(cells)), np.delete(places, node))
            places[node] = free[_costs(node, cells[free], cells[places], edges).argmin()]
        if (places == before).all():
            break
    return cells[places]


def _cells(num_nodes: int) -> np.ndarray:
    count = _CELLS_PER_NODE * num_nodes
    columns = max(round(np.sqrt(1.2 * count * CELL[1] / CELL[0])), 2)
    row, column = np.divmod(np.arange(int(np.ceil(count / columns)) * columns), columns)
    return np.column_stack([column + row % 2 / 2, row]) * CELL


def _costs(node: int, spots: np.ndarray, positions: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the cost of putting ``node`` at each of the ``spots``."""
    own = (edges == node).any(1)
    here = spots[:, None]
    starts, ends = positions[edges[~own]].transpose(1, 0, 2)
    costs = _THROUGH_COST * _passes(starts, ends, here).sum(1)
    for neighbour in edges[own].sum(1) - node:
        there = positions[neighbour]
        others = np.delete(positions, [node, neighbour], axis=0)
        crossed = _straddle(here, there, starts, ends) & _straddle(starts, ends, here, there)
        costs += np.square(spots - there).sum(1)
        costs += _THROUGH_COST * _passes(here, there, others).sum(1)
        costs += _CROSSING_COST * crossed.sum(1)
    return costs


def _passes(start: np.ndarray, end: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Whether the segment runs through the label centred at the given point."""
    along, towards = (end - start) / _CLEARANCE, (label - start) / _CLEARANCE
    nearest = ((along * towards).sum(-1) / np.square(along).sum(-1)).clip(0, 1)
    return np.square(towards - nearest[..., None] * along).sum(-1) < 1


def _straddle(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    """Whether c and d lie on opposite sides of the line through a and b."""
    normal = (b - a)[..., ::-1] * (1, -1)
    return ((c - a) * normal).sum(-1) * ((d - a) * normal).sum(-1) < -1e-9
