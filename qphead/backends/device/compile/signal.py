"""How much a device's errors shrink each measured term, predicted from its calibration.

A term is a Pauli operator. Carried back through the circuit, it passes Clifford gates as another
Pauli, and splits in two at each RZ that it does not commute with. A gate with average error e on
d = 2 or 4 states is taken to depolarise, which multiplies every Pauli that touches its qubits by
1 − e·d/(d − 1). Following random branches gives how often a term touches each gate, averaged over
the angles, among the branches that end in Zs alone and so contribute to the value.
"""

import networkx as nx
import numpy as np
from qiskit import QuantumCircuit

from qphead.backends.device.compile.chip import placed_operations
from qphead.backends.device.compile.router import measured_wires
from qphead.backends.device.compile.tiles import Tile

_BRANCHES = 2**16
_LEAST_BRANCHES_A_TERM = 64


def damping(
    routed: QuantumCircuit, masks: np.ndarray, tiles: list[Tile], chip: nx.Graph
) -> np.ndarray:
    """Return ``(tiles, terms)``: the ratio of each term's raw value to its noiseless one."""
    places, exposure = _exposure(routed, masks)

    def loss(name: str, qubits: list[int]) -> float:
        if name == "cz":
            return 4 / 3 * chip.get_edge_data(*qubits, {"error": 0.0})["error"]
        return 2 * chip.nodes[qubits[0]]["readout" if name == "measure" else "pulse"]

    losses = np.array(
        [[loss(name, [tile[w] for w in wires]) for name, wires in places] for tile in tiles]
    )
    return np.exp(np.log(np.maximum(1 - losses, np.finfo(float).tiny)) @ exposure)


def mean_signal(signal: np.ndarray, masks: np.ndarray) -> float:
    """Average ``(tiles, terms)``, leaving out the identity, which no noise shrinks."""
    return float(signal[:, masks > 0].mean()) if masks.any() else 1.0


def _exposure(
    circuit: QuantumCircuit, masks: np.ndarray
) -> tuple[list[tuple[str, tuple[int, ...]]], np.ndarray]:
    """Return the noisy operations, and ``(operations, terms)``: how often a term touches each."""
    rng = np.random.default_rng(0)
    shape = (len(masks), max(_LEAST_BRANCHES_A_TERM, _BRANCHES // len(masks)))
    x, z = np.zeros((2, circuit.num_qubits, *shape), dtype=bool)
    for bit, wire in enumerate(measured_wires(circuit)):
        z[wire] = (masks >> bit & 1 == 1)[:, None]
    touches: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
    operations = zip(placed_operations(circuit), circuit.data, strict=True)
    for (name, wires), instruction in reversed(list(operations)):
        first, last = wires[0], wires[-1]
        if name == "rz":
            chance = 0.5 if instruction.is_parameterized() else np.sin(instruction.params[0]) ** 2
            z[first] ^= x[first] & (rng.random(shape, dtype=np.float32) < chance)
            continue
        count = touches.setdefault((name, wires), np.zeros(shape, dtype=np.int32))
        count += x[first] | z[first] | x[last] | z[last]
        if name == "sx":
            x[first] ^= z[first]
        elif name == "cz":
            z[first] ^= x[last]
            z[last] ^= x[first]
    # In a wide circuit no branch may be left, and then all count alike.
    shares = ~x.any(axis=0) + 1 / shape[1]
    shares /= shares.sum(axis=1, keepdims=True)
    return list(touches), np.array([(count * shares).sum(axis=1) for count in touches.values()])
