"""Compile the kernels once on a machine, and keep the machine code in Numba's cache."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

from qphead.backends.exact.kernels.vectors import vector_bytes

# The kernels allocate nothing, so they need no reference counts. Division by zero gives NaN.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Any:
    """Mark a function that only other kernels call, to be compiled once for each precision."""
    return register_jitable(**_OPTIONS)(function)


def _source_digest() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


class _Announcement(event.Listener):
    def __init__(self, precision: str) -> None:
        self._line = f"qphead: compiling the {precision} kernels for this machine, once.\n"

    def on_start(self, _: Any) -> None:
        if self._line and sys.stderr:
            sys.stderr.write(self._line)
        self._line = ""

    def on_end(self, _: Any) -> None:
        pass


def entry_point(function: Callable[..., None], example: tuple, precision: str) -> Any:
    """Return ``function`` compiled for arguments of the types of ``example``.

    The result does not check its arguments' types, which saves most of the time of a small call.
    """
    # Numba names its cache files after the function, and notices changes to that one file alone.
    # With a name for each version, no interrupted write can make it load another one's code.
    name = f"{function.__name__}_{precision}_{vector_bytes()}_{_source_digest()}"
    function = FunctionType(function.__code__, function.__globals__)
    function.__qualname__, signature = name, tuple(map(numba.typeof, example))
    dispatcher = numba.njit(**_OPTIONS)(function)
    with event.install_listener("numba:compile", _Announcement(precision)):
        # The package's folder and the user's cache may both be read-only, or the disk full.
        with suppress(RuntimeError, OSError):
            dispatcher.enable_caching()
            try:
                return dispatcher.compile(signature)
            except (pickle.UnpicklingError, EOFError, ValueError):
                dispatcher.recompile()  # This empties a damaged cache.
                return dispatcher.compile(signature)
        return numba.njit(**_OPTIONS)(function).compile(signature)
