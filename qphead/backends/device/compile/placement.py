"""Compile a head for a device, once: route it, tile the chip, and translate for each tile."""

import math
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.transpiler import Target

from qphead.backends.device.compile.chip import chip_graph, restricted
from qphead.backends.device.compile.ranking import rankings, unrouted_gates
from qphead.backends.device.compile.router import measured_wires, unrouted
from qphead.backends.device.compile.signal import damping
from qphead.backends.device.compile.tiles import GOOD, Tile, choose_tiles, usable_parts
from qphead.backends.gate_level import Setting, gate_level_head
from qphead.circuits import HeadCircuit


@dataclass(frozen=True)
class Placement:
    """One of a head's circuits, and the places on a chip where it runs.

    Attributes:
        setting: The circuit before routing.
        routed: The circuit in RZ, SX, X and CZ, on wires that each tile maps to its qubits.
        tiles: The qubit of each wire, for each tile, best first.
        signal: Shape ``(tiles, terms)``: the expected ratio of noisy to noiseless value.
        native: Whether ``routed`` is instead in the gates of its only tile, and runs unchanged.
    """

    setting: Setting
    routed: QuantumCircuit
    tiles: list[Tile]
    signal: np.ndarray
    native: bool = False

    def with_signal(self, least: float) -> "Placement":
        """Leave out the tiles where a term's signal is below ``least``, but never the best tile."""
        weakest = self.signal.min(axis=1)
        kept = np.flatnonzero(weakest >= min(least, weakest.max()))
        return replace(self, tiles=[self.tiles[k] for k in kept], signal=self.signal[kept])

    def schedule(self, rows: int) -> tuple[int, list[Tile]]:
        """Return the fewest rounds that run ``rows`` circuits, and the best tiles that do so.

        A round runs one circuit on each tile. Row k runs on tile k // rounds. Neighbouring rows
        thus share a tile, whose bias then cancels in a parameter-shift difference.
        """
        rounds = math.ceil(rows / len(self.tiles))
        return rounds, self.tiles[: math.ceil(rows / rounds)]

    def readout_circuit(self) -> QuantumCircuit:
        """Return a circuit that reads every bit as 1 at angle 0, and as 0 at angle π."""
        circuit, wires = self.routed.copy_empty_like(), measured_wires(self.routed)
        circuit.sx(wires)
        circuit.rz(ParameterVector("a", 1)[0], wires)
        circuit.sx(wires)
        circuit.measure(wires, circuit.clbits)
        return circuit


def check_width(head: HeadCircuit, available: int, name: str) -> None:
    """Raise unless a head fits in ``available`` qubits of the device ``name``."""
    if head.num_qubits > available:
        raise ValueError(
            f"A head needs {head.num_qubits} connected qubits, but {name} has {available} that "
            f"work. Use more, narrower heads (num_qubits={available} at most), or a larger device."
        )


def place(
    head: HeadCircuit, target: Target, name: str, gap: int, max_readout_error: float = GOOD
) -> list[Placement]:
    """Return a placement for each setting, with ``gap`` idle qubits between tiles."""
    check_width(head, target.num_qubits, name)
    chip, gate_head = chip_graph(target), gate_level_head(head)
    parts = list(usable_parts(chip, max_readout_error))
    region = parts[-1].subgraph(max(nx.connected_components(parts[-1]), key=len, default=()))
    if chip.edges:
        check_width(head, len(region), name)

    def tiled(index: int) -> tuple[Setting, QuantumCircuit, list[Tile]]:
        if not chip.edges:
            setting = min(gate_head.variants[index], key=unrouted_gates)
            return setting, unrouted(setting), [tuple(range(head.num_qubits))]
        # The last ranking holds the route of Qiskit's own, whose tile is known to work.
        return next(
            (setting, route.circuit, tiles)
            for ranking in rankings(gate_head, index, frozenset(region.edges))
            for part in parts
            for setting, route in ranking
            if (tiles := choose_tiles(route, part, chip, gap))
        )

    return [
        Placement(setting, routed, tiles, damping(routed, setting.masks, tiles, chip))
        for setting, routed, tiles in map(tiled, range(len(gate_head.settings)))
    ]


def translate(circuit: QuantumCircuit, tiles: list[Tile], target: Target) -> list[QuantumCircuit]:
    """Return ``circuit`` in each tile's own gates. Tiles with the same gates share the work."""
    done: dict[frozenset, QuantumCircuit] = {}
    circuits = []
    for tile in tiles:
        own = restricted(target, tile)
        gates = frozenset((name, wires) for name in own for wires in own[name])
        if gates not in done:
            native = transpile(
                circuit,
                target=own,
                initial_layout=list(range(len(tile))),
                routing_method="none",
                optimization_level=1,
            )
            done[gates] = circuit.copy_empty_like().compose(native)
            done[gates].global_phase = 0
        circuits.append(done[gates])
    return circuits
