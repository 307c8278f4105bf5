"""A contender's process. It imports its library once, and forks for each measurement.

So each measurement starts fresh and has its own peak memory, in whichever interpreter has the
library. The worker answers each line on its input with one on its output; data goes through a file.
"""

import importlib
import importlib.metadata
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Self

from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.measure import Measurement, measure
from benchmarks.speed.problems import Pass, Problem


class WorkerError(Exception):
    """The contender crashed, or could not start."""


class Worker:
    """``version`` is empty if the library is not installed for ``python``."""

    def __init__(
        self, name: str, python: str = sys.executable, checkout: Path | None = None
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._file = Path(self._folder.name, "exchange.pickle")
        source = [checkout.resolve()] if checkout else []
        self._process = subprocess.Popen(
            [python, "-m", __spec__.name, name, self._file, *source],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        greeting = self._process.stdout.readline()
        self._started, self.version = bool(greeting), greeting.strip()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._folder.cleanup()

    @property
    def is_missing(self) -> bool:
        return self._started and not self.version

    def measure(self, problem: Problem, limit: float) -> Measurement:
        """Raise ``TimeoutError`` after ``limit`` seconds."""
        if not self._started or self._process.poll() is not None:
            raise WorkerError("Its process did not start, or has ended.")
        self._file.write_bytes(pickle.dumps(problem, 5))
        print(limit, file=self._process.stdin, flush=True)
        status = self._process.stdout.readline().strip()
        if status == str(-signal.SIGALRM):
            raise TimeoutError(f"Stopped after {limit:g} s.")
        if status != "0":
            raise WorkerError(f"Failed with exit status {status or 'unknown'}.")
        return pickle.loads(self._file.read_bytes())


def _serve(name: str, file: str, *checkout: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a library prints is no answer.
    sys.path[:0] = checkout
    contender = CONTENDERS[name]
    try:
        version = importlib.metadata.version(contender.distribution)
    except importlib.metadata.PackageNotFoundError:
        print(file=answers)
        return
    module = importlib.import_module(f"benchmarks.speed.contenders.{contender.module}")
    print(version, file=answers)
    for limit in sys.stdin:
        arguments = getattr(module, contender.function), Path(file), float(limit)
        child = multiprocessing.get_context("fork").Process(target=_answer, args=arguments)
        child.start()
        child.join()
        print(child.exitcode, file=answers)


def _answer(prepare: Callable[[Problem], Pass], file: Path, limit: float) -> None:
    # With no handler, the signal ends the process even inside a compiler.
    signal.setitimer(signal.ITIMER_REAL, limit)
    with file.open("rb") as stream:
        problem = pickle.load(stream)
    file.write_bytes(pickle.dumps(measure(prepare, problem)))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
