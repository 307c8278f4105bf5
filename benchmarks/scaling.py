"""Time and memory of the exact backend as circuits grow: ``python -m benchmarks.scaling``.

Each size runs in a fresh process. With ``--device cuda``, memory is that of the GPU.
"""

import argparse
import statistics
import time

import torch

from benchmarks.processes import in_fresh_process, peak_bytes
from qphead import QuantumLayer

# Qubits, layers, heads, batch.
SIZES = [
    (4, 2, 4, 128),
    (4, 20, 4, 128),
    (4, 2, 4, 40_960),
    (8, 4, 4, 128),
    (8, 40, 4, 128),
    (12, 6, 4, 1),
    (16, 2, 1, 64),
    (16, 20, 1, 64),
    (20, 2, 1, 4),
]


def measure(size: tuple[int, int, int, int], device: str) -> str:
    """Return one row of the table, for amplitude encoding and SEL."""

    def seconds(start: float) -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    start = time.perf_counter()
    layer = QuantumLayer(*size[:3], seed=0).to(device)
    x = torch.randn(size[3], layer.in_features, device=device, requires_grad=True)
    layer(x).sum().backward()
    first, times = seconds(start), list[float]()
    while sum(times) < 0.5:
        start = time.perf_counter()
        layer(x).sum().backward()
        times.append(seconds(start))
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else peak_bytes()
    figures = f"{1e3 * statistics.median(times):,.2f} | {first:.2f} | {peak / 2**20:,.0f}"
    return f"| {' | '.join(f'{each:,}' for each in size)} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        parser.exit(
            1, "PyTorch finds no CUDA device. This needs a GPU and a CUDA build of torch.\n"
        )
    print(
        "| Qubits | Layers | Heads | Batch | Median (ms) | Build and first call (s) | Peak (MB) |"
    )
    print("| ---: " * 7 + "|")
    in_fresh_process(measure, SIZES[0], device)  # This puts the kernels into the disk cache.
    for size in SIZES:
        print(in_fresh_process(measure, size, device), flush=True)


if __name__ == "__main__":
    main()
