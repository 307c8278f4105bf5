"""The backend for real and simulated devices."""

import hashlib
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, cast

import numpy as np
from qiskit_ibm_runtime import IBMBackend

from qphead.arguments import whole_number
from qphead.backends.base import Runner
from qphead.backends.device.compile.placement import check_width
from qphead.backends.device.dispatch import Dispatcher
from qphead.backends.device.executors.lookup import Device, check_device, is_simulated
from qphead.backends.device.jobs.budget import Ledger, check_budget
from qphead.backends.device.jobs.folder import JobFolder
from qphead.backends.device.jobs.limits import MAX_EXECUTIONS
from qphead.backends.device.jobs.records import Request
from qphead.backends.device.jobs.workload import LEAST_SIGNAL, weak_signal
from qphead.backends.device.noise.noise_models import check_noise_model
from qphead.backends.qml.connector import CircuitBackend, CircuitRunner
from qphead.circuits import HeadCircuit

DEFAULT_SHOTS = 1024


def _default_jobs_dir() -> Path:
    return Path(os.environ.get("QPHEAD_JOBS", "~/.qphead/jobs"))


@dataclass(frozen=True, kw_only=True)
class DeviceBackend(CircuitBackend):
    """A device, on which many heads run side by side. Creating one contacts nobody.

    Attributes:
        device: The name of a simulated device (``"fake_fez"``) or of an IBM one, or a
            ``BackendV2``.
        max_qpu_seconds: The budget for all that runs on this backend and on its copies, backward
            passes and calibration included. A real device runs nothing without one.
        gap: Idle qubits between tiles, against crosstalk.
        readout_correction: Whether to measure each qubit's readout errors and undo them.
        rescaling: Whether to learn from reference circuits how much noise shrinks each term.
        twirling: Whether the Runtime twirls gates and measurements.
        dynamical_decoupling: Whether the Runtime fills idle time with pulses.
        jobs_dir: Where calls of a layer keep their job folders, on a real device.
        ledger: The charges so far.
    """

    device: Device = field(kw_only=False)
    shots: int = DEFAULT_SHOTS
    max_qpu_seconds: float | None = None
    gap: int = 0
    readout_correction: bool = True
    rescaling: bool = True
    twirling: bool = False
    dynamical_decoupling: bool = False
    jobs_dir: str | Path = field(default_factory=_default_jobs_dir)
    ledger: Ledger = field(default_factory=Ledger, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("On a device, shots", self.shots, most=MAX_EXECUTIONS)
        whole_number("gap", self.gap, least=0)
        check_device(self.device)
        check_noise_model(self.device)
        check_budget(self.max_qpu_seconds)
        through_runtime = isinstance(self.device, str | IBMBackend) or is_simulated(self.device)
        if (self.twirling or self.dynamical_decoupling) and not through_runtime:
            raise ValueError(
                "Twirling and dynamical decoupling are done by the IBM Runtime, which does not "
                f"run {self.device}. Turn them off."
            )

    @property
    def spent_qpu_seconds(self) -> float:
        """The estimates so far, each raised to the job's cost or, if unknown, its limit."""
        return self.ledger.spent

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        # A real device's object holds the token, which must not end up in a checkpoint.
        if isinstance(self.device, str) or is_simulated(self.device):
            return vars(self)
        return vars(self) | {"device": self.device.name}

    def runner(self, head: HeadCircuit, num_heads: int, seed: int | None) -> Runner:
        return _DeviceRunner(head, num_heads, seed, self)


class _DeviceRunner(CircuitRunner):
    def __init__(
        self, head: HeadCircuit, num_heads: int, seed: int | None, backend: DeviceBackend
    ) -> None:
        super().__init__(head, num_heads, seed, backend)
        self._backend, self._dispatcher = backend, Dispatcher(head, backend)
        if is_simulated(backend.device):
            executor = self._dispatcher.executor
            check_width(head, executor.backend.num_qubits, executor.address.name)

    def evaluate(self, angles: np.ndarray) -> np.ndarray:
        request = self._dispatcher.request((len(angles), len(self.head.observables)))
        if is_simulated(self._backend.device):
            with TemporaryDirectory() as path:
                return self._run(JobFolder(path), request, angles)
        # A call that was cut off left its folder unmarked, and the same call picks it up.
        name = hashlib.sha256(request.model_dump_json().encode() + angles.tobytes()).hexdigest()
        home = Path(self._backend.jobs_dir).expanduser()
        paths = (home / f"{name[:16]}-{repeat}" for repeat in itertools.count())
        folder = JobFolder(next(path for path in paths if not (path / "job-returned").exists()))
        try:
            values = self._run(folder, request, angles)
        except BaseException as error:
            if folder.exists():
                error.add_note(
                    f"The jobs are on record in {folder.path}. The same call picks them up, unless "
                    "that folder is deleted."
                )
            raise
        (folder.path / "job-returned").touch()
        return values

    def _run(self, folder: JobFolder, request: Request, angles: np.ndarray) -> np.ndarray:
        dispatcher, permission = self._dispatcher, self._dispatcher.permission()
        tracker = dispatcher.begin(folder, request, angles, next_seed(self), permission, {})
        found = (tracker or dispatcher.resume(folder, permission, resubmit=True)).gather()
        # The call returns no error bars that would show it. Half leaves room for the fit's error.
        if found.signal is not None and found.signal < LEAST_SIGNAL / 2:
            raise ValueError(weak_signal("left", found.signal))
        return found.values


def next_seed(runner: Runner) -> int:
    """Draw from the stream that the calls and submissions of a layer on a device share."""
    return int(cast(CircuitRunner, runner).rng.integers(2**53))
