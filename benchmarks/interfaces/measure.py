"""Run one case in a fresh process, and return its time and peak memory.

Torch is imported in the children alone, since a child's peak memory starts at its parent's.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import peak_bytes


class Cost(NamedTuple):
    seconds: float
    peak: int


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
    return Cost(seconds, peak_bytes(usage))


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
    return Cost(statistics.median(times), peak_bytes())
