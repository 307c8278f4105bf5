"""Budgets of QPU time: what has been spent, what is reserved, and what may be sent."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

# A job may overrun its estimate this many times before the service is told to stop it.
OVERRUN = 3.0
# The final cost of a job whose service does not give it in seconds.
UNKNOWN_COST = math.inf

Confirm = Callable[[float], bool]


class BudgetError(ValueError):
    """Work for a real device was not sent, as no budget or confirmation covers it."""


def check_budget(seconds: object) -> None:
    """Refuse a budget that would limit nothing, such as NaN or infinity."""
    if seconds is not None and not (isinstance(seconds, Real) and 0 <= float(seconds) < math.inf):
        raise ValueError(f"max_qpu_seconds must be a finite number ≥ 0, but it is {seconds!r}.")


@dataclass(eq=False)
class Allowance:
    """The QPU seconds that one job may use. All are reserved until its real cost is known.

    Attributes:
        estimate: The seconds that were charged for it.
        most: The seconds after which the service is told to stop it.
        usage: Returns the job's final cost, which may be ``UNKNOWN_COST``, or ``None`` while there
            is none. It is set once the submission is over.
    """

    estimate: float
    most: int
    usage: Callable[[], float | None] | None = None


class Ledger:
    """The QPU seconds charged to one budget, which all copies of a layer share.

    A copy in another process could not see the charges, so it may spend nothing.
    """

    def __init__(self, owned: bool = True) -> None:
        self.spent = 0.0
        # The most that a job has taken so far, in units of its estimate.
        self._overrun = 1.0
        self._open: list[Allowance] = []
        self._process = os.getpid() if owned else None
        self._lock = threading.RLock()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Ledger":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Ledger, (False,)

    def reserve(self, estimates: Sequence[float], limit: float = math.inf) -> list[Allowance]:
        """Charge these jobs, all or none, and allow each an overrun that fits within ``limit``."""
        if self._process != os.getpid():
            raise BudgetError(
                "This layer was copied from another process or a file, and its QPU budget stayed "
                "behind. Give it one with with_backend(name, max_qpu_seconds=...)."
            )
        with self._lock:
            self.settle()
            held = sum(each.most - each.estimate for each in self._open)
            seconds, left = sum(estimates), limit - self.spent - held
            # A job whose limit is too tight would be stopped, paid for and without a result.
            needed = round(self._overrun * seconds, 6)
            if needed > left:
                aside = f", as {held:.0f} are set aside until earlier jobs end" if held else ""
                more = f" ({needed:.1f} at the pace of earlier jobs)" if needed > seconds else ""
                raise BudgetError(
                    f"This takes about {seconds:.1f} QPU seconds{more}, but {max(left, 0):.1f} of "
                    f"the budget of {limit:g} are left{aside}. Nothing was sent. Raise "
                    'max_qpu_seconds, or use fewer samples or shots, or gradient="spsa".'
                )
            total = min(OVERRUN * seconds, left)
            allowances = [Allowance(each, math.floor(each * total / seconds)) for each in estimates]
            self.spent += seconds
            self._open += allowances
        return allowances

    def refund(self, allowance: Allowance) -> None:
        """Take back the charge for a job that is known not to have been created."""
        with self._lock:
            if allowance in self._open:
                self._open.remove(allowance)
                self.spent -= allowance.estimate

    def settle(self) -> None:
        """Charge ended jobs for any time beyond their estimates, and release their reservations.

        A job whose cost is unknown is charged all that it was allowed.
        """
        with self._lock:
            for each in list(self._open):
                # While the service cannot be asked, the time stays set aside.
                with suppress(OSError):
                    if each.usage and (used := each.usage()) is not None:
                        if used == UNKNOWN_COST:
                            used = each.most
                        else:
                            self._overrun = min(max(self._overrun, used / each.estimate), OVERRUN)
                        self.spent += max(used - each.estimate, 0)
                        self._open.remove(each)


@dataclass(frozen=True)
class Permission:
    """A budget of ``limit`` seconds or, without one, a question to ask before each submission."""

    ledger: Ledger
    limit: float | None
    confirm: Confirm | None = None

    def __post_init__(self) -> None:
        check_budget(self.limit)

    def require(self, device: str) -> None:
        """Raise unless there is a budget or a way to ask for confirmation."""
        if self.limit is None and self.confirm is None:
            raise BudgetError(
                f"{device} is a real device, whose time costs money or quota, and no budget was "
                "given. Nothing was sent. See the cost with qphead.backends.plan, then allow it "
                "with max_qpu_seconds=..., or try a simulated device such as 'fake_fez'."
            )

    def grant(self, device: str, estimates: Sequence[float]) -> list[Allowance]:
        """Charge the estimates of some jobs, and return what each may take."""
        self.require(device)
        if self.limit is not None:
            return self.ledger.reserve(estimates, self.limit)
        if not (self.confirm and self.confirm(sum(estimates))):
            raise BudgetError(
                f"Not confirmed, so nothing was sent to {device}. Give --yes or a budget."
            )
        return self.ledger.reserve(estimates)

    def ahead(self, device: str, estimates: Sequence[float]) -> "Permission":
        """Ask or refuse now, and charge nothing. The result does not ask again for this much."""
        for allowance in self.grant(device, estimates):
            self.ledger.refund(allowance)
        ask = self.confirm
        return replace(self, confirm=ask and (lambda time: time <= sum(estimates) or ask(time)))
