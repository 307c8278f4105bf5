"""Memory for states, which is reused because mapping it afresh can take longer than simulating."""

from collections import deque
from contextlib import suppress

import numpy as np

from qphead.backends.exact import tuning
from qphead.backends.exact.kernels.vectors import PAGE_BYTES

# The large state and dual of the last call. They are dropped when a call needs another size.
_spare: deque[np.ndarray] = deque(maxlen=2)


def warm_allocator() -> None:
    """Allocate and free one large block, without touching it.

    Until glibc has seen that happen, it hands smaller blocks back to the system when they are
    freed, which doubles the time of a call with a megabyte of outputs.
    """
    np.empty(tuning.REUSED_BYTES[0], np.uint8)


def workspace(size: int, dtype: np.dtype) -> np.ndarray:
    """Return uninitialised memory with room for ``size`` numbers after its first page boundary."""
    size += PAGE_BYTES // 4
    if size * dtype.itemsize > tuning.REUSED_BYTES[0]:
        with suppress(IndexError):
            while True:
                spare = _spare.pop()
                if spare.dtype == dtype and size <= len(spare) <= 2 * size:
                    return spare
    return np.empty(size, dtype)


def give_back(*buffers: np.ndarray) -> None:
    """Keep states for the next call, if they are large. Nothing else may use them any more."""
    least, most = tuning.REUSED_BYTES
    _spare.extend(each for each in buffers if least < each.nbytes <= most)
