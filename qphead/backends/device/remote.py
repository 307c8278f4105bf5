"""Real devices: IBM's, through the Runtime's Sampler, and those of other providers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import qiskit_ibm_runtime as runtime
from ibm_cloud_sdk_core import ApiException
from qiskit.primitives import BackendSamplerV2, PrimitiveResult
from qiskit.providers import BackendV2
from qiskit.providers.exceptions import QiskitBackendNotFoundError
from qiskit_ibm_runtime.accounts import AccountNotFoundError, InvalidAccountError

from qphead.backends.device.executor import (
    Executor,
    Outcome,
    Progress,
    Task,
    sampler_options,
    sampler_pubs,
    tile_counts,
)
from qphead.backends.device.limits import MAX_JOB_SECONDS

_HOW_TO_SIGN_IN = (
    "Save an account with QiskitRuntimeService.save_account(token=..., instance=...), or set "
    "QISKIT_IBM_TOKEN and QISKIT_IBM_INSTANCE. To try without one, use 'fake_fez'."
)


@contextmanager
def _reaching_ibm() -> Iterator[None]:
    """Turn the client's errors into ones that say what to do. Some of its own quote the token."""
    try:
        yield
    except AccountNotFoundError:
        raise PermissionError(f"No IBM Quantum credentials were found. {_HOW_TO_SIGN_IN}") from None
    except (InvalidAccountError, runtime.IBMNotAuthorizedError):
        raise PermissionError(
            f"IBM Quantum did not accept the credentials, or could not be reached to check them. "
            f"{_HOW_TO_SIGN_IN}"
        ) from None
    except (runtime.IBMError, ApiException, OSError) as error:
        raise ConnectionError(
            f"The request to IBM Quantum failed: {error} Whatever was submitted is on record, so "
            "it is safe to try again."
        ) from error


class IBMExecutor(Executor):
    """Runs in job mode, which every plan allows."""

    def __init__(self, backend: BackendV2, service: runtime.QiskitRuntimeService) -> None:
        self._service = service
        with _reaching_ibm():
            super().__init__(backend, "ibm", getattr(backend, "_instance", None))

    @classmethod
    def named(cls, name: str, instance: str | None) -> "IBMExecutor":
        """Sign in with Qiskit's saved account or its environment variables."""
        with _reaching_ibm():
            try:
                service = runtime.QiskitRuntimeService(instance=instance)
            except runtime.IBMInputValueError:
                # Its message quotes the instance, where a token is easily pasted by mistake.
                which = f"the job's instance, {instance}" if instance else "the instance given"
                raise ValueError(
                    f"Your IBM Quantum account has no access to {which}. {_HOW_TO_SIGN_IN}"
                ) from None
            try:
                backend = service.backend(name)
            except QiskitBackendNotFoundError:
                names = ", ".join(sorted(each.name for each in service.backends())) or "none"
                raise ValueError(
                    f"Your IBM Quantum account has no device {name!r}. Choose from: {names}."
                ) from None
        return cls(backend, service)

    def start(self, task: Task, tag: str, max_seconds: int) -> str:
        options = sampler_options(task.sampling) | {
            "environment": {"job_tags": ["qphead", tag]},
            "max_execution_time": min(max_seconds, MAX_JOB_SECONDS),
        }
        pubs = sampler_pubs(task.pubs, self.backend.num_qubits)
        with _reaching_ibm():
            return runtime.Sampler(self.backend, options).run(pubs).job_id()

    def find(self, tag: str) -> str | None:
        with _reaching_ibm():
            found = self._service.jobs(job_tags=[tag], instance=self.address.instance)
        return found[0].job_id() if found else None

    def poll(self, job_id: str) -> Progress | None:
        with _reaching_ibm():
            try:
                job = self._service.job(job_id)
            except runtime.RuntimeJobNotFound:
                return None
            state = job.status()
            if state in ("ERROR", "CANCELLED"):
                return Progress("failed", job.error_message() or "It was cancelled.")
        if state == "DONE":
            return Progress("finished")
        return Progress("running" if state == "RUNNING" else "queued")

    def usage(self, job_id: str) -> float | None:
        with _reaching_ibm():
            job = self._service.job(job_id)
            return _final_usage(job.metrics()) if job.in_final_state() else None

    def fetch(self, job_id: str, task: Task) -> Outcome:
        with _reaching_ibm():
            job = self._service.job(job_id)
            result, metrics = job.result(), job.metrics()
        if result is None:
            raise ConnectionError(f"Job {job_id} is done, but has no result yet. Collect it later.")
        times, latency = metrics.get("timestamps", {}), None
        if times.get("created") and times.get("finished"):
            created, finished = (datetime.fromisoformat(times[k]) for k in ("created", "finished"))
            latency = (finished - created).total_seconds()
        return Outcome(tile_counts(result, task.pubs), _final_usage(metrics), latency)


def _final_usage(metrics: dict[str, Any]) -> float | None:
    """The service works out the charge after a job ends, and gives a part of it until then."""
    usage = metrics.get("usage", {})
    if usage.get("status", "pending") == "pending":
        return None
    return usage.get("qpu_charge_time_seconds") or 0.0


class ProviderExecutor(Executor):
    """Runs on any other ``BackendV2``. Its jobs cannot be found again, so starting one waits."""

    def __init__(self, backend: BackendV2) -> None:
        super().__init__(backend, "provider")
        self._results: dict[str, tuple[PrimitiveResult, float]] = {}

    def start(self, task: Task, tag: str, max_seconds: int) -> str:
        began, pubs = time.perf_counter(), sampler_pubs(task.pubs, self.backend.num_qubits)
        job = BackendSamplerV2(backend=self.backend).run(pubs, shots=task.sampling.shots)
        self._results[tag] = job.result(), time.perf_counter() - began
        return tag

    def poll(self, job_id: str) -> Progress:
        if job_id in self._results:
            return Progress("finished")
        return Progress("failed", "The process that ran it ended before saving the counts.")

    def fetch(self, job_id: str, task: Task) -> Outcome:
        result, latency = self._results.pop(job_id)
        return Outcome(tile_counts(result, task.pubs), None, latency)
