"""Counts of one tile's noisy circuit, from Aer's density matrix or from its trajectories."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Instruction
from qiskit_aer import AerSimulator

from qphead.backends.aer import run_circuits
from qphead.backends.device.compile.router import measured_wires
from qphead.backends.device.compile.tiles import Tile
from qphead.backends.device.noise.channels import Block, DeviceNoise, fused, kraus_operators
from qphead.backends.gate_level.counts import Counts, bit_table, bitmasks
from qphead.circuits.rewrite.qubits import set_bits

# Up to here all of a tile's qubits are held at once, and shots share a state until they differ.
_MAX_WHOLE_QUBITS = 12
MAX_LIVE_QUBITS = 20
# A density matrix of 4ⁿ entries costs as much as 4ⁿ / 256 shots. Up to 8 qubits it always wins.
_ENTRIES_A_SHOT, _LEAST_SHOTS = 256, 256
_BLOCKS_A_CALL = 10_000
# Aer seeds each shot in turn, and starts the next circuit of a call only this many seeds further.
_SEEDS_A_CIRCUIT = 2113


class TileSampler:
    """Runs one circuit, in a device's gates, on any tile and at any angles.

    Raises:
        ValueError: If it is too wide and deep to simulate.
    """

    def __init__(self, circuit: QuantumCircuit) -> None:
        self._blocks, self._width = fused(circuit), circuit.num_qubits
        self._wires = measured_wires(circuit)
        self._rows_a_call = max(1, _BLOCKS_A_CALL // (len(self._blocks) + 1))
        self._order, self._live = self._blocks, self._width
        if self._width > _MAX_WHOLE_QUBITS:
            self._order, self._live = _narrow_order(self._blocks)
        if self._live > MAX_LIVE_QUBITS:
            raise ValueError(
                f"A simulated device holds {MAX_LIVE_QUBITS} qubits at a time, but this circuit of "
                f"{self._width} needs {self._live}. Nothing was run. Use fewer qubits or "
                "entangling layers. A real device has no such limit."
            )

    def counts(
        self,
        noise: DeviceNoise,
        tile: Tile,
        angles: np.ndarray,
        shots: int,
        rng: np.random.Generator,
    ) -> Counts:
        """Return the counts for each row of ``angles``, readout errors included."""
        confusion = noise.confusion[[tile[wire] for wire in self._wires]]
        distinct, rows = np.unique(angles, axis=0, return_inverse=True)
        worth = _ENTRIES_A_SHOT * max(shots * len(angles) // len(distinct), _LEAST_SHOTS)
        if self._width <= _MAX_WHOLE_QUBITS and 4**self._width <= worth:
            found = self.probabilities(noise, tile, distinct)
            for bit, matrix in enumerate(confusion):
                found = matrix.T @ found.reshape(len(distinct), -1, 2, 2**bit)
            found = np.maximum(found.reshape(len(distinct), -1), 0)
            found /= found.sum(axis=1, keepdims=True)
            return Counts.from_histograms(rng.multinomial(shots, found[rows]))
        parts = []
        for row, bits in enumerate(self._trajectories(noise, tile, angles, shots, rng)):
            read = rng.random(bits.shape) < confusion[np.arange(len(confusion)), bits, 1]
            parts.append(Counts.from_bits(read[None]).renumbered(row))
        return Counts.join(parts)

    def probabilities(self, noise: DeviceNoise, tile: Tile, angles: np.ndarray) -> np.ndarray:
        """Return ``(rows, outcomes)``, without readout errors."""
        found = []
        simulator = AerSimulator(method="density_matrix", fusion_enable=False)
        step = self._rows_a_call
        ending = QuantumCircuit(self._width)
        ending.save_probabilities(self._wires)
        for start in range(0, len(angles), step):
            own = angles[start : start + step]
            circuits = [ending.copy_empty_like() for _ in own]
            for block in self._blocks:
                qubits = [ending.qubits[wire] for wire in block.wires]
                channels = noise.superoperators(block, tile, own)
                for circuit, channel in zip(circuits, channels, strict=True):
                    operation = Instruction("superop", len(qubits), 0, [channel])
                    circuit.data.append(CircuitInstruction(operation, qubits))
            for circuit in circuits:
                circuit.data.append(ending.data[0])
            found += [data["probabilities"] for data in run_circuits(simulator, circuits)]
        return np.array(found)

    def _trajectories(
        self,
        noise: DeviceNoise,
        tile: Tile,
        angles: np.ndarray,
        shots: int,
        rng: np.random.Generator,
    ) -> Iterator[np.ndarray]:
        """Yield ``(shots, bits)`` for each row of angles, without readout errors."""
        # Shots that branch each keep a state, which only narrow circuits have the memory for.
        branching = self._width <= _MAX_WHOLE_QUBITS
        simulator = AerSimulator(
            method="statevector",
            fusion_enable=False,
            shot_branching_enable=branching,
            shot_branching_sampling_enable=branching,
        )
        step = self._rows_a_call if shots <= _SEEDS_A_CIRCUIT else 1
        for start in range(0, len(angles), step):
            own = angles[start : start + step]
            channels = [noise.superoperators(block, tile, own) for block in self._order]
            circuits = [self._circuit([each[row] for each in channels]) for row in range(len(own))]
            for data in run_circuits(simulator, circuits, shots, rng):
                # A circuit without gates gives no counts, and leaves every bit 0.
                found = data.get("counts", {"0": shots})
                outcomes = bit_table(bitmasks(int(each, 16) for each in found), len(self._wires))
                yield np.repeat(outcomes, list(found.values()), axis=0)

    def _circuit(self, channels: list[np.ndarray]) -> QuantumCircuit:
        """Return the measured circuit of Kraus operators, given each block's superoperator."""
        circuit, reuse = QuantumCircuit(self._live, len(self._wires)), self._live < self._width
        last = {wire: block for block in self._order for wire in block.wires}
        free, slots = list(range(self._live)), dict[int, int]()
        bits = {wire: bit for bit, wire in enumerate(self._wires)}
        for block, channel in zip(self._order, channels, strict=True):
            slots |= {wire: free.pop() for wire in block.wires if wire not in slots}
            operation = Instruction("kraus", len(block.wires), 0, kraus_operators(channel))
            circuit.append(operation, [slots[wire] for wire in block.wires])
            for wire in block.wires:
                if reuse and last[wire] is block:
                    free.append(slots.pop(wire))
                    if wire in bits:
                        circuit.measure(free[-1], bits[wire])
                    circuit.reset(free[-1])
        for wire in sorted(slots.keys() & bits.keys()):
            circuit.measure(slots[wire], bits[wire])
        return circuit


def _narrow_order(blocks: list[Block]) -> tuple[list[Block], int]:
    """Order the blocks so that few wires are between their first and last, and say how many.

    A wire is measured after its last block, and its place goes to another. The wire that is
    finished next is the one that needs the fewest wires to be started.
    """
    # For each wire, as bitmasks: the blocks that its last one waits for, and their wires.
    waits: dict[int, int] = defaultdict(int)
    needs: dict[int, int] = defaultdict(int)
    for index, block in enumerate(blocks):
        first, last = block.wires[0], block.wires[-1]
        waits[first] = waits[last] = waits[first] | waits[last] | 1 << index
        needs[first] = needs[last] = needs[first] | needs[last] | 1 << first | 1 << last
    order: list[int] = []
    done = started = 0
    while needs:
        wire = min(needs, key=lambda each: (needs[each] & ~started).bit_count())
        order += set_bits(waits[wire] & ~done)
        done, started = done | waits[wire], started | needs.pop(wire)
    ends = {wire: index for index in order for wire in blocks[index].wires}
    live: set[int] = set()
    most = 1
    for index in order:
        live.update(blocks[index].wires)
        most = max(most, len(live))
        live.difference_update(wire for wire in blocks[index].wires if ends[wire] == index)
    return [blocks[index] for index in order], most
