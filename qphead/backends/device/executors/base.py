"""The interface for starting jobs and fetching counts, on real and simulated devices."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from qiskit.primitives import PrimitiveResult
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from qphead.backends.device.compile.workload import REGISTER, Pub
from qphead.backends.device.jobs.budget import UNKNOWN_COST
from qphead.backends.device.jobs.records import PAID_KINDS, Address, Kind, Sampling
from qphead.backends.gate_level.counts import Counts

DEFAULT_REPETITION_DELAY = 250e-6
OUT_OF_TIME = "It ran longer than its time limit, and was stopped. A resubmission gets more time."


class Task(NamedTuple):
    """One job's circuits and options. Only a simulated device uses the seed."""

    pubs: Sequence[Pub]
    sampling: Sampling
    seed: tuple[int, ...]


class Progress(NamedTuple):
    state: Literal["queued", "running", "finished", "failed"]
    reason: str | None = None


class Outcome(NamedTuple):
    """The counts of each `Pub`, in rows ordered (round, tile), and the job's cost and latency."""

    counts: list[Counts]
    qpu_seconds: float | None
    latency_seconds: float | None


class Executor(ABC):
    """Starts jobs on a device, finds them again, and fetches their counts."""

    backend: BackendV2
    kind: Kind

    @property
    def paid(self) -> bool:
        return self.kind in PAID_KINDS

    @property
    def instance(self) -> str | None:
        """The IBM instance that new jobs are sent to."""
        return None

    @property
    def address(self) -> Address:
        name, num_qubits = self.backend.name, self.backend.num_qubits
        return Address(name=name, kind=self.kind, num_qubits=num_qubits, instance=self.instance)

    def expect(self, address: Address) -> None:  # noqa: B027
        """Look for earlier jobs at ``address`` from now on. Raise if the account has no access."""

    def check_runnable(self, pubs: Iterable[Pub]) -> None:  # noqa: B027
        """Refuse circuits that fit the device, but that its simulation could not hold."""

    def current_target(self) -> Target:
        """Return the latest calibration. ``backend.target`` keeps the one that was first read."""
        return self.backend.target

    def configured(self, name: str) -> Any:
        """Return an entry of the configuration that IBM's backends have, or ``None``."""
        return getattr(getattr(self.backend, "configuration", object)(), name, None)

    @property
    def repetition_delay(self) -> float:
        return self.configured("default_rep_delay") or DEFAULT_REPETITION_DELAY

    @abstractmethod
    def start(self, task: Task, tag: str, max_seconds: int) -> str:
        """Submit a job under ``tag``, to be stopped after ``max_seconds``, and return its id.

        Raises:
            RefusalError: If it is certain that no job was created.
        """

    def find(self, tag: str) -> str | None:
        """Return the id of the job with this tag, if there is one."""
        return None

    @abstractmethod
    def poll(self, job_id: str) -> Progress | None:
        """Return how far a job is, without waiting; ``None`` if the device does not know it."""

    def usage(self, job_id: str) -> float | None:
        """Return an ended job's QPU seconds or ``UNKNOWN_COST``; ``None`` until that is final."""
        return UNKNOWN_COST

    @abstractmethod
    def fetch(self, job_id: str, task: Task) -> Outcome:
        """Return the result of a finished job."""

    def release(self, job_id: str) -> None:  # noqa: B027
        """Free the memory held for a job, once its counts are saved."""


def sampler_options(sampling: Sampling) -> dict[str, Any]:
    """Return the options of the Runtime's Sampler."""
    return {
        "default_shots": sampling.shots,
        "twirling": {"enable_gates": sampling.twirling, "enable_measure": sampling.twirling},
        "dynamical_decoupling": {
            "enable": sampling.dynamical_decoupling,
            "sequence_type": "XpXm",
            # Otherwise the unused qubits are pulsed too, those between the tiles among them.
            "skip_reset_qubits": True,
        },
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
