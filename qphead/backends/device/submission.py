"""Submit a layer's circuits now, and collect them from any process, any time later."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from qphead.backends.device.backend import DeviceBackend, next_seed
from qphead.backends.device.dispatch import Dispatcher
from qphead.backends.device.executors.lookup import Device
from qphead.backends.device.jobs.budget import Confirm, Ledger, Permission
from qphead.backends.device.jobs.folder import JobFolder, packed
from qphead.backends.device.jobs.records import Request
from qphead.backends.device.tracker import JobStatus, Tracker
from qphead.backends.gate_level import gate_level_head
from qphead.backends.protocols import LayerLike, layer_rows


@dataclass(frozen=True)
class JobResult:
    """The outputs of a layer on a device. Each tensor is float32, with the shape of ``layer(x)``.

    Attributes:
        values: The corrected outputs, which are what ``layer(x)`` returns.
        errors: Their standard errors from the shots and the calibration.
        raw: The outputs without readout correction or rescaling.
        raw_errors: Their standard errors.
        signal: The lowest ratio of noisy to noiseless value of any term, as rescaling measured it.
        preparation_fidelity: The lowest fidelity, without noise, of a state that a fitted ladder
            prepared. It is 1 if the circuits are exact.
        qpu_seconds: What the service charged for these counts, if it says so for every job.
        latency_seconds: From submission to result for the slowest job, or the time simulated in.
    """

    values: Tensor
    errors: Tensor
    raw: Tensor
    raw_errors: Tensor
    signal: float | None
    preparation_fidelity: float
    backend: str
    simulated: bool
    num_qubits: int
    shots: int
    executions: int
    job_ids: tuple[str, ...]
    estimated_qpu_seconds: float
    qpu_seconds: float | None
    latency_seconds: float | None


def dispatcher_of(layer: LayerLike) -> Dispatcher:
    if not isinstance(layer.backend, DeviceBackend):
        raise ValueError(
            f"This needs a layer on a device, but its backend is {type(layer.backend).__name__}. "
            'Use layer.with_backend("fake_fez"), or the name of a real device.'
        )
    return Dispatcher(layer.definition, layer.backend)


def submit(
    layer: LayerLike,
    x: Tensor | None = None,
    *,
    out: str | Path,
    resubmit: bool = False,
    confirm: Confirm | None = None,
    notes: Mapping[str, bytes] | None = None,
) -> Path:
    """Send the circuits of ``layer(x)`` to the layer's device, and return ``out`` at once.

    Calling it again with the same arguments sends only what never reached the device. On a
    simulated device, each submission takes fresh samples from the layer's seeded stream.

    Args:
        layer: A ``QuantumLayer`` on a device.
        x: Shape ``(..., in_features)``.
        out: The job folder.
        resubmit: Whether to send the jobs that failed again.
        confirm: For a real device without a budget: it is given the estimated QPU seconds, and
            returns whether to spend them.
        notes: Files, by name, to put in a new folder before anything is sent.

    Raises:
        BudgetError: If the device is real, and neither a budget nor ``confirm`` allows the work.
    """
    features, weights, leading = layer_rows(layer, x)
    dispatcher, folder = dispatcher_of(layer), JobFolder(out)
    angles = gate_level_head(layer.definition).angles(features, weights)
    request = dispatcher.request((*leading, *layer.output_shape))
    inputs = {"features": features.numpy(), "weights": weights[: layer.num_heads].numpy()}
    files = {**(notes or {}), "job-inputs.safetensors": packed(inputs)}
    # A repeat draws too, so that a script that is run again keeps its place in the stream.
    seed, permission = next_seed(layer._runner), dispatcher.permission(confirm)
    if dispatcher.begin(folder, request, angles, seed, permission, files) is None:
        _check_same(folder, request, inputs)
        dispatcher.resume(folder, permission, resubmit)
    return folder.path


def _check_same(folder: JobFolder, request: Request, inputs: dict[str, np.ndarray]) -> None:
    known = folder.manifest().request
    changed = [name for name, value in request if value != getattr(known, name)]
    if not changed:
        stored = folder.read_arrays("job-inputs")
        changed = [name for name, array in inputs.items() if not _close(stored[name], array)]
    if changed:
        raise ValueError(
            f"{folder.path} holds other work (different {', '.join(changed)}), which is kept. "
            "Collect it from there, and give this submission a new folder."
        )


def _close(known: np.ndarray, given: np.ndarray) -> bool:
    # Features computed again, with other threads, may differ in their last digits.
    tolerance = 1e-5 * np.abs(known).max(axis=1, keepdims=True, initial=0)
    return known.shape == given.shape and bool((np.abs(known - given) <= tolerance).all())


def status(folder: str | Path, *, device: Device | None = None) -> list[JobStatus]:
    """Return the state of each job in a folder. Nothing is sent, fetched or written."""
    return Tracker(JobFolder(folder), Permission(Ledger(), None), device).status()


def collect(
    folder: str | Path,
    *,
    timeout: float | None = None,
    resubmit: bool = False,
    max_qpu_seconds: float | None = None,
    confirm: Confirm | None = None,
    device: Device | None = None,
) -> JobResult:
    """Wait for a folder's jobs, save their counts, and decode them.

    Once the counts are saved, collecting needs neither an account nor a connection.

    Args:
        folder: What was passed to ``submit`` as ``out``.
        timeout: The most seconds to wait; by default there is no limit.
        resubmit: Whether to send the jobs that failed, or were never sent, first.
        max_qpu_seconds: The budget for doing so on a real device.
        confirm: As in ``submit``.
        device: The device as an object, if Qiskit's default account does not reach it.

    Raises:
        TimeoutError: If jobs are still waiting or running after ``timeout``.
        JobError: If some jobs failed or were never sent.
    """
    files = JobFolder(folder)
    tracker = Tracker(files, Permission(Ledger(), max_qpu_seconds, confirm), device)
    if resubmit:
        tracker.send(resubmit=True)
    estimates = tracker.gather(timeout)
    manifest = files.manifest()
    attempts = [job.attempts[-1] for job in manifest.jobs]
    charges = [each.qpu_seconds for each in attempts if each.qpu_seconds is not None]
    latencies = [each.latency_seconds for each in attempts if each.latency_seconds is not None]
    values, errors, raw, raw_errors = (
        torch.from_numpy(each).float().reshape(manifest.request.shape) for each in estimates[:4]
    )
    # IBM's jobs wait side by side; all others run one after another.
    latency = max(latencies, default=0) if manifest.address.kind == "ibm" else math.fsum(latencies)
    return JobResult(
        values,
        errors,
        raw,
        raw_errors,
        estimates.signal,
        preparation_fidelity=manifest.preparation_fidelity,
        backend=manifest.address.name,
        simulated=not manifest.address.paid,
        num_qubits=manifest.address.num_qubits,
        shots=manifest.request.sampling.shots,
        executions=sum(job.executions for job in manifest.jobs),
        job_ids=tuple(each.job_id or each.tag for each in attempts),
        estimated_qpu_seconds=sum(job.estimated_seconds for job in manifest.jobs),
        qpu_seconds=sum(charges) if len(charges) == len(attempts) else None,
        latency_seconds=latency if latencies else None,
    )
