"""Fill one cell of the table: apply the rules, measure, and check the results against ours."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from benchmarks.speed.cases import Case
from benchmarks.speed.contenders import CONTENDERS, qphead
from benchmarks.speed.problems import Problem
from benchmarks.speed.results import Cell
from benchmarks.speed.worker import Worker, WorkerError


def fill(name: str, case: Case, workers: Callable[[str], Worker], limit: float) -> Cell:
    contender = CONTENDERS[name]
    if reason := contender.reason_to_leave_out(case):
        return Cell(reason=reason)
    worker = workers(name)
    if worker.is_missing:
        return Cell(reason="Not installed.")
    timed = dataclasses.replace(case, batch=contender.samples_timed(case))
    # Ours come first, which also puts the kernels into the disk cache before they are timed.
    problem, ours = _solved(timed, contender.sums_outputs)
    try:
        found = worker.measure(problem, limit)
    except TimeoutError as error:
        return Cell(reason=str(error), timed_out=True)
    except WorkerError as error:
        return Cell(reason=str(error), failed=True)
    if difference := disagreement(found.results, ours, _tolerance(case)):
        return Cell(reason=difference, failed=True)
    ms = 1e3 * found.seconds * case.batch / timed.batch
    return Cell(ms, found.first_seconds, found.peak_bytes / 2**20, worker.version)


def disagreement(found: np.ndarray, ours: list[np.ndarray], tolerance: float = 1e-4) -> str | None:
    """Say how flattened results differ from our outputs and gradients, if they do."""
    ends = np.cumsum([each.size for each in ours])
    if found.size != ends[-1]:
        return f"Gave {found.size} values, where we give {ends[-1]}."
    for theirs, expected in zip(np.split(found, ends[:-1]), ours, strict=True):
        error = np.abs(theirs - expected.ravel()).max() / max(1, np.abs(expected).max())
        if not error <= tolerance:
            return f"Its results differ from ours by {error:.1g}."
    return None


def _tolerance(case: Case) -> float:
    if case.is_molecule:
        return 1e-6
    # A peer's float32 sum over millions of amplitudes loses a digit more.
    return 1e-3 if case.num_qubits > 20 else 1e-4


@functools.lru_cache(maxsize=4)
def _solved(case: Case, sums_outputs: bool) -> tuple[Problem, list[np.ndarray]]:
    problem = Problem.of(case, one_direction=sums_outputs)
    outputs, *gradients = (each.numpy() for each in qphead.prepare(problem)())
    if sums_outputs:
        outputs = (outputs.reshape(problem.direction.shape) * problem.direction).sum(-1)
    return problem, [outputs, *gradients]
