"""Worker processes for a study's jobs. An error or a crash in one job affects no other."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import psutil
import torch
from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count

from qphead.circuits import ANSATZE, ENCODINGS
from qphead.experiments.inputs.splits import as_dataset
from sgg_backbone.data import FORMATS, Dataset

_BYTES_A_WORKER = 2 * 2**30
# A new process lacks what the user has added to these, so it is given their entries.
_REGISTRIES: tuple[MutableMapping[str, Any], ...] = (ANSATZE, ENCODINGS, FORMATS)


@dataclass
class WorkerContext:
    """The data and the device of a worker, which all its jobs use."""

    data: Dataset | str | Path
    device: torch.device

    @cached_property
    def dataset(self) -> Dataset:
        """The data, read once."""
        return as_dataset(self.data)


Job = Callable[[WorkerContext], object]

_context: WorkerContext


def devices_for(device: str, chosen: torch.device, workers: int | None) -> list[torch.device]:
    """Return each worker's device. By default there is one for each GPU, or else for each core."""
    if chosen.type == "cpu":
        fit = max(psutil.virtual_memory().available // _BYTES_A_WORKER, 1)
        return [chosen] * (min(cpu_count(), fit) if workers is None else workers)
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    gpus = [chosen] if ":" in device else gpus
    return [gpus[slot % len(gpus)] for slot in range(len(gpus) if workers is None else workers)]


class Workers:
    """A process for each of ``devices``, started when first needed; with none, this process.

    Each has an executor to itself, because a pool fails all of its jobs when one process dies.
    """

    def __init__(
        self, context: WorkerContext, devices: Sequence[torch.device], threads: int
    ) -> None:
        self._context, self._devices, self._threads = context, devices, threads
        self._executors: dict[int, ProcessPoolExecutor] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for executor in self._executors.values():
            executor.shutdown(kill_workers=True)

    def run(self, jobs: Mapping[str, Job]) -> Iterator[tuple[str, str | None]]:
        """Yield each job's name as it ends, with why it failed, or None."""
        if not self._devices:
            yield from (
                (name, _attempt(job, self._context, self._threads)) for name, job in jobs.items()
            )
            return
        waiting, idle = deque(jobs), deque(range(len(self._devices)))
        running: dict[Future[str | None], tuple[str, int]] = {}
        while waiting or running:
            while waiting and idle:
                name, slot = waiting.popleft(), idle.popleft()
                running[self._submit(slot, jobs[name])] = name, slot
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, slot = running.pop(future)
                idle.appendleft(slot)
                try:
                    failure = future.result()
                except BrokenProcessPool:
                    self._executors.pop(slot).shutdown()
                    failure = "Its process died, perhaps for lack of memory. Try fewer workers."
                yield name, failure

    def _submit(self, slot: int, job: Job) -> Future[str | None]:
        if slot not in self._executors:
            limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(self._threads))
            context = WorkerContext(self._context.data, self._devices[slot])
            self._executors[slot] = ProcessPoolExecutor(
                1,
                initializer=_start,
                initargs=(context, [*map(dict, _REGISTRIES)], os.getpid()),
                env=limits,
            )
        return self._executors[slot].submit(_work, job, self._threads)


def _start(context: WorkerContext, registries: list[dict[str, Any]], parent: int) -> None:
    global _context
    _context = context
    for registry, entries in zip(_REGISTRIES, registries, strict=True):
        registry.update(entries)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        # An orphan would keep its run locked against the study that resumes it.
        while os.getppid() == parent and psutil.pid_exists(parent):
            threading.Event().wait(0.2)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _work(job: Job, threads: int) -> str | None:
    return _attempt(job, _context, threads)


def _attempt(job: Job, context: WorkerContext, threads: int) -> str | None:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        job(context)
    except Exception as error:
        if os.environ.get("QPHEAD_DEBUG"):
            raise
        return str(error) if isinstance(error, ValueError | OSError) else repr(error)
    finally:
        torch.set_num_threads(before)
    return None
