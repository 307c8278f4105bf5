"""What a job folder's ``job.json`` records. Every later release must be able to read it."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt

from qphead.backends.base import MAX_SHOTS

FORMAT_VERSION = 3

Kind = Literal["fake", "simulator", "ibm", "provider"]
PAID_KINDS = ("ibm", "provider")
# A job id becomes part of a URL that the API token is sent to, so it may not alter the path.
JobId = Annotated[str, Field(pattern=r"^[^/\\?#%]+$")]


class Address(BaseModel):
    """How to find a device again. It holds no credentials.

    Attributes:
        name: The device's name.
        kind: "fake" and "ibm" devices are found by name. "simulator" and "provider" stand for
            objects that only the submitting process has.
        num_qubits: Its size.
        instance: The IBM instance that the latest jobs were sent to, and that is searched first.
    """

    name: str
    kind: Kind
    num_qubits: int
    instance: str | None = None

    @property
    def paid(self) -> bool:
        return self.kind in PAID_KINDS

    @property
    def found_by_name(self) -> bool:
        return self.kind in ("fake", "ibm")


class Sampling(BaseModel):
    """The options of the Sampler."""

    shots: Annotated[int, Field(gt=0, le=MAX_SHOTS)]
    twirling: bool
    dynamical_decoupling: bool


class Request(BaseModel):
    """What was asked for. With the features and weights, it identifies a repeated submission.

    Attributes:
        circuits: A digest of the head's circuits and observables.
        shape: The shape of the result.
    """

    device: str
    sampling: Sampling
    readout_correction: bool
    rescaling: bool
    gap: int
    max_readout_error: float = 0.05
    circuits: str
    shape: tuple[PositiveInt, ...]


class Attempt(BaseModel):
    """One submission of a job. The tag is recorded before it is made, and the id after.

    Attributes:
        started: Unix time.
        max_seconds: The QPU time after which a real device was told to stop it.
        failure: Why the attempt will give no result, once that is known.
        qpu_seconds: What the service charged, once the result is in.
        latency_seconds: From submission to result.
    """

    tag: str
    started: FiniteFloat
    max_seconds: Annotated[int, Field(gt=0, lt=2**53)] | None = None
    job_id: JobId | None = None
    failure: str | None = None
    qpu_seconds: FiniteFloat | None = None
    latency_seconds: FiniteFloat | None = None


class Job(BaseModel):
    """One Runtime job: a part of the submission that fits within the limits on a job.

    Attributes:
        sections: For each `Pub` in it, the index of the pub, and the start and stop of its rounds.
    """

    sections: list[tuple[NonNegativeInt, NonNegativeInt, PositiveInt]]
    executions: int
    estimated_seconds: Annotated[FiniteFloat, Field(gt=0)]
    attempts: list[Attempt] = []


class Manifest(BaseModel):
    """The content of ``job.json``.

    Attributes:
        seed: Fixes the samples of a simulated device.
        preparation_fidelity: As in ``JobResult``.
    """

    format_version: int = FORMAT_VERSION
    address: Address
    request: Request
    seed: NonNegativeInt
    jobs: list[Job]
    preparation_fidelity: Annotated[float, Field(ge=0, le=1)] = 1.0
