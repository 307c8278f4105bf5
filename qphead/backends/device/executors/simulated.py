"""A device simulated by Aer, one tile at a time. Crosstalk and idle noise are not modelled."""

import time

import numpy as np
from qiskit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors
from qiskit_ibm_runtime import Sampler

from qphead.backends.aer import run_rows
from qphead.backends.device.compile.chip import restricted
from qphead.backends.device.compile.router import measured_wires
from qphead.backends.device.compile.tiles import Tile
from qphead.backends.device.compile.workload import Pub
from qphead.backends.device.executors.base import (
    Executor,
    Outcome,
    Progress,
    Task,
    sampler_options,
    sampler_pubs,
    tile_counts,
)
from qphead.backends.device.jobs.records import Kind, Sampling
from qphead.backends.gate_level.counts import Counts

# Up to here one density matrix is cheaper than a trajectory for each shot.
_MAX_DENSITY_QUBITS = 10


class SimulatedExecutor(Executor):
    """A job runs when it is fetched, so that submitting returns at once, as on a real device."""

    def __init__(self, backend: BackendV2, kind: Kind) -> None:
        self.backend, self.kind = backend, kind
        self._tiles: dict[Tile, _NoisyTile] = {}

    def start(self, task: Task, tag: str, max_seconds: int) -> str:
        return tag

    def find(self, tag: str) -> str:
        return tag

    def poll(self, job_id: str) -> Progress:
        return Progress("finished")

    def fetch(self, job_id: str, task: Task) -> Outcome:
        began, rng = time.perf_counter(), np.random.default_rng(task.seed)
        counts = []
        for pub in task.pubs:
            tiles = range(len(pub.tiles))
            found = [self._run_tile(pub, index, task.sampling, rng) for index in tiles]
            counts.append(Counts.join([found[k].renumbered(k, len(tiles)) for k in tiles]))
        return Outcome(counts, None, time.perf_counter() - began)

    def _run_tile(
        self, pub: Pub, index: int, sampling: Sampling, rng: np.random.Generator
    ) -> Counts:
        circuit, tile, angles = pub.circuits[index], pub.tiles[index], pub.angles[:, [index]]
        if isinstance(self.backend, AerSimulator):
            # It has its own method and noise model, and drops the idle qubits itself.
            return _sample(Pub([circuit], [tile], angles), self.backend, sampling, rng)
        if tile not in self._tiles:
            self._tiles[tile] = _NoisyTile(restricted(self.backend.target, tile))
        noisy = self._tiles[tile]
        if sampling.twirling or sampling.dynamical_decoupling or len(tile) > _MAX_DENSITY_QUBITS:
            alone = Pub([circuit], [tuple(range(len(tile)))], angles)
            return _sample(alone, noisy.simulator, sampling, rng)
        probabilities = noisy.probabilities(circuit, angles[:, 0])
        return Counts.from_histograms(rng.multinomial(sampling.shots, probabilities))


class _NoisyTile:
    """Aer's noise model of a device, cut down to one tile."""

    def __init__(self, target: Target) -> None:
        noise = NoiseModel(basis_gates=list(target.operation_names))
        relaxes = bool(target.qubit_properties)
        errors = basic_device_gate_errors(target=target, thermal_relaxation=relaxes)
        for name, qubits, error in errors:
            noise.add_quantum_error(error, name, qubits)
        self._confusion = [np.eye(2)] * target.num_qubits
        for qubits, error in basic_device_readout_errors(target=target):
            noise.add_readout_error(error, qubits)
            self._confusion[qubits[0]] = error.probabilities
        method = "density_matrix" if target.num_qubits <= _MAX_DENSITY_QUBITS else "automatic"
        self.simulator = AerSimulator(method=method, noise_model=noise, target=target)

    def probabilities(self, circuit: QuantumCircuit, angles: np.ndarray) -> np.ndarray:
        """Return ``(rows, outcomes)``, readout errors included, for any number of shots to use."""
        wires, gates = measured_wires(circuit), circuit.remove_final_measurements(inplace=False)
        gates.save_probabilities(wires)
        found = np.array(
            [each["probabilities"] for each in run_rows(self.simulator, gates, angles)]
        )
        for bit, wire in enumerate(wires):
            found = self._confusion[wire].T @ found.reshape(len(angles), -1, 2, 2**bit)
        found = np.maximum(found.reshape(len(angles), -1), 0)
        return found / found.sum(axis=1, keepdims=True)


def _sample(
    pub: Pub, simulator: AerSimulator, sampling: Sampling, rng: np.random.Generator
) -> Counts:
    """Run through the Runtime's Sampler in local mode, which twirls and decouples."""
    options = sampler_options(sampling) | {"simulator": {"seed_simulator": rng.integers(2**31)}}
    job = Sampler(simulator, options).run(sampler_pubs([pub], max(pub.tiles[0]) + 1))
    return tile_counts(job.result(), [pub])[0]
