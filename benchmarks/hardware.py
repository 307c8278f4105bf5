"""Measure the device backends on FakeFez: ``python -m benchmarks.hardware PART``.

errors       The outputs' error by the plain route, and with each kind of mitigation.
coverage     How often 95% intervals hold the exact value, and the forecast error, on three devices.
speed        The time of a call on a simulated device.
model        The noise-aware backend against Aer, and its time against the exact backend's.
fine-tuning  What training on the noise-aware backend gains: needs --run and --data.
"""

import argparse
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from statistics import fmean, median, stdev

import numpy as np
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import StatePreparation
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeFez
from torch import Tensor

from qphead import QuantumLayer, backends, experiments
from qphead.cli.output import print_table
from qphead.experiments.hardware import Trial, report
from qphead.experiments.inputs.pairs import quantum_head
from sgg_backbone import load_dataset

SHOTS = 20_000
UNMITIGATED = {"readout_correction": False, "rescaling": False}
# No two qubits of the chip are this far apart, so only the best tile is left.
ALONE = {"gap": 156}
ROUTES = {
    "best tile, raw": ALONE | UNMITIGATED,
    "best tile, corrected": ALONE,
    "tiled, raw": UNMITIGATED,
    "tiled, readout correction alone": {"rescaling": False},
    "tiled, rescaling alone": {"readout_correction": False},
    "tiled, both (the default)": {},
    "tiled, both, and twirling": {"twirling": True},
    "tiled, both, and decoupling": {"dynamical_decoupling": True},
}


def features(rows: int, layer: QuantumLayer) -> Tensor:
    return torch.randn(rows, layer.in_features, generator=torch.Generator().manual_seed(0))


def rmse(first: Tensor, second: Tensor) -> str:
    return f"{(first - second).square().mean().sqrt():.4f}"


def plain_route(layer: QuantumLayer, x: Tensor) -> tuple[Tensor, list[int]]:
    """Run StatePreparation and the ansatz, transpiled at level 3; return ⟨Z⟩ and the CZ counts."""
    weights, circuits = layer.weight.detach().view(layer.num_heads, -1).tolist(), []
    for index, row in enumerate(x.view(-1, 16).double().numpy()):
        circuit = QuantumCircuit(4)
        circuit.append(StatePreparation(row, normalize=True), [3, 2, 1, 0])
        circuit.compose(layer.ansatz.assign_parameters(weights[index % len(weights)]), inplace=True)
        circuit.measure_all()
        circuits.append(circuit)
    compiled = transpile(circuits, FakeFez(), optimization_level=3, seed_transpiler=0)
    simulator = AerSimulator.from_backend(FakeFez(), method="density_matrix")
    values = [
        sum(
            count * np.array([1 - 2 * int(bit) for bit in bits[::-1]])
            for bits, count in found.items()
        )
        for found in simulator.run(compiled, shots=SHOTS, seed_simulator=0).result().get_counts()
    ]
    gates = [each.count_ops()["cz"] for each in compiled]
    return torch.from_numpy(np.array(values) / SHOTS).view(len(x), -1), gates


@torch.no_grad()
def errors() -> None:
    layer = QuantumLayer(seed=0)
    x = features(25, layer)
    exact = layer(x)

    def row(name: str, gates: object, values: Tensor) -> list[object]:
        slope = (values * exact).sum() / exact.square().sum()
        return [name, gates, rmse(values, exact), f"{slope:.3f}"]

    values, gates = plain_route(layer, x)
    rows = [row("plain route", f"{min(gates)} to {max(gates)}", values)]
    for name, options in ROUTES.items():
        device = layer.with_backend("fake_fez", shots=SHOTS, **options)
        rows.append(row(name, backends.plan(device, x).two_qubit_gates_per_head, device(x)))
    print_table(["route", "CZ", "RMSE", "slope"], rows, f"100 heads at {SHOTS:,} shots")


@torch.no_grad()
def coverage(shots: int) -> None:
    rows = []
    for device in ("fake_fez", "fake_kingston", "fake_torino"):
        for num_qubits, samples in ((4, 50), (6, 25), (8, 12)):
            layer = QuantumLayer(num_qubits, seed=0)
            x, remote = features(samples, layer), layer.with_backend(device, shots=shots)
            with tempfile.TemporaryDirectory() as folder:
                result = backends.collect(backends.submit(remote, x, out=folder))
            covered = ((result.values - layer(x)).abs() < 1.96 * result.errors).float().mean()
            planned = backends.plan(remote, x)
            assert planned.forecast is not None
            errors = rmse(result.values, layer(x)), f"{planned.forecast.error:.4f}"
            rows.append([device, num_qubits, f"{planned.signal:.2f}", f"{covered:.1%}", *errors])
    columns = ["device", "qubits", "signal", "covered", "RMSE", "forecast"]
    print_table(columns, rows, f"Amplitude heads with two SEL layers, at {shots:,} shots")


@torch.no_grad()
def speed() -> None:
    rows = []
    for name, layer, calls in (
        ("4 qubits, amplitude", QuantumLayer(seed=0), ("first", "later")),
        ("10 qubits, angle", QuantumLayer(10, encoding="angle", seed=0), ("first",)),
    ):
        device, x = layer.with_backend("fake_fez"), features(20, layer)
        # Numba loads its kernels once for a process, whatever the backend.
        layer(x)
        for call in calls:
            began = time.perf_counter(), time.process_time()
            device(x)
            seconds = time.perf_counter() - began[0], time.process_time() - began[1]
            rows.append([name, call, *(f"{each:.2f}" for each in seconds)])
    print_table(["head", "call", "seconds", "CPU seconds"], rows, "20 samples, 4 heads, fake_fez")


def milliseconds(layer: QuantumLayer, x: Tensor) -> float:
    def step() -> None:
        torch.autograd.grad(layer(x).sum(), (x, layer.weight))

    step()
    return 1e3 * median(timeit.repeat(step, number=10, repeat=15)) / 10


def model() -> None:
    rows = []
    for name, make in {
        "amplitude, SEL": QuantumLayer,
        "amplitude, SEL, parities": partial(QuantumLayer, observables="parities"),
        "angle, BEL": partial(QuantumLayer, encoding="angle", ansatz="bel"),
    }.items():
        layer = make(seed=0)
        x = features(50, layer)
        raw = layer.with_backend("fake_fez", shots=SHOTS, **UNMITIGATED)(x)
        mean = layer.with_backend(backends.NoiseAwareBackend("fake_fez", shots=None))(x)
        times = [
            " / ".join(
                f"{milliseconds(each, features(batch, layer).requires_grad_()):.2f}"
                for each in (layer.with_backend("noisy_fez"), layer)
            )
            for batch in (128, 4096)
        ]
        rows.append([name, rmse(mean, raw), rmse(layer(x), raw), *times])
    columns = ["head", "model RMSE", "exact RMSE", "ms at 128", "ms at 4096"]
    print_table(columns, rows, f"Against Aer's raw values at {SHOTS:,} shots; noise-aware / exact")


def fine_tuning(run: Path, data: Path, epochs: int, seeds: int) -> None:
    dataset, base = load_dataset(data), experiments.RunFolder(run).config()
    # A fixed balance keeps its choice on validation from drowning the differences.
    settings = {
        "start_from": str(run),
        "balance": experiments.load(run).balance,
        "training.epochs": epochs,
        "training.validations": 1,
        "training.learning_rate": base.training.learning_rate / 10,
    }
    accuracies = {"exact": "exact_accuracy", "raw": "raw_accuracy", "corrected": "accuracy"}

    def scores(folder: str | Path, seed: int) -> list[float]:
        trained = experiments.load(folder)
        with tempfile.TemporaryDirectory() as jobs:
            Trial(trained, dataset, "fake_fez", seed=seed).submit(jobs)
            figures = report(jobs, backends.collect(jobs))
        found = [figures[name] for name in accuracies.values()]
        found.append(experiments.evaluate(trained, dataset)["F@100"])
        trained.backbone.head = quantum_head(trained.head).with_backend("noisy_fez", seed=seed)
        found.append(experiments.evaluate(trained, dataset)["F@100"])
        return [100 * each for each in found]

    results = {"none": [scores(run, seed) for seed in range(seeds)]}
    for backend in ("exact", "noisy_fez"):
        for seed in range(seeds):
            config = experiments.configure(settings | {"backend": backend, "seed": seed}, base=base)
            with tempfile.TemporaryDirectory() as folder:
                experiments.train(dataset, folder, config)
                results.setdefault(backend, []).append(scores(folder, seed))
    rows = [
        [name, *(f"{fmean(each):.1f} ± {stdev(each):.1f}" for each in zip(*found, strict=True))]
        for name, found in results.items()
    ]
    columns = ["tuned on", *accuracies, "F@100", "F@100, noisy"]
    print_table(columns, rows, f"Test accuracy on 1,000 pairs, and F@100; {seeds} seeds")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["errors", "coverage", "speed", "model", "fine-tuning"])
    parser.add_argument("--run", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shots", type=int, default=16_384)
    arguments = parser.parse_args()
    if arguments.part == "coverage":
        coverage(arguments.shots)
    elif arguments.part != "fine-tuning":
        {"errors": errors, "speed": speed, "model": model}[arguments.part]()
    elif arguments.run and arguments.data:
        fine_tuning(arguments.run, arguments.data, arguments.epochs, arguments.seeds)
    else:
        parser.error("fine-tuning needs --run and --data")


if __name__ == "__main__":
    main()
