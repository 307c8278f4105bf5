"""Permission to spend QPU time."""

import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

# A job may overrun its estimate this many times before the service is told to stop it.
OVERRUN = 3.0

Confirm = Callable[[float], bool]


class BudgetError(ValueError):
    """Work for a real device was not sent, as no budget or confirmation covers it."""


def check_budget(seconds: object) -> None:
    """Refuse a budget that would limit nothing, such as NaN or infinity."""
    if seconds is not None and not (isinstance(seconds, Real) and 0 <= float(seconds) < math.inf):
        raise ValueError(f"max_qpu_seconds must be a finite number ≥ 0, but it is {seconds!r}.")


class Ledger:
    """The QPU seconds charged to one budget, which all copies of a layer share.

    A copy in another process could not see the charges, so it may spend nothing.
    """

    def __init__(self, owned: bool = True) -> None:
        self.spent = 0.0
        self._process = os.getpid() if owned else None
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Ledger":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Ledger, (False,)

    def charge(self, seconds: float, limit: float = math.inf) -> float:
        """Charge ``seconds`` if they fit within ``limit``, and return what was left before."""
        if self._process != os.getpid():
            raise BudgetError(
                "This layer was copied from another process or a file, and its QPU budget stayed "
                "behind. Give it one with with_backend(name, max_qpu_seconds=...)."
            )
        with self._lock:
            left = limit - self.spent
            if seconds > left:
                raise BudgetError(
                    f"This takes about {seconds:.1f} QPU seconds, but {max(left, 0):.1f} of the "
                    f"budget of {limit:g} are left. Nothing was sent. Raise max_qpu_seconds, or "
                    'use fewer samples or shots, or gradient="spsa".'
                )
            self.spent += seconds
        return left


@dataclass(frozen=True)
class Permission:
    """A budget of ``limit`` seconds or, without one, a question to ask before each submission."""

    ledger: Ledger
    limit: float | None
    confirm: Confirm | None = None

    def __post_init__(self) -> None:
        check_budget(self.limit)

    def require(self, device: str) -> None:
        """Raise if nothing at all could be granted."""
        if self.limit is None and self.confirm is None:
            raise BudgetError(
                f"{device} is a real device, whose time costs money or quota, and no budget was "
                "given. Nothing was sent. See the cost with qphead.backends.plan, then allow it "
                "with max_qpu_seconds=..., or try a simulated device such as 'fake_fez'."
            )

    def grant(self, device: str, seconds: float) -> float:
        """Charge an estimate, and return the factor by which the jobs may exceed theirs."""
        self.require(device)
        if self.limit is not None:
            return min(OVERRUN, self.ledger.charge(seconds, self.limit) / seconds)
        if not (self.confirm and self.confirm(seconds)):
            raise BudgetError(
                f"Not confirmed, so nothing was sent to {device}. Give --yes or a budget."
            )
        self.ledger.charge(seconds)
        return OVERRUN
