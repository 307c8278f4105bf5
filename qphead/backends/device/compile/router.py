"""Routing: fit a circuit to a device's couplers, with as few two-qubit gates as possible."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import networkx as nx
from qiskit import QuantumCircuit, transpile
from qiskit.transpiler import CouplingMap

from qphead.backends.device.compile import parity_router
from qphead.backends.gate_level import Setting, gate_level_head
from qphead.circuits import HeadCircuit
from qphead.circuits.rewrite.qubits import drop_idle_qubits

BASIS = ["rz", "sx", "x", "cz"]
# Qiskit's routing is a random search. Short circuits get many tries, and long ones two.
_MOST_TRIES = 8
_GATES_FOR_ALL_TRIES = 8_000


@lru_cache(maxsize=64)
def on_a_line(head: HeadCircuit, index: int) -> QuantumCircuit:
    """Route measurement setting ``index`` for a line of qubits, in ``BASIS``, with measurements."""
    setting = gate_level_head(head).settings[index]
    circuit, line = setting.circuit, list(range(head.num_qubits))
    coupling = CouplingMap.from_line(len(line))
    if len(line) <= parity_router.MAX_QUBITS:
        routed, order = parity_router.with_neighbouring_cnots(circuit)
        measured = [order[qubit] for qubit in setting.measured]
        # Left free to route, the transpiler would remove swaps, and so undo this routing.
        return _compile(routed, measured, coupling, initial_layout=line, routing_method="none")
    tries = min(_MOST_TRIES, max(2, _GATES_FOR_ALL_TRIES // (len(circuit) + 1)))
    # The preparation and the ansätze are written for the qubits' own order, so half keep it.
    found = [
        _compile(
            circuit, setting.measured, coupling, seed, initial_layout=None if seed % 2 else line
        )
        for seed in range(tries)
    ]
    return min(found, key=lambda each: (each.num_nonlocal_gates(), each.size()))


def on_a_graph(setting: Setting, graph: nx.Graph | None) -> tuple[QuantumCircuit, list[int]]:
    """Return the circuit in ``BASIS``, on as many wires as it uses, and the qubit of each wire.

    ``graph`` is connected; ``None`` stands for a device that couples every pair of qubits.
    """
    if graph is None:
        return _compile(setting.circuit, setting.measured), list(range(setting.circuit.num_qubits))
    qubits = sorted(graph)
    edges = nx.convert_node_labels_to_integers(graph, ordering="sorted").to_directed().edges
    routed = _compile(setting.circuit, setting.measured, CouplingMap(list(edges)))
    routed, used = drop_idle_qubits(routed)
    return routed, [qubits[wire] for wire in used]


def _compile(
    circuit: QuantumCircuit,
    measured: Sequence[int],
    coupling: CouplingMap | None = None,
    seed: int = 0,
    **options: Any,
) -> QuantumCircuit:
    routed = transpile(
        circuit,
        basis_gates=BASIS,
        coupling_map=coupling,
        optimization_level=2,
        seed_transpiler=seed,
        **options,
    )
    return with_measurements(routed, measured)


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
