"""Estimate QPU time, and split a workload into jobs within the IBM Runtime's limits.

The figures are those of IBM's guides "Job limits", "Maximum execution time" and "Workload usage".
"""

import math
from collections import Counter
from collections.abc import Sequence

from qiskit.transpiler import Target
from qiskit_ibm_runtime.executor.calculate_twirling_shots import calculate_twirling_shots

from qphead.backends.device.compile.chip import duration, placed_operations
from qphead.backends.device.compile.workload import Pub
from qphead.backends.device.jobs.budget import OVERRUN
from qphead.backends.device.jobs.records import Job, Sampling

MAX_EXECUTIONS = 10_000_000
MAX_INSTRUCTIONS_A_QUBIT = 26_800_000
MAX_TWO_QUBIT_GATES = 5_000_000
MAX_JOB_SECONDS = 3 * 3600
JOB_OVERHEAD_SECONDS = 2.0

# Control-system instructions for each operation, and for starting a circuit.
_INSTRUCTIONS = {"rz": 1, "sx": 2, "x": 2, "measure": 10}
_GATE_INSTRUCTIONS, _START_INSTRUCTIONS = 5, 50
# Twirling and decoupling add gates, which count towards the limit. This leaves room for them.
_GROWTH = 4


class JobSizeError(ValueError):
    """One circuit is more than a job may hold."""


def split(pubs: Sequence[Pub], sampling: Sampling, target: Target, delay: float) -> list[Job]:
    """Fill jobs with the pubs' rounds, in order; ``delay`` is the wait between two executions."""
    copies, shots = 1, sampling.shots
    if sampling.twirling:
        copies, shots = calculate_twirling_shots(shots, "auto", "auto")
    executions = copies * shots
    growth = _GROWTH if sampling.twirling or sampling.dynamical_decoupling else 1
    jobs: list[Job] = []
    room = 0.0
    for index, pub in enumerate(pubs):
        placed = zip(pub.circuits, pub.tiles, strict=True)
        seconds = executions * (delay + max(duration(*each, target) for each in placed))
        share = max(
            executions / MAX_EXECUTIONS,
            copies * growth * _instructions(pub) / MAX_INSTRUCTIONS_A_QUBIT,
            copies * sum(each.num_nonlocal_gates() for each in pub.circuits) / MAX_TWO_QUBIT_GATES,
            # The service stops a job at its own limit, so the overrun must fit within that too.
            seconds / (MAX_JOB_SECONDS / OVERRUN - JOB_OVERHEAD_SECONDS),
        )
        if share > 1:
            raise JobSizeError(
                f"One circuit at {sampling.shots:,} shots is {share:.1f} times what a job may hold "
                f"(at most {MAX_EXECUTIONS:,} executions). Use fewer shots or a shorter circuit."
            )
        start = 0
        while start < pub.rounds:
            if room < share:
                jobs.append(Job(sections=[], executions=0, estimated_seconds=JOB_OVERHEAD_SECONDS))
                room = 1.0
            rounds = min(pub.rounds - start, int(room / share))
            jobs[-1].sections.append((index, start, start + rounds))
            jobs[-1].executions += rounds * executions
            jobs[-1].estimated_seconds += rounds * seconds
            start, room = start + rounds, room - rounds * share
    # The service's limit on a job is in whole seconds, so a budget must cover whole seconds.
    for job in jobs:
        job.estimated_seconds = float(math.ceil(job.estimated_seconds))
    return jobs


def _instructions(pub: Pub) -> int:
    """Return the control-system instructions of one round, on the busiest qubit."""
    load: Counter[tuple[int, int]] = Counter()
    for key, circuit in {id(each): each for each in pub.circuits}.items():
        for name, wires in placed_operations(circuit):
            for wire in wires:
                load[key, wire] += _INSTRUCTIONS.get(name, _GATE_INSTRUCTIONS)
    return _START_INSTRUCTIONS + max(load.values())
