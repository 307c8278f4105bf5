"""Distributed training under ``torchrun``. Every function also works in a single process."""

import atexit
import importlib
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

T = TypeVar("T")

# The others wait while the first process fills a cache.
_TIMEOUT = timedelta(hours=12)


def world_size() -> int:
    """Return the number of processes in the group."""
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    """Return this process's rank, counted from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def launched() -> bool:
    """Return whether ``torchrun``, or a launcher like it, started this process."""
    return {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


def join(device: torch.device) -> None:
    """Initialise the process group, if a launcher started this process and it has none yet.

    The group lasts until the process ends: a second one would find the first's stale addresses.
    """
    if dist.is_initialized() or not launched():
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Torch imports this module later, and its default arguments would then keep the group alive.
    # The group's threads would outlast `_leave`, and now and then abort Python as it exits.
    importlib.import_module("torch.distributed.nn")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    atexit.register(_leave)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def share_of(count: int) -> slice:
    """Return this process's part of ``count`` items. Each item is in exactly one part."""
    return slice(count * rank() // world_size(), count * (rank() + 1) // world_size())


def gathered(part: Tensor) -> Tensor:
    """Join all processes' rows in rank order. No gradient flows through the result."""
    if world_size() == 1:
        return part
    lengths = [part.new_zeros((), dtype=torch.int64) for _ in range(world_size())]
    dist.all_gather(lengths, part.new_tensor(len(part), dtype=torch.int64))
    padded = part.new_zeros(max(map(int, lengths)), *part.shape[1:])
    padded[: len(part)] = part.detach()
    parts = [torch.empty_like(padded) for _ in lengths]
    dist.all_gather(parts, padded)
    return torch.cat([each[: int(length)] for each, length in zip(parts, lengths, strict=True)])


def weight_of(count: Tensor | int) -> float:
    """Return the weight of this process's mean over ``count`` items in the mean of all processes.

    DistributedDataParallel averages gradients as if each process had as many items.
    """
    if world_size() == 1:
        return 1.0
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"
    total = torch.tensor(float(count), dtype=torch.float64, device=device)
    dist.all_reduce(total)
    return world_size() * float(count) / (float(total) or 1)


def on_each(work: Callable[[], T]) -> list[T]:
    """Run ``work`` on every process and gather the results. An input error is raised on all."""
    if world_size() == 1:
        return [work()]
    outcome: tuple[Any, Exception | None]
    try:
        outcome = work(), None
    except (ValueError, OSError) as error:
        outcome = None, error
    outcomes: list[Any] = [None] * world_size()
    dist.all_gather_object(outcomes, outcome)
    for _, failure in outcomes:
        if failure is not None:
            raise failure
    return [result for result, _ in outcomes]


def on_first(work: Callable[[], T]) -> T:
    """Run ``work`` on rank 0 only, and send its result or its error to every process."""
    results: list[Any] = on_each(work if rank() == 0 else lambda: None)
    return results[0]
