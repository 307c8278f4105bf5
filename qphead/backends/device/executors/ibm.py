"""IBM's devices, through the Runtime's Sampler."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from qiskit.transpiler import Target
from qiskit_ibm_runtime import (
    IBMBackend,
    QiskitRuntimeService,
    RuntimeJobNotFound,
    RuntimeJobV2,
    Sampler,
)
from qiskit_ibm_runtime.utils.default_session import get_cm_session

from qphead.backends.device.compile.chip import check_calibrated
from qphead.backends.device.executors.base import (
    OUT_OF_TIME,
    Executor,
    Outcome,
    Progress,
    Task,
    sampler_options,
    sampler_pubs,
    tile_counts,
)
from qphead.backends.device.executors.ibm_account import (
    Account,
    backend_of,
    finding,
    instance_of,
    no_access,
)
from qphead.backends.device.executors.ibm_errors import reaching_ibm
from qphead.backends.device.jobs.budget import UNKNOWN_COST
from qphead.backends.device.jobs.errors import RefusalError
from qphead.backends.device.jobs.limits import MAX_JOB_SECONDS
from qphead.backends.device.jobs.records import Address

_RAN_TOO_LONG = re.compile("ran too long|ran longer than maximum|error code 1305", re.IGNORECASE)


class IBMExecutor(Executor):
    """Runs in job mode, which every plan allows. Only sending a job needs the device to exist."""

    kind = "ibm"

    def __init__(self, device: str | IBMBackend, instance: str | None = None) -> None:
        """A name is looked up in the default account. A backend object brings its own account."""
        self._device, self._earlier_instance = device, instance
        self._account = (
            Account.default(instance) if isinstance(device, str) else Account(device.service)
        )

    @cached_property
    def backend(self) -> IBMBackend:
        backend = self._device
        if isinstance(backend, str):
            backend = backend_of(self._account.signed_in, backend)
        with reaching_ibm():
            check_calibrated(backend.target, backend.name)
        return backend

    @property
    def instance(self) -> str:
        return instance_of(self.backend)

    def expect(self, address: Address) -> None:
        if address.instance and address.instance not in self._account.instances():
            raise no_access(address.instance)
        self._earlier_instance = address.instance

    def current_target(self) -> Target:
        backend = self._current_backend()
        with reaching_ibm():
            return backend.target

    def _current_backend(self) -> IBMBackend:
        return backend_of(
            self._account.service(self.instance),
            self.backend.name,
            use_fractional_gates=self.backend.options.use_fractional_gates,
            calibration_id=self.backend.calibration_id,
        )

    def start(self, task: Task, tag: str, max_seconds: int) -> str:
        if get_cm_session():
            raise RefusalError(
                "Jobs are sent in job mode, where the budget can limit each, but a Session or "
                "Batch is open. Nothing was sent. Leave its `with` block first."
            )
        options = sampler_options(task.sampling) | {
            "environment": {"job_tags": ["qphead", tag]},
            "max_execution_time": min(max_seconds, MAX_JOB_SECONDS),
        }
        backend, pubs = self._current_backend(), sampler_pubs(task.pubs, self.backend.num_qubits)
        with reaching_ibm(submitting=True), finding(backend.service, backend.name):
            job_id = Sampler(backend, options).run(pubs).job_id()
        self._earlier_instance = self.instance
        return job_id

    def find(self, tag: str) -> str | None:
        job = self._search(lambda service: next(iter(service.jobs(job_tags=[tag])), None))
        return job.job_id() if job else None

    def _job(self, job_id: str) -> RuntimeJobV2 | None:
        def ask(service: QiskitRuntimeService) -> RuntimeJobV2 | None:
            with suppress(RuntimeJobNotFound):
                return service.job(job_id)
            return None

        return self._search(ask)

    def _search(
        self, ask: Callable[[QiskitRuntimeService], RuntimeJobV2 | None]
    ) -> RuntimeJobV2 | None:
        """Look for a job in each instance. An overlooked one would be sent, and paid for, again.

        The folder's instance comes first. Jobs of an earlier submission may be in another.
        """
        first = self._earlier_instance or self.instance
        for instance in dict.fromkeys([first, *self._account.instances()]):
            try:
                service = self._account.service(instance)
                with reaching_ibm():
                    if job := ask(service):
                        return job
            except PermissionError:
                # An account may list an instance whose jobs it is not allowed to use.
                if instance == first:
                    raise
        return None

    def poll(self, job_id: str) -> Progress | None:
        if (job := self._job(job_id)) is None:
            return None
        with reaching_ibm():
            state = job.status()
            if _ended_badly(state):
                reason = job.error_message() or "It was cancelled."
                stopped = _RAN_TOO_LONG.search(f"{state} {reason}")
                return Progress("failed", OUT_OF_TIME if stopped else reason)
        if state == "DONE":
            return Progress("finished")
        return Progress("running" if state == "RUNNING" else "queued")

    def usage(self, job_id: str) -> float | None:
        if (job := self._job(job_id)) is None:
            return None
        with reaching_ibm():
            state = job.status()
            return _final_usage(job.metrics()) if state == "DONE" or _ended_badly(state) else None

    def fetch(self, job_id: str, task: Task) -> Outcome:
        job, metrics = self._job(job_id), {}
        with reaching_ibm():
            result = job.result() if job else None
        if job is None or result is None:
            raise ConnectionError(f"Job {job_id} is done, but has no result yet. Collect it later.")
        # The counts are paid for, and are kept even if their cost cannot be read.
        with suppress(OSError), reaching_ibm():
            metrics = job.metrics()
        times, latency = metrics.get("timestamps") or {}, None
        if times.get("created") and times.get("finished"):
            created, finished = (datetime.fromisoformat(times[k]) for k in ("created", "finished"))
            latency = (finished - created).total_seconds()
        cost = _final_usage(metrics)
        return Outcome(
            tile_counts(result, task.pubs), None if cost == UNKNOWN_COST else cost, latency
        )


def _ended_badly(state: str) -> bool:
    # The client passes on the service's "CANCELLED - RAN TOO LONG" as it is.
    return state.startswith(("ERROR", "CANCELLED"))


def _final_usage(metrics: dict[str, Any]) -> float | None:
    """Return a job's QPU seconds, or ``None`` while the service is still working them out.

    A charge in resource units alone cannot be turned into seconds, and gives ``UNKNOWN_COST``.
    """
    usage = metrics.get("usage") or {}
    if usage.get("status", "pending") == "pending":
        return None
    seconds = usage.get("qpu_charge_time_seconds")
    return seconds if isinstance(seconds, int | float) and seconds >= 0 else UNKNOWN_COST
