"""Routing: fit a circuit to a device's couplers, with as few two-qubit gates as possible.

Qiskit's SABRE router is a random search for few swaps. Here it tries a line, small regions of the
chip and the whole chip, and its results are compared by their gates once the swaps are merged.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.converters import circuit_to_dag, dag_to_circuit
from qiskit.dagcircuit import DAGCircuit
from qiskit.transpiler import CouplingMap
from qiskit.transpiler.passes import SabreLayout, SabreSwap

from qphead.backends.device.compile import parity_router
from qphead.backends.device.compile.chip import placed_operations
from qphead.backends.device.compile.swaps import gate_count, without_swaps
from qphead.backends.gate_level import Setting

BASIS = ["rz", "sx", "x", "cz"]
# SABRE's own trials in each try. Most of those on a whole chip start with the qubits far apart.
_TRIALS, _TRIALS_ON_A_CHIP = 2, 20
# The best of a search's results are optimised in full.
_FINALISTS = 2

Couplers = frozenset[tuple[int, int]]


class Route(NamedTuple):
    """A circuit on wires that a tile maps to its qubits.

    Attributes:
        circuit: In ``BASIS``, with measurements.
        shape: The pairs of wires that a tile couples. It is connected.
        qubits: The tile that the circuit was routed for; empty for a line.
    """

    circuit: QuantumCircuit
    shape: nx.Graph
    qubits: tuple[int, ...] = ()

    @property
    def gates(self) -> int:
        return self.circuit.count_ops().get("cz", 0)


@lru_cache(maxsize=64)
def unrouted(setting: Setting) -> QuantumCircuit:
    """Return the circuit for a device that couples every pair of qubits, with measurements."""
    return _optimised(_simplified(setting))


@lru_cache(maxsize=64)
def on_a_line(setting: Setting, tries: int) -> Route:
    """Return the shortest route found for a line of as many qubits as the head has."""
    width = setting.circuit.num_qubits
    line = nx.path_graph(width)
    if width <= parity_router.MAX_QUBITS:
        routed, order = parity_router.with_neighbouring_cnots(setting.circuit)
        measured = with_measurements(routed, [order[qubit] for qubit in setting.measured])
        return Route(_optimised(measured, line), line)
    circuit = with_measurements(setting.circuit, setting.measured)
    if all(line.has_edge(*wires) for _, wires in placed_operations(circuit) if len(wires) == 2):
        return Route(_optimised(circuit, line), line)
    routes = _search(_simplified(setting), [line] * max(1, tries // 4), as_written=True)
    return Route(min((routed for routed, _ in routes), key=QuantumCircuit.num_nonlocal_gates), line)


@lru_cache(maxsize=64)
def on_the_chip(setting: Setting, couplers: Couplers, tries: int) -> list[Route]:
    """Return the best routes found for a connected chip. The first is that of Qiskit's level 3."""
    chip, rng = nx.Graph(sorted(couplers)), np.random.default_rng(0)
    width = setting.circuit.num_qubits
    measured = with_measurements(setting.circuit, setting.measured)
    plain = [_transpiled(measured, chip, seed_transpiler=seed) for seed in range(2 + tries // 16)]
    found = [(min(plain, key=QuantumCircuit.num_nonlocal_gates), chip)]
    circuit = _simplified(setting)
    found += _search(circuit, [_region(chip, width, rng) for _ in range(tries)])
    found += _search(circuit, [chip] * (2 + tries // 4), _TRIALS_ON_A_CHIP)
    return [_cut_out(*each) for each in found]


@lru_cache(maxsize=64)
def _simplified(setting: Setting) -> QuantumCircuit:
    """Return the measured circuit without the gates that cancel before routing."""
    measured = with_measurements(setting.circuit, setting.measured)
    return transpile(measured, basis_gates=[*BASIS, "cx"], optimization_level=3, seed_transpiler=0)


def _region(chip: nx.Graph, size: int, rng: np.random.Generator) -> nx.Graph:
    """Grow a random connected region, by the qubits that have the most couplers into it."""
    inside: list[int] = []
    scores = {int(rng.choice(chip)): 1.0}
    while len(inside) < size:
        inside.append(qubit := max(scores, key=scores.__getitem__))
        del scores[qubit]
        for other in set(chip[qubit]).difference(inside):
            scores[other] = int(scores.get(other, 0)) + 1 + rng.random()
    return nx.Graph(chip.subgraph(inside))


def _search(
    circuit: QuantumCircuit,
    graphs: Sequence[nx.Graph],
    trials: int = _TRIALS,
    as_written: bool = False,
) -> Iterator[tuple[QuantumCircuit, nx.Graph]]:
    """Route once for each graph, and yield the shortest results, on wires in the qubits' order.

    With ``as_written``, every second try starts with qubit q on wire q.
    """
    dag = circuit_to_dag(circuit)
    found: list[tuple[int, int, DAGCircuit]] = []
    for seed, graph in enumerate(graphs):
        if as_written and not seed % 2:
            router = SabreSwap(_coupling(graph), "decay", seed, trials=trials)
        else:
            router = SabreLayout(
                _coupling(graph), seed=seed, swap_trials=trials, layout_trials=trials
            )
        routed = router.run(dag)
        wires = {qubit: wire for wire, qubit in enumerate(routed.qubits)}
        gates = ((g.name, (wires[g.qargs[0]], wires[g.qargs[1]])) for g in routed.two_qubit_ops())
        found = sorted([*found, (gate_count(gates), seed, routed)])[:_FINALISTS]
    for _, seed, routed in found:
        yield _optimised(without_swaps(dag_to_circuit(routed)), graphs[seed]), graphs[seed]


def _cut_out(circuit: QuantumCircuit, graph: nx.Graph) -> Route:
    """Keep the wires that ``circuit`` uses of ``graph``, and the fewest that connect them."""
    qubits, placed = sorted(graph), list(placed_operations(circuit))
    used = nx.Graph([[qubits[wire] for wire in wires] for _, wires in placed if len(wires) == 2])
    used.add_nodes_from(qubits[wires[0]] for _, wires in placed)
    if not nx.is_connected(used):
        weighted = nx.Graph(
            (u, v, {"weight": 0.01 + (not used.has_edge(u, v))}) for u, v in graph.edges
        )
        used.update(nx.approximation.steiner_tree(weighted, list(used)))
    tile = sorted(used)
    places = {qubits.index(qubit): place for place, qubit in enumerate(tile)}
    result = QuantumCircuit(len(tile), circuit.num_clbits)
    for (_, wires), each in zip(placed, circuit.data, strict=True):
        bits = [circuit.find_bit(bit).index for bit in each.clbits]
        result.append(each.operation, [places[wire] for wire in wires], bits, copy=False)
    return Route(result, nx.convert_node_labels_to_integers(used, ordering="sorted"), tuple(tile))


def _coupling(graph: nx.Graph) -> CouplingMap:
    numbered = nx.convert_node_labels_to_integers(graph, ordering="sorted")
    coupling = CouplingMap(sorted(numbered.to_directed().edges))
    return coupling if numbered.edges else CouplingMap.from_line(1)


def _optimised(circuit: QuantumCircuit, graph: nx.Graph | None = None) -> QuantumCircuit:
    # Left free to route, the transpiler would remove swaps, and so undo the routing.
    layout = graph and list(range(len(graph)))
    return _transpiled(circuit, graph, initial_layout=layout, routing_method="none")


def _transpiled(circuit: QuantumCircuit, graph: nx.Graph | None, **options: Any) -> QuantumCircuit:
    options = {"seed_transpiler": 0, "coupling_map": graph and _coupling(graph), **options}
    found = transpile(circuit, basis_gates=BASIS, optimization_level=3, **options)
    result = QuantumCircuit(found.num_qubits, found.num_clbits).compose(found)
    result.global_phase = 0
    return result


def with_measurements(routed: QuantumCircuit, measured: Sequence[int]) -> QuantumCircuit:
    """Return a transpiled circuit that ends by measuring these qubits, wherever they now are."""
    final = routed.layout.final_index_layout() if routed.layout else range(routed.num_qubits)
    result = QuantumCircuit(routed.num_qubits, len(measured)).compose(routed)
    result.global_phase = 0
    result.measure([final[qubit] for qubit in measured], result.clbits)
    return result


def measured_wires(circuit: QuantumCircuit) -> list[int]:
    """Return the wire that each classical bit is read from."""
    pairs = [
        (circuit.find_bit(each.clbits[0]).index, circuit.find_bit(each.qubits[0]).index)
        for each in circuit.get_instructions("measure")
    ]
    return [wire for _, wire in sorted(pairs)]
