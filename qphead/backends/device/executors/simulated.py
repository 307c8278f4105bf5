"""A device simulated by Aer, one tile at a time. Crosstalk and idle noise are not modelled."""

import time
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors
from qiskit_ibm_runtime import Sampler

from qphead.backends.aer import sampling_method
from qphead.backends.device.compile.chip import restricted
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
from qphead.backends.device.noise.channels import DeviceNoise
from qphead.backends.device.noise.tile_sampler import TileSampler
from qphead.backends.gate_level.counts import Counts

# Up to here one density matrix is cheaper than a trajectory for each shot.
_MAX_DENSITY_QUBITS = 10


class SimulatedExecutor(Executor):
    """A job runs when it is fetched, so that submitting returns at once, as on a real device."""

    def __init__(self, backend: BackendV2, kind: Kind) -> None:
        self.backend, self.kind = backend, kind

    @cached_property
    def _noise(self) -> DeviceNoise:
        return DeviceNoise(self.backend.target)

    def check_runnable(self, pubs: Iterable[Pub]) -> None:
        for pub in () if isinstance(self.backend, AerSimulator) else pubs:
            TileSampler(pub.circuits[0])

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
            found = self._run_tiles(pub, task.sampling, rng)
            counts.append(
                Counts.join([each.renumbered(k, len(pub.tiles)) for k, each in enumerate(found)])
            )
        return Outcome(counts, None, time.perf_counter() - began)

    def _run_tiles(
        self, pub: Pub, sampling: Sampling, rng: np.random.Generator
    ) -> Iterator[Counts]:
        samplers: dict[int, TileSampler] = {}
        for index, (circuit, tile) in enumerate(zip(pub.circuits, pub.tiles, strict=True)):
            angles = pub.angles[:, [index]]
            if isinstance(self.backend, AerSimulator):
                # It has its own method and noise model, and drops the idle qubits itself.
                yield _sample(Pub([circuit], [tile], angles), self.backend, sampling, rng)
            elif sampling.twirling or sampling.dynamical_decoupling:
                simulator = _simulator(restricted(self.backend.target, tile), circuit)
                alone = Pub([circuit], [tuple(range(len(tile)))], angles)
                yield _sample(alone, simulator, sampling, rng)
            else:
                if id(circuit) not in samplers:
                    samplers[id(circuit)] = TileSampler(circuit)
                sampler = samplers[id(circuit)]
                yield sampler.counts(self._noise, tile, angles[:, 0], sampling.shots, rng)


def _simulator(target: Target, circuit: QuantumCircuit) -> AerSimulator:
    """Return Aer with the noise model of a tile."""
    noise = NoiseModel(basis_gates=list(target.operation_names))
    relaxes = bool(target.qubit_properties)
    for name, qubits, error in basic_device_gate_errors(target=target, thermal_relaxation=relaxes):
        noise.add_quantum_error(error, name, qubits)
    for qubits, error in basic_device_readout_errors(target=target):
        noise.add_readout_error(error, qubits)
    narrow = target.num_qubits <= _MAX_DENSITY_QUBITS
    method = "density_matrix" if narrow else sampling_method(circuit)
    return AerSimulator(method=method, noise_model=noise, target=target)


def _sample(
    pub: Pub, simulator: AerSimulator, sampling: Sampling, rng: np.random.Generator
) -> Counts:
    """Run through the Runtime's Sampler in local mode, which twirls and decouples."""
    options = sampler_options(sampling) | {"simulator": {"seed_simulator": rng.integers(2**31)}}
    try:
        job = Sampler(simulator, options).run(sampler_pubs([pub], max(pub.tiles[0]) + 1))
        return tile_counts(job.result(), [pub])[0]
    except QiskitError as error:
        raise ValueError(
            f"Aer could not run a circuit of {len(pub.tiles[0])} qubits: {error.message} For a "
            'wide, shallow one, use a name such as "fake_fez" without twirling or decoupling.'
        ) from error
