"""The one thing in which real and simulated devices differ: who runs the circuits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from qiskit.primitives import PrimitiveResult
from qiskit.providers import BackendV2

from qphead.backends.counts import Counts
from qphead.backends.device.records import Address, Kind, Sampling
from qphead.backends.device.workload import REGISTER, Pub

DEFAULT_REPETITION_DELAY = 250e-6


class Task(NamedTuple):
    """One job's circuits and options. Only a simulated device uses the seed."""

    pubs: Sequence[Pub]
    sampling: Sampling
    seed: tuple[int, ...]


class Progress(NamedTuple):
    state: Literal["queued", "running", "finished", "failed"]
    reason: str | None = None


class Outcome(NamedTuple):
    """The counts of each pub, numbered (round, tile), with the job's cost and latency."""

    counts: list[Counts]
    qpu_seconds: float | None
    latency_seconds: float | None


class Executor(ABC):
    """Starts jobs on a device, finds them again, and fetches their counts."""

    def __init__(self, backend: BackendV2, kind: Kind, instance: str | None = None) -> None:
        self.backend = backend
        self.address = Address(
            name=backend.name, kind=kind, num_qubits=backend.num_qubits, instance=instance
        )

    def configured(self, name: str) -> Any:
        """Return an entry of the configuration that IBM's backends have, or ``None``."""
        return getattr(getattr(self.backend, "configuration", object)(), name, None)

    @property
    def repetition_delay(self) -> float:
        return self.configured("default_rep_delay") or DEFAULT_REPETITION_DELAY

    @abstractmethod
    def start(self, task: Task, tag: str, max_seconds: int) -> str:
        """Submit a job under ``tag``, to be stopped after ``max_seconds``, and return its id."""

    def find(self, tag: str) -> str | None:
        """Return the id of the job with this tag, if there is one."""
        return None

    @abstractmethod
    def poll(self, job_id: str) -> Progress | None:
        """Return how far a job is, without waiting; ``None`` if the device does not know it."""

    def usage(self, job_id: str) -> float | None:
        """Return what an ended job is said to have cost, and ``None`` until that is final."""
        return 0.0

    @abstractmethod
    def fetch(self, job_id: str, task: Task) -> Outcome:
        """Return the result of a finished job."""


def sampler_options(sampling: Sampling) -> dict[str, Any]:
    """Return the options of the Runtime's Sampler."""
    return {
        "default_shots": sampling.shots,
        "twirling": {"enable_gates": sampling.twirling, "enable_measure": sampling.twirling},
        "dynamical_decoupling": {"enable": sampling.dynamical_decoupling, "sequence_type": "XpXm"},
    }


def sampler_pubs(pubs: Sequence[Pub], num_qubits: int) -> list[tuple[Any, np.ndarray]]:
    return [pub.full_width(num_qubits) for pub in pubs]


def tile_counts(result: PrimitiveResult, pubs: Sequence[Pub]) -> list[Counts]:
    """Cut a Sampler's result for ``sampler_pubs`` into the counts of each tile."""
    found = []
    for pub, own in zip(pubs, result, strict=True):
        tiles, rounds = len(pub.tiles), []
        for index in range(pub.rounds):
            bits = own.data[REGISTER][index].to_bool_array(order="little")
            by_tile = bits.reshape(len(bits), tiles, -1).swapaxes(0, 1)
            rounds.append(Counts.from_bits(by_tile).renumbered(index * tiles))
        found.append(Counts.join(rounds))
    return found
