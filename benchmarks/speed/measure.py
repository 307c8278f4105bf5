"""Time one contender on one case. Each runs in a fresh process, so that its memory is its own."""

import dataclasses
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.speed.cases import Case
from benchmarks.speed.contenders import CONTENDERS
from qphead.backends.exact.memory import warm_allocator


def samples_timed(name: str, case: Case) -> int:
    """Two peers run sample after sample, so their time on the first few is scaled to the batch."""
    slow_loading = case.loads_amplitudes and case.num_qubits > 4
    few = {"lightning.qubit": 2 if slow_loading else 16, "EstimatorQNN": 1}
    return min(case.batch, few.get(name, case.batch))


def takes_part(name: str, case: Case) -> bool:
    """Leave out what takes many seconds for one sample."""
    if name == "EstimatorQNN":
        return case.num_qubits <= 4 and case.batch == 128
    if name == "lightning.qubit":
        return case.num_qubits <= 8 or not case.loads_amplitudes
    return True


def measure(name: str, case: Case) -> dict[str, Any]:
    """Return the times and the memory. A peer whose results differ from ours is an error."""
    rows = samples_timed(name, case)
    x, weights, direction = case.arrays()
    timed, arrays = dataclasses.replace(case, batch=rows), (x[:rows], weights, direction[:rows])
    # The first backward pass of a process imports much of torch, whoever makes it.
    leaf = torch.ones(1, requires_grad=True)
    torch.autograd.grad(leaf * 2, leaf, torch.ones(1))
    warm_allocator()  # qphead does this for itself, so the peers get it too.
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    run = CONTENDERS[name](timed, arrays)
    results = run()
    first = time.perf_counter() - start
    # Only JAX's first call differs much from the rest, and slow peers are not worth many calls.
    median = median_seconds(run, calls=1 if first > 1 and name != "TensorCircuit" else 3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    row = {"ms": 1e3 * median * case.batch / rows, "first_s": first, "peak_mb": peak / 2**20}
    if name == "qphead":
        return row | {"products_ms": 1e3 * median_seconds(_bare_products(run), calls=3)}
    for found, ours in zip(results, CONTENDERS["qphead"](timed, arrays)(), strict=True):
        ours = ours.numpy().ravel()
        tolerance = 1e-4 * max(1, np.abs(ours).max())
        np.testing.assert_allclose(np.asarray(found).ravel(), ours, atol=tolerance, err_msg=name)
    return row


def median_seconds(run: Callable[[], object], calls: int) -> float:
    """Return the median of at least ``calls`` calls, and of as many as fit in 0.25 s."""
    times: list[float] = []
    end = time.perf_counter() + 0.25
    while len(times) < calls or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _bare_products(run: Callable[[], object]) -> Callable[[], object]:
    """Return a function that does only the matrix products of ``run``, into ready buffers."""
    products, distinct = [], {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(
            self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = operator(*args, **(kwargs or {}))
            if operator in (torch.ops.aten.mm.default, torch.ops.aten.bmm.default):
                key = tuple((each.shape, each.stride(), each.dtype) for each in args)
                products.append(distinct.setdefault(key, (*args, torch.empty_like(result))))
            return result

    with Recorder():
        run()

    @torch.no_grad()
    def replay() -> None:
        for left, right, out in products:
            (torch.mm if left.ndim == 2 else torch.bmm)(left, right, out=out)

    return replay
