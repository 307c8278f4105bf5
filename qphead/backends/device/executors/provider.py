"""Real devices of other providers than IBM."""

import time

from qiskit.primitives import BackendSamplerV2, PrimitiveJob
from qiskit.providers import BackendV2

from qphead.backends.device.executors.base import (
    Executor,
    Outcome,
    Progress,
    Task,
    sampler_pubs,
    tile_counts,
)

# A BackendV2 has no way to look a job up. So each is kept here, with the time that it began, until
# its counts are saved: a repeat after Ctrl-C or a full disk then finds it.
_UNSAVED: dict[str, tuple[PrimitiveJob, float]] = {}


class ProviderExecutor(Executor):
    """Runs on any other ``BackendV2``. Its jobs cannot be looked up later, so `start` blocks."""

    kind = "provider"

    def __init__(self, backend: BackendV2) -> None:
        self.backend = backend

    def start(self, task: Task, tag: str, max_seconds: int) -> str:
        began, pubs = time.perf_counter(), sampler_pubs(task.pubs, self.backend.num_qubits)
        job = BackendSamplerV2(backend=self.backend).run(pubs, shots=task.sampling.shots)
        _UNSAVED[tag] = job, began
        job.result()
        return tag

    def find(self, tag: str) -> str | None:
        return tag if tag in _UNSAVED else None

    def poll(self, job_id: str) -> Progress:
        if job_id not in _UNSAVED:
            return Progress("failed", "The process that ran it ended before saving the counts.")
        job, _ = _UNSAVED[job_id]
        if job.running():
            return Progress("running")
        return Progress("finished") if job.done() else Progress("failed", "Its provider failed.")

    def fetch(self, job_id: str, task: Task) -> Outcome:
        job, began = _UNSAVED[job_id]
        return Outcome(tile_counts(job.result(), task.pubs), None, time.perf_counter() - began)

    def release(self, job_id: str) -> None:
        del _UNSAVED[job_id]
