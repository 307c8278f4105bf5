"""Time one contender on one problem, in a process that has done nothing else."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.processes import peak_bytes
from benchmarks.speed.problems import Pass, Problem


class Measurement(NamedTuple):
    seconds: float
    first_seconds: float
    peak_bytes: int
    results: np.ndarray


def measure(prepare: Callable[[Problem], Pass], problem: Problem) -> Measurement:
    if torch := sys.modules.get("torch"):
        # The first backward pass of a process imports much of torch, whoever makes it.
        leaf = torch.ones(1, requires_grad=True)
        torch.autograd.grad(leaf * 2, leaf, torch.ones(1))
    # Until glibc has seen a large block freed, it hands each freed state back to the system.
    np.empty(31 * 2**20, np.uint8)
    before, start = peak_bytes(), time.perf_counter()
    run = prepare(problem)
    results = run()
    first = time.perf_counter() - start
    median = median_seconds(run)
    return Measurement(median, first, peak_bytes() - before, flattened(results))


def median_seconds(run: Callable[[], object]) -> float:
    """Return the median over 0.5 s and at least three calls, or over fewer once 2 s have passed."""
    times: list[float] = []
    began = time.perf_counter()
    while (start := time.perf_counter()) - began < (2 if len(times) < 3 else 0.5):
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def flattened(results: Iterable[Any]) -> np.ndarray:
    return np.concatenate([np.asarray(each).ravel() for each in results])
