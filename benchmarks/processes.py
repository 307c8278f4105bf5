"""A benchmark's process: its command line, and fresh ones whose peak memory is a case's own."""

import argparse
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


def run_parts(description: str | None, *parts: Callable[[], None]) -> None:
    """Call the functions that the command line names, or all of them."""
    named = {each.__name__: each for each in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(named))
    chosen = parser.parse_args().parts
    if unknown := set(chosen) - set(named):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(named)}")
    for name in chosen:
        named[name]()
