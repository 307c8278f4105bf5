"""Fresh processes, so that a case's peak memory is its own."""

import multiprocessing
import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def in_fresh_process(job: Callable[..., Any], *arguments: Any, folder: Path = Path()) -> Any:
    """Return ``job(*arguments)``, run in ``folder``."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, os.chdir, (folder,)) as pool:
        return pool.submit(job, *arguments).result()


def peak_bytes(usage: resource.struct_rusage | None = None) -> int:
    """Return the peak memory in ``usage``; by default, this process's."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
