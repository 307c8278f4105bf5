"""Submit a folder's jobs and download their counts, so that a crash never loses or repeats one.

A job's unique tag is saved before it is submitted, its id right after, and then its counts. After
a crash, a job that has a tag but no id is looked up by its tag.
"""

import math
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from qphead.backends.device.compile.chip import check_supported
from qphead.backends.device.compile.workload import Experiment
from qphead.backends.device.executors.base import OUT_OF_TIME, Executor, Task
from qphead.backends.device.executors.lookup import Device, connect, device_name
from qphead.backends.device.jobs.budget import Allowance, Permission
from qphead.backends.device.jobs.errors import JobError, RefusalError, patiently
from qphead.backends.device.jobs.estimates import estimates_of
from qphead.backends.device.jobs.folder import JobFolder
from qphead.backends.device.jobs.records import Attempt, Job, Manifest
from qphead.backends.device.noise.mitigation import Estimates

# A submission that was cut off may still be on its way. It is taken never to have arrived once
# its tag has been looked for in vain for the grace period, or at once if it is long past. The
# period does not run from the attempt's start, since preparing and uploading can take minutes.
GRACE_SECONDS = 30.0
LONG_PAST_SECONDS = 3600.0
POLL_SECONDS = 2.0

_UNKNOWN = "The service does not know it: it was deleted, has expired, or is another account's."

State = Literal["unsent", "unconfirmed", "queued", "running", "finished", "collected", "failed"]


@dataclass(frozen=True)
class JobStatus:
    """The state of one job.

    Attributes:
        state: "unconfirmed" means that it was sent, or its submission was cut off, and the service
            does not list it yet. "finished" means that its counts can be collected.
    """

    state: State
    job_id: str | None = None
    reason: str | None = None


class Tracker:
    """Submits, polls and fetches a folder's jobs. It contacts the device only when it must."""

    def __init__(
        self, folder: JobFolder, permission: Permission, device: Device | Executor | None = None
    ) -> None:
        self.folder, self._permission, self._device = folder, permission, device
        self._first_missed: dict[str, float] = {}

    @cached_property
    def executor(self) -> Executor:
        if isinstance(self._device, Executor):
            return self._device
        address = self.folder.manifest().address
        if self._device is None and not address.found_by_name:
            raise ValueError(
                f"{self.folder.path} ran on a backend object ({address.name}) that cannot be found "
                "by its name. Pass that object as `device`."
            )
        if self._device is not None and device_name(self._device) != address.name:
            raise ValueError(
                f"{self.folder.path} is for {address.name}, not {device_name(self._device)}."
            )
        # Unsent jobs go where the caller's device says or, without one, where the others went.
        executor = connect(self._device or address.name, None if self._device else address.instance)
        executor.expect(address)
        return executor

    @cached_property
    def experiments(self) -> list[Experiment]:
        return self.folder.experiments(with_circuits=True)

    def create(
        self, manifest: Manifest, experiments: list[Experiment], notes: Mapping[str, bytes]
    ) -> None:
        """Write a new folder and send its jobs, if they are allowed. The caller holds the lock."""
        self.experiments = experiments
        jobs = list(range(len(manifest.jobs)))
        allowances = self._authorise(manifest, jobs)
        self.folder.create(manifest, experiments, notes)
        self._start(manifest, allowances)

    def status(self) -> list[JobStatus]:
        """Return the state of each job, and change nothing."""
        manifest = self.folder.manifest()
        return [
            patiently(partial(self._status, manifest, job)) for job in range(len(manifest.jobs))
        ]

    def send(self, resubmit: bool) -> None:
        """Send the jobs that never reached the device and, with ``resubmit``, those that failed."""
        self.folder.require()
        while True:
            with self.folder.locked():
                manifest, found = patiently(self._refresh)
                if all(each.state != "unconfirmed" for each in found):
                    due = ("unsent", "failed") if resubmit else ("unsent",)
                    if jobs := [job for job, each in enumerate(found) if each.state in due]:
                        self._start(manifest, self._authorise(manifest, jobs))
                    return
            time.sleep(POLL_SECONDS)

    def gather(self, timeout: float | None = None) -> Estimates:
        """Wait for the jobs, saving the counts of each as it finishes, and decode them."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        manifest = self.folder.manifest()
        # This takes no lock, so a collected folder opens where it cannot be written to.
        if all(map(self.folder.has_counts, range(len(manifest.jobs)))):
            return estimates_of(self.folder, manifest)
        while True:
            with self.folder.locked(timeout):
                manifest, found = patiently(self._fetch_finished, deadline)
            waiting = sum(each.state in ("unconfirmed", "queued", "running") for each in found)
            if not waiting:
                break
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"{waiting} of {len(found)} jobs have not finished. They go on without this "
                    f"process: collect {self.folder.path} later."
                )
            time.sleep(min(POLL_SECONDS, max(deadline - time.monotonic(), 0)))
        self._permission.ledger.settle()
        if lacking := [each for each in found if each.state in ("unsent", "failed")]:
            raise JobError(
                f"{len(lacking)} of {len(found)} jobs in {self.folder.path} have no result. "
                f"{lacking[0].reason or 'It was never sent.'} The others' counts are saved. To "
                "send only these again, collect with --resubmit (resubmit=True in Python)."
            )
        return estimates_of(self.folder, manifest)

    def _status(self, manifest: Manifest, job: int) -> JobStatus:
        if not manifest.jobs[job].attempts:
            return JobStatus("unsent")
        attempt = manifest.jobs[job].attempts[-1]
        if self.folder.has_counts(job):
            return JobStatus("collected", attempt.job_id)
        # A job that was not found is asked for again, since it may yet be.
        if attempt.failure not in (None, _UNKNOWN):
            return JobStatus("failed", attempt.job_id, attempt.failure)
        job_id = attempt.job_id or self.executor.find(attempt.tag)
        if job_id and (progress := self.executor.poll(job_id)):
            return JobStatus(progress.state, job_id, progress.reason)
        if not manifest.address.found_by_name:
            return JobStatus("failed", None, "It was cut off, and its provider cannot be asked.")
        now = time.time()
        sought = now - self._first_missed.setdefault(attempt.tag, now)
        if sought < GRACE_SECONDS and now - attempt.started < LONG_PAST_SECONDS:
            return JobStatus("unconfirmed", job_id)
        return JobStatus("failed", job_id, _UNKNOWN) if job_id else JobStatus("unsent")

    def _refresh(self) -> tuple[Manifest, list[JobStatus]]:
        """Read the folder under its lock, and record the ids and failures that have turned up."""
        manifest = self.folder.manifest()
        found = [self._status(manifest, job) for job in range(len(manifest.jobs))]
        for job, each in zip(manifest.jobs, found, strict=True):
            for attempt in job.attempts[-1:]:
                if (attempt.job_id, attempt.failure) != (each.job_id, each.reason):
                    attempt.job_id, attempt.failure = each.job_id, each.reason
                    self.folder.save_manifest(manifest)
        return manifest, found

    def _fetch_finished(self) -> tuple[Manifest, list[JobStatus]]:
        """Refresh, and save the counts of all finished jobs. One that fails holds up no other."""
        manifest, found = self._refresh()
        errors = []
        for job, each in enumerate(found):
            try:
                if each.state == "finished":
                    self._fetch(manifest, job)
            except OSError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return manifest, found

    def _task(self, manifest: Manifest, job: int, experiments: list[Experiment]) -> Task:
        pubs = [pub for experiment in experiments for pub in experiment.pubs]
        with self.folder.reading():
            sections = [pubs[k].section(*rounds) for k, *rounds in manifest.jobs[job].sections]
        return Task(sections, manifest.request.sampling, (manifest.seed, job))

    def _authorise(self, manifest: Manifest, jobs: list[int]) -> dict[int, Allowance]:
        """Check the circuits, charge all ``jobs`` or none to the budget, and return the limits."""
        target = patiently(self.executor.current_target)
        for experiment in self.experiments:
            for pub in (experiment.data, experiment.readout):
                for circuit, tile in zip(pub.circuits, pub.tiles, strict=True):
                    check_supported(circuit, tile, target)
        # The executor decides, so that an edited folder cannot pass a real device off as free.
        if not self.executor.paid:
            return {job: Allowance(0, 0) for job in jobs}
        estimates = [_estimate(manifest.jobs[job]) for job in jobs]
        allowances = self._permission.grant(manifest.address.name, estimates)
        return dict(zip(jobs, allowances, strict=True))

    def _start(self, manifest: Manifest, allowances: Mapping[int, Allowance]) -> None:
        attempts: dict[int, Attempt] = {}
        try:
            manifest.address.instance = self.executor.instance
            for job, allowance in allowances.items():
                tag, most = f"qphead-{uuid.uuid4().hex}", allowance.most
                attempt = Attempt(tag=tag, started=time.time(), max_seconds=most or None)
                manifest.jobs[job].attempts.append(attempt)
                self.folder.save_manifest(manifest)
                task, attempts[job] = self._task(manifest, job, self.experiments), attempt
                try:
                    attempt.job_id = patiently(partial(self.executor.start, task, tag, most))
                except RefusalError:
                    del attempts[job], manifest.jobs[job].attempts[-1]
                    self.folder.save_manifest(manifest)
                    raise
                self.folder.save_manifest(manifest)
                if not manifest.address.found_by_name:
                    self._fetch(manifest, job)
        finally:
            for job, allowance in allowances.items():
                if job in attempts:
                    allowance.usage = partial(_usage, self.executor, attempts[job], time.time())
                else:
                    self._permission.ledger.refund(allowance)

    def _fetch(self, manifest: Manifest, job: int) -> None:
        attempt, paid = manifest.jobs[job].attempts[-1], self.executor.paid
        # Only a simulated device runs the circuits now.
        experiments = self.folder.experiments(with_circuits=False) if paid else self.experiments
        task = self._task(manifest, job, experiments)
        outcome = self.executor.fetch(attempt.job_id or attempt.tag, task)
        attempt.qpu_seconds, attempt.latency_seconds = outcome.qpu_seconds, outcome.latency_seconds
        self.folder.save_manifest(manifest)
        self.folder.save_counts(job, outcome.counts)
        self.executor.release(attempt.job_id or attempt.tag)


def _estimate(job: Job) -> float:
    """Return a job's QPU seconds, rounded up, and above any time limit that stopped it before."""
    stopped = [each.max_seconds or 0 for each in job.attempts if each.failure == OUT_OF_TIME]
    return float(max(math.ceil(job.estimated_seconds), max(stopped, default=0) + 1))


def _usage(executor: Executor, attempt: Attempt, ended: float) -> float | None:
    """Return an attempt's final cost. ``ended`` is the Unix time when submitting it ended."""
    if job_id := attempt.job_id or executor.find(attempt.tag):
        return executor.usage(job_id)
    return None if time.time() - ended < GRACE_SECONDS else 0.0
