"""Run the parts of a call side by side. Threads sleep while they wait, and so never spin."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "qphead")


# A child process has none of its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_all(function: Callable[..., None], calls: Sequence[tuple]) -> None:
    """Call ``function`` with each of ``calls``, the first in this thread.

    This thread then also does the calls that no other has begun, as when the cores are busy.
    """
    futures: dict[int, Future] = {}
    # While the interpreter shuts down, the pool takes no more work.
    with suppress(RuntimeError):
        for index in range(1, len(calls)):
            futures[index] = _pool().submit(function, *calls[index])
    for index, arguments in enumerate(calls):
        if index not in futures or futures[index].cancel():
            futures.pop(index, None)
            function(*arguments)
    for future in futures.values():
        future.result()
