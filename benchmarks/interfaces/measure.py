"""Run one case in a fresh process, and return its time and peak memory.

Torch is imported in the children alone, since a child's peak memory starts at its parent's.
"""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

_BYTES = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    peak: int


def in_fresh_process(folder: Path, job: Callable[..., Any], *arguments: Any) -> Any:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, os.chdir, (folder,)) as pool:
        return pool.submit(job, *arguments).result()


def run_command(folder: Path, line: str) -> Cost:
    command = [sys.executable, "-m", "qphead", *line.split()]
    environment = os.environ | {"QPHEAD_CACHE": str(folder / "cache")}
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if child.returncode:
            log.seek(0)
            sys.exit(f"qphead {line} failed:\n{log.read()}")
    return Cost(seconds, usage.ru_maxrss * _BYTES)


def write_inputs(scale: int) -> None:
    from benchmarks.interfaces import inputs

    inputs.write_inputs(scale)


def list_calls() -> list[tuple[str, int, str]]:
    from benchmarks.interfaces.calls import CALLS

    return [(name, call.usual, call.unit) for name, call in CALLS.items()]


def time_call(name: str, scale: int) -> Cost:
    from benchmarks.interfaces.calls import CALLS

    job = CALLS[name].prepare(CALLS[name].usual * scale)
    times = [timeit.timeit(job, number=1)]
    if times[0] < 3:
        times.clear()
        while sum(times) < 0.3:
            times.append(timeit.timeit(job, number=1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _BYTES
    return Cost(statistics.median(times), peak)
