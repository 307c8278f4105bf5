"""The backend for real and simulated devices."""

import hashlib
import itertools
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import numpy as np

from qphead.backends.base import Runner
from qphead.backends.device.compile.placement import check_width
from qphead.backends.device.compile.workload import LEAST_SIGNAL, weak_signal
from qphead.backends.device.dispatch import Dispatcher
from qphead.backends.device.executors.lookup import is_simulated
from qphead.backends.device.jobs.folder import JobFolder
from qphead.backends.device.jobs.records import Request
from qphead.backends.device.options import DeviceOptions
from qphead.backends.qml.connector import CircuitRunner
from qphead.circuits import HeadCircuit


class DeviceBackend(DeviceOptions):
    """A device, on which many heads run side by side. Creating one contacts nobody.

    Attributes:
        device: The name of a simulated device (``"fake_fez"``) or of an IBM one, or a
            ``BackendV2``.
        max_qpu_seconds: The budget for all that runs on this backend and on its copies, backward
            passes and calibration included. A real device runs nothing without one.
        gap: Idle qubits between tiles, against crosstalk. A tile is the qubits of one head.
        max_readout_error: Raise it to use qubits with poorer readout, and so more tiles.
        readout_correction: Whether to measure each qubit's readout errors and undo them.
        rescaling: Whether to learn from reference circuits how much noise shrinks each term.
        twirling: Whether the Runtime twirls gates and measurements.
        dynamical_decoupling: Whether the Runtime fills idle time with pulses.
        jobs_dir: Where calls of a layer keep their job folders, on a real device.
        ledger: The QPU seconds charged to the budget so far.
    """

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
        # An interrupted call leaves no "job-returned" file, so repeating it resumes its jobs.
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
        # No error bars warn the caller of a weak signal. The half allows for the fit's own error.
        if found.signal is not None and found.signal < LEAST_SIGNAL / 2:
            raise ValueError(weak_signal("left", found.signal))
        return found.values


def next_seed(runner: Runner) -> int:
    """Draw a seed from the layer's random stream, which its calls and `submit` share."""
    return int(cast(CircuitRunner, runner).rng.integers(2**53))
