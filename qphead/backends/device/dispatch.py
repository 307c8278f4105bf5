"""Turn gate angles into jobs and submit them, the same way for real and simulated devices."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from qphead.backends.device.compile.chip import placed_operations
from qphead.backends.device.compile.placement import Placement, place
from qphead.backends.device.compile.verification import check_compiled
from qphead.backends.device.compile.workload import (
    LEAST_SIGNAL,
    Experiment,
    build_experiment,
    rescaling_obstacle,
)
from qphead.backends.device.executors.base import Executor
from qphead.backends.device.executors.lookup import connect, device_name, is_simulated
from qphead.backends.device.jobs.budget import Confirm, Permission
from qphead.backends.device.jobs.folder import JobFolder
from qphead.backends.device.jobs.limits import split
from qphead.backends.device.jobs.records import Job, Manifest, Request, Sampling
from qphead.backends.device.noise.noise_models import check_covered, place_as_written
from qphead.backends.device.noise.references import with_references
from qphead.backends.device.options import DeviceOptions
from qphead.backends.device.tracker import Tracker
from qphead.backends.gate_level import gate_level_head
from qphead.backends.gate_level.counts import to_words
from qphead.circuits import HeadCircuit

# The probabilities of m qubits are corrected as their 2ᵐ parities, each with a scale of its own.
MAX_PROBABILITY_QUBITS = 10


class Dispatcher:
    """Submits one head's circuits to one device. It connects and compiles once, when needed."""

    def __init__(self, head: HeadCircuit, backend: DeviceOptions) -> None:
        head.observables.check_measured(MAX_PROBABILITY_QUBITS, "A device, or its noisy_* model,")
        self.head, self.backend = head, backend
        self.sampling = Sampling(
            shots=backend.shots,
            twirling=backend.twirling,
            dynamical_decoupling=backend.dynamical_decoupling,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # A connection holds the token, so no copy or pickle takes it along.
        return Dispatcher, (self.head, self.backend)

    @cached_property
    def executor(self) -> Executor:
        return connect(self.backend.device)

    @cached_property
    def placements(self) -> list[Placement]:
        device, name = self.executor.backend, self.executor.address.name
        found = place_as_written(self.head, device)
        found = found or place(
            self.head, device.target, name, self.backend.gap, self.backend.max_readout_error
        )
        return [each.with_signal(LEAST_SIGNAL * self.backend.rescaling) for each in found]

    @cached_property
    def fits_states(self) -> bool:
        """Whether a ladder prepares the amplitudes, with angles that are fitted to each state."""
        return any(gate_level_head(self.head).has_ladder(each.setting) for each in self.placements)

    @property
    def refusal(self) -> str | None:
        """Why rescaling is impossible for this head; ``None`` if it is possible or turned off."""
        obstacles = map(rescaling_obstacle, self.placements if self.backend.rescaling else ())
        return next(filter(None, obstacles), None)

    def request(self, shape: tuple[int, ...]) -> Request:
        """Describe a submission whose result has this shape."""
        digest = hashlib.sha256()
        for setting in gate_level_head(self.head).settings:
            angles = [str(each.params) for each in setting.circuit]
            gates = (list(placed_operations(setting.circuit)), angles, setting.measured)
            digest.update(repr(gates).encode())
            digest.update(to_words(setting.masks).tobytes() + setting.coefficients.tobytes())
        return Request(
            device=device_name(self.backend.device),
            sampling=self.sampling,
            readout_correction=self.backend.readout_correction,
            rescaling=self.backend.rescaling,
            gap=self.backend.gap,
            max_readout_error=self.backend.max_readout_error,
            circuits=digest.hexdigest(),
            shape=shape,
        )

    def workload(self, angles: np.ndarray) -> tuple[list[Experiment], list[Job]]:
        """Return the circuits for ``(rows, angles)``, with their calibration, and their jobs."""
        return self.at_shots(self.experiments(angles), self.sampling.shots)

    def experiments(self, angles: np.ndarray) -> list[Experiment]:
        """Return what `at_shots` takes: the part of a workload that the shots do not change.

        Zeros stand in for a ladder's angles that are not given, so that planning needs no fits.
        """
        gate_head = gate_level_head(self.head)
        if self.fits_states and angles.shape[1] == gate_head.num_angles:
            angles = np.pad(angles, ((0, 0), (0, gate_head.num_ladder_angles)))
        target = self.executor.backend.target
        mitigation = self.backend.readout_correction, self.backend.rescaling
        return [build_experiment(each, target, angles, *mitigation) for each in self.placements]

    def at_shots(self, given: list[Experiment], shots: int) -> tuple[list[Experiment], list[Job]]:
        """Return the experiments with the calibration that ``shots`` need, and their jobs."""
        experiments = [each.calibrated_at(shots) for each in given]
        pubs = [pub for experiment in experiments for pub in experiment.pubs]
        sampling, executor = self.sampling.model_copy(update={"shots": shots}), self.executor
        return experiments, split(
            pubs, sampling, executor.backend.target, executor.repetition_delay
        )

    def permission(self, confirm: Confirm | None = None) -> Permission:
        return Permission(self.backend.ledger, self.backend.max_qpu_seconds, confirm)

    def begin(
        self,
        folder: JobFolder,
        request: Request,
        angles: np.ndarray,
        seed: int,
        permission: Permission,
        notes: Mapping[str, bytes],
    ) -> Tracker | None:
        """Submit new jobs and record them in ``folder``. Return ``None`` if it already has some."""
        if folder.exists():
            return None
        if not is_simulated(self.backend.device):
            permission.require(request.device)
        if self.refusal:
            raise ValueError(f"{self.refusal} Nothing was sent.")
        experiments, jobs = self.workload(angles)
        if self.executor.address.paid:
            check_compiled(self.head, experiments)
        else:
            check_covered(self.executor.backend, [each.data for each in experiments])
        self.executor.check_runnable(each.data for each in experiments)
        fidelity = 1.0
        if self.fits_states:
            # Fits can take minutes, so any question or refusal comes before them.
            if self.executor.address.paid:
                permission = permission.ahead(request.device, [j.estimated_seconds for j in jobs])
            angles, fidelity = gate_level_head(self.head).with_ladder(angles)
            experiments, jobs = self.workload(angles)
        experiments = [
            with_references(each, placement.setting, gate_level_head(self.head).num_angles)
            for each, placement in zip(experiments, self.placements, strict=True)
        ]
        manifest = Manifest(address=self.executor.address, request=request, seed=seed, jobs=jobs)
        manifest.preparation_fidelity = fidelity
        with folder.locked():
            if folder.exists():
                return None
            folder.check_unused()
            tracker = Tracker(folder, permission, self.executor)
            tracker.create(manifest, experiments, notes)
        return tracker

    def resume(self, folder: JobFolder, permission: Permission, resubmit: bool) -> Tracker:
        """Send what an earlier submission to ``folder`` left unsent."""
        tracker = Tracker(folder, permission, self.backend.device)
        tracker.send(resubmit)
        return tracker
