"""The options of a device backend, and their checks."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from qiskit_ibm_runtime import IBMBackend

from qphead.arguments import whole_number
from qphead.backends.device.compile.tiles import GOOD, WORKING
from qphead.backends.device.executors.lookup import Device, check_device, is_simulated
from qphead.backends.device.jobs.budget import Ledger, check_budget
from qphead.backends.device.jobs.limits import MAX_EXECUTIONS
from qphead.backends.device.noise.noise_models import check_noise_model
from qphead.backends.qml.connector import CircuitBackend

DEFAULT_SHOTS = 1024
_JOBS_DIR = "~/.qphead/jobs"


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(CircuitBackend):
    """The fields of ``DeviceBackend``, which describes them."""

    device: Device = field(kw_only=False)
    shots: int = DEFAULT_SHOTS
    max_qpu_seconds: float | None = None
    gap: int = 0
    max_readout_error: float = GOOD
    readout_correction: bool = True
    rescaling: bool = True
    twirling: bool = False
    dynamical_decoupling: bool = False
    jobs_dir: str | Path = field(default_factory=lambda: Path(os.getenv("QPHEAD_JOBS", _JOBS_DIR)))
    ledger: Ledger = field(default_factory=Ledger, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("On a device, shots", self.shots, most=MAX_EXECUTIONS)
        whole_number("gap", self.gap, least=0)
        bound = self.max_readout_error
        if not (isinstance(bound, int | float) and GOOD <= bound <= WORKING):
            raise ValueError(f"max_readout_error must be from {GOOD} to {WORKING}, not {bound!r}.")
        check_device(self.device)
        check_noise_model(self.device)
        check_budget(self.max_qpu_seconds)
        through_runtime = isinstance(self.device, str | IBMBackend) or is_simulated(self.device)
        if (self.twirling or self.dynamical_decoupling) and not through_runtime:
            raise ValueError(
                "Twirling and dynamical decoupling are done by the IBM Runtime, which does not "
                f"run {self.device}. Turn them off."
            )

    @property
    def spent_qpu_seconds(self) -> float:
        """The estimates so far, each raised to the job's cost or, if unknown, its limit."""
        return self.ledger.spent

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        # A real device's object holds the token, which must not end up in a checkpoint.
        if isinstance(self.device, str) or is_simulated(self.device):
            return vars(self)
        return vars(self) | {"device": self.device.name}
