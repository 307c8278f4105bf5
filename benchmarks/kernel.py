"""Time the kernel and the metric: ``python -m benchmarks.kernel [speed] [memory] [metric]``.

speed: ``FidelityKernel`` beside Qiskit's ``FidelityStatevectorKernel``, for ``zz_feature_map(10)``.
memory: large Gram matrices, each in a process of its own.
metric: ``metric_tensor`` beside PennyLane's two full metrics, for angle encoding and SEL layers.

Everything is float64, and each result is compared with the peer's.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from qiskit.circuit.library import zz_feature_map

from benchmarks.processes import in_fresh_process, peak_bytes, run_parts
from qphead import QuantumLayer
from qphead.cli.output import print_table
from qphead.diagnostics import metric_tensor
from qphead.estimators import FidelityKernel


def _best(call: Callable[[], Any], seconds: float = 1.0) -> tuple[float, np.ndarray]:
    """Return the least milliseconds of the calls that fit in ``seconds``, and the result."""
    times: list[float] = []
    while sum(times) < seconds:
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return 1e3 * min(times), np.asarray(result)


def _points(count: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0, 1, (count, width))


def speed() -> None:
    """Print the time of a call, and that of making a kernel and calling it once."""
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    circuit, x = zz_feature_map(10), _points(400, 10)
    kernel = FidelityKernel(circuit)
    kernel(x)
    peer, expected = _best(partial(FidelityStatevectorKernel(feature_map=circuit).evaluate, x), 8)
    rows = [["FidelityStatevectorKernel", f"{peer:,.0f}", "1", ""]]
    for name, call in [
        ("FidelityKernel", lambda: kernel(x)),
        ("FidelityKernel, made and compiled each time", lambda: FidelityKernel(circuit)(x)),
    ]:
        took, found = _best(call)
        rows.append(
            [name, f"{took:.1f}", f"{peer / took:.0f}", f"{abs(found - expected).max():.0e}"]
        )
    print_table(["Kernel", "ms", "Times as fast", "Difference"], rows, "400 points, 10 qubits")


def _large(count: int, num_qubits: int) -> list[str]:
    kernel, x = FidelityKernel(zz_feature_map(num_qubits)), _points(count, num_qubits)
    kernel(x[:8])
    before, began = peak_bytes(), time.perf_counter()
    size = kernel(x).nbytes
    took = time.perf_counter() - began
    megabytes = (f"{each / 1e6:,.0f}" for each in (before, size, peak_bytes()))
    return [f"{count:,}", str(num_qubits), f"{took:.1f}", *megabytes]


def memory() -> None:
    """Print the peak of the whole process, beside what it held before and the matrix's own size."""
    rows = [in_fresh_process(_large, *size) for size in [(10_000, 10), (200, 18)]]
    columns = ["Points", "Qubits", "s", "MB before", "MB of the matrix", "Peak MB"]
    print_table(columns, rows, "Large Gram matrices")


def _pennylane(method: str, x: np.ndarray, weights: np.ndarray) -> Callable[[], np.ndarray]:
    import pennylane as qml

    wires = range(x.shape[1])
    device = "lightning.qubit" if method == "hadamard" else "default.qubit"

    @qml.qnode(qml.device(device, wires=len(wires) + (method == "hadamard")))
    def circuit(weights: np.ndarray, features: list[float]) -> object:
        for wire, angle in enumerate(features):
            qml.RX(angle, wire)
        qml.StronglyEntanglingLayers(weights, wires)
        return qml.expval(qml.Z(0))

    transform = qml.metric_tensor if method == "hadamard" else qml.adjoint_metric_tensor
    function, trained = transform(circuit), qml.numpy.array(weights)
    shape = weights.size, weights.size
    return lambda: np.mean([function(trained, row) for row in x.tolist()], axis=0).reshape(shape)


def metric() -> None:
    """Print the time of a batch's mean metric. The adjoint method, the slower, runs only once."""
    rows: list[list[str]] = []
    for num_qubits, num_layers, batch in [(4, 2, 1), (4, 2, 32), (8, 2, 1), (12, 2, 1)]:
        layer = QuantumLayer(num_qubits, num_layers, 1, "angle", seed=0).double()
        x = _points(batch, num_qubits)
        weights = layer.weight.detach().numpy().reshape(num_layers, num_qubits, 3)
        metric_tensor(layer, x)
        ours, found = _best(partial(metric_tensor, layer, torch.from_numpy(x)), 0.3)
        methods = ["hadamard"] if rows else ["hadamard", "adjoint"]
        times, results = zip(*(_best(_pennylane(m, x, weights)) for m in methods), strict=True)
        peers = [*(f"{each:,.0f}" for each in times), ""][:2]
        figures = f"{min(times) / ours:,.0f}", f"{np.abs(results - found).max():.0e}"
        rows.append([f"{num_qubits}, {num_layers}, {batch}", f"{ours:.2f}", *peers, *figures])
    columns = ["Qubits, layers, batch", "qphead", "qml.metric_tensor", "adjoint_metric_tensor"]
    print_table([*columns, "Times as fast", "Difference"], rows, "The metric, in ms")


if __name__ == "__main__":
    run_parts(__doc__, speed, memory, metric)
