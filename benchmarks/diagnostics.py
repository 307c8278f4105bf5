"""Time the diagnostics: ``python -m benchmarks.diagnostics [speed] [sizes] [memory] [errors]``.

speed: expressibility plus entropy at 5,000 pairs, against a loop over Qiskit's ``Statevector`` and
    against PennyLane with parameter broadcasting. All use the same parameters and float64.
sizes: expressibility, entropy and the Fisher information, each alone and with its defaults.
memory: the first two at 14 qubits, and at ten times the pairs, each in a process of its own.
errors: the reported standard errors against the spread over 200 seeds.
"""

import argparse
import math
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from operator import attrgetter
from pathlib import Path

import numpy as np
import torch
from qiskit.quantum_info import Statevector, entropy, partial_trace
from scipy import special, stats

from qphead.arguments import choice
from qphead.circuits import strongly_entangling_layers
from qphead.cli.output import print_table
from qphead.diagnostics import (
    diagnose_circuit,
    entanglement_entropy,
    expressibility,
    fisher_information,
)
from qphead.diagnostics.states import FIGURES

PAIRS = 5000
Figures = tuple[float, float]


def with_qphead(num_qubits: int, num_layers: int, pairs: int = PAIRS) -> Figures:
    """Return the KL divergence and the mean entropy, by two separate calls."""
    circuit = strongly_entangling_layers(num_qubits, num_layers)
    kl = expressibility(circuit, pairs)
    return kl.value, entanglement_entropy(circuit, num_samples=pairs).value


def with_statevector(num_qubits: int, num_layers: int) -> Figures:
    """Bind and simulate one state at a time. The entropy reuses the states of the pairs."""
    circuit = strongly_entangling_layers(num_qubits, num_layers)
    fidelities, entropies = [], []
    for pair in zip(*_draws(num_qubits, num_layers), strict=True):
        first, second = (Statevector(circuit.assign_parameters(each.ravel())) for each in pair)
        fidelities.append(abs(first.inner(second)) ** 2)
        entropies.append(entropy(partial_trace(first, range(num_qubits // 2)), math.e))
    return _kl(np.array(fidelities), num_qubits), float(np.mean(entropies))


def with_pennylane(num_qubits: int, num_layers: int, rows: int) -> Figures:
    """Broadcast ``rows`` parameter sets at a time. The entropy reuses the states of the pairs."""
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=num_qubits), diff_method=None)
    def states(weights: np.ndarray) -> object:
        qml.StronglyEntanglingLayers(weights, range(num_qubits))
        return qml.state()

    first, second = (
        np.concatenate([states(part) for part in np.split(weights, PAIRS // rows)])
        for weights in _draws(num_qubits, num_layers)
    )
    grid = first.reshape(PAIRS, 2 ** (num_qubits // 2), -1)
    spectra = np.linalg.eigvalsh(grid @ grid.conj().mT).clip(0)
    kl = _kl(np.abs(np.vecdot(first, second)) ** 2, num_qubits)
    return kl, float(special.entr(spectra).sum(axis=1).mean())


def _draws(num_qubits: int, num_layers: int) -> list[np.ndarray]:
    shape = PAIRS, num_layers, num_qubits, 3
    return [np.random.default_rng([0, draw]).uniform(0, 2 * math.pi, shape) for draw in (0, 1)]


def _kl(fidelities: np.ndarray, num_qubits: int) -> float:
    counts, edges = np.histogram(fidelities, 75, (0, 1))
    return float(stats.entropy(counts, -np.diff((1 - edges) ** (2**num_qubits - 1))))


def _best(repeats: int, function: Callable[..., Figures], *size: int) -> tuple[float, Figures]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        figures = function(*size)
        times.append(time.perf_counter() - start)
    return min(times), figures


def speed() -> None:
    """Print the time of each peer beside ours, after checking that the figures agree."""
    rows = []
    for size, name, repeats, peer, options in (
        ((4, 2), "Statevector loop", 1, with_statevector, ()),
        ((8, 4), "PennyLane, all rows at once", 2, with_pennylane, (PAIRS,)),
        ((8, 4), "PennyLane, 250 rows at once", 2, with_pennylane, (250,)),
    ):
        ours, figures = _best(3, with_qphead, *size)
        theirs, expected = _best(repeats, peer, *size, *options)
        np.testing.assert_allclose(figures, expected, rtol=1e-6)
        rows.append([*size, name, f"{theirs:.2f}", f"{ours:.3f}", f"{theirs / ours:.1f}"])
    print_table(["qubits", "layers", "peer", "peer (s)", "qphead (s)", "ratio"], rows)


def sizes() -> None:
    """Print the best of up to three calls. The Fisher information has about 1,000 parameters."""
    cases = [(each, n, 4) for n in (8, 14) for each in (expressibility, entanglement_entropy)]
    rows = []
    for measure, num_qubits, num_layers in (*cases, (fisher_information, 8, 42)):
        circuit, times = strongly_entangling_layers(num_qubits, num_layers), list[float]()
        while len(times) < 3 and sum(times) < 3:
            times.append(timeit.timeit(partial(measure, circuit), number=1))
        rows.append([measure.__name__, num_qubits, num_layers, f"{min(times):.3f}"])
    print_table(["measure", "qubits", "layers", "seconds"], rows)


def _time_and_peak(*size: int) -> tuple[str, str]:
    seconds, _ = _best(1, with_qphead, *size)
    # ru_maxrss would start at the peak of the parent process.
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return f"{seconds:.1f}", f"{int(kibibytes) / 1024:.0f}"


def memory() -> None:
    """Print the time and the peak resident memory, imports included, as Linux counts it."""
    rows = []
    for size in ((8, 4, 10 * PAIRS), (14, 4, PAIRS)):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows.append([*size, *pool.submit(_time_and_peak, *size).result()])
    print_table(["qubits", "layers", "pairs", "seconds", "peak (MiB)"], rows)


def errors() -> None:
    """Print the mean standard error over the standard deviation of the values; 1 is right."""
    figures = dict(FIGURES.values()) | {"Gradient variance": "gradient_variance"}
    rows = []
    for size in ((4, 1), (4, 2), (4, 6)):
        circuit = strongly_entangling_layers(*size)
        results = [diagnose_circuit(circuit, seed=seed) for seed in range(200)]
        ratios = []
        for path in figures.values():
            read = attrgetter(f"{path}.value", f"{path}.stderr")
            values, stderrs = np.transpose(list(map(read, results)))
            ratios.append(f"{stderrs.mean() / values.std(ddof=1):.2f}")
        rows.append([*size, *ratios])
    columns = zip(["qubits", "layers", *figures], *rows, strict=True)
    print_table(["", *[""] * len(rows)], list(columns), "Standard error over spread")


def main() -> None:
    """Run the parts that the command line names, or all."""
    parts = {part.__name__: part for part in (speed, sizes, memory, errors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    chosen = [choice("part", name, parts) for name in parser.parse_args().parts or parts]
    print(f"Threads: {torch.get_num_threads()}")
    for part in chosen:
        part()


if __name__ == "__main__":
    main()
