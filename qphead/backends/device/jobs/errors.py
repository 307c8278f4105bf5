"""Errors of failed or refused jobs, and retries with backoff for rate limits."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    stop_before_delay,
    wait_exponential,
)

T = TypeVar("T")

# IBM counts requests by the minute. These attempts span about ten minutes.
_BACKOFF, _ATTEMPTS = wait_exponential(max=60), 15


class JobError(OSError):
    """Some jobs failed, were refused or were never sent. The counts of the others are saved."""


class RefusalError(JobError):
    """A request was turned down, and so is known to have had no effect."""


class RateLimitError(RefusalError):
    """A request was turned down for now; ``retry_after`` is the wait that the service asks for."""

    retry_after: float | None = None


def patiently(call: Callable[[], T], deadline: float = math.inf) -> T:
    """Return ``call()``, waiting out rate limits up to ``deadline`` on the monotonic clock."""
    return Retrying(
        retry=retry_if_exception_type(RateLimitError),
        wait=_wait,
        stop=stop_after_attempt(_ATTEMPTS) | stop_before_delay(deadline - time.monotonic()),
        reraise=True,
    )(call)


def _wait(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return getattr(error, "retry_after", None) or _BACKOFF(state)
