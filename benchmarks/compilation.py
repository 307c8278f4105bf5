"""Measure the ladder and the router: ``python -m benchmarks.compilation PART``.

fits   The time and fidelity of a ladder's fit, for dense, sparse, basis and uniform states.
gates  A head's two-qubit gates against Qiskit's level 3, on a heavy-hex and a square lattice.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeNighthawk

from qphead import QuantumLayer, backends
from qphead.backends.gate_level.ladder import fit_ladder, rungs
from qphead.cli.output import print_table

STATES = {5: 2000, 6: 1000, 7: 200, 8: 100, 9: 10, 10: 3}


def timed_fit(rows: np.ndarray) -> tuple[float, float]:
    """Return the processor's milliseconds for each distinct row, and the lowest fidelity."""
    rows = np.unique(rows, axis=0)
    start = time.process_time()
    _, fidelities = fit_ladder(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    return (time.process_time() - start) / len(rows) * 1e3, fidelities.min()


def fits() -> None:
    torch.set_num_threads(1)
    table = []
    for num_qubits, count in STATES.items():
        rng, size = np.random.default_rng(0), 2**num_qubits
        _, of_uniform = timed_fit(np.ones((1, size)))  # This also compiles.
        dense, of_dense = timed_fit(np.tanh(rng.normal(size=(count, size))))
        # These have 1 to 8 amplitudes, so an eighth are basis states.
        kept = rng.random((count, size)).argsort(axis=1) <= np.arange(count)[:, None] % 8
        sparse, of_sparse = timed_fit(kept * rng.choice([-1.0, 1.0], kept.shape))
        least = min(of_uniform, of_dense, of_sparse)
        row = [num_qubits, len(rungs(num_qubits)), count, f"{dense:.2f}", f"{sparse:.2f}"]
        table.append([*row, f"{least:.5f}"])
    columns = ["qubits", "CZ", "states", "dense, ms", "sparse, ms", "lowest fidelity"]
    print_table(columns, table, "One thread")


def heads() -> Iterator[tuple[str, QuantumLayer]]:
    def joined(encoding: QuantumCircuit, ansatz: QuantumCircuit) -> QuantumLayer:
        return QuantumLayer.from_circuit(encoding.compose(ansatz), encoding.parameters)

    for width in range(4, 9):
        yield f"amplitude, {width} qubits", QuantumLayer(width)
    yield "angle, 8 qubits, 4 layers", QuantumLayer(8, 4, encoding="angle")
    yield "zz_feature_map, real_amplitudes", joined(zz_feature_map(6), real_amplitudes(6, "full"))
    ring = {"num_qubits": 8, "entanglement": "circular"}
    yield "both circular", joined(zz_feature_map(8, entanglement="circular"), efficient_su2(**ring))


def gates() -> None:
    devices, table = (FakeFez(), FakeNighthawk()), []
    for name, layer in heads():
        row: list[object] = [name]
        measured = layer.definition.circuit.measure_all(inplace=False)
        for device in devices:
            found = backends.plan(layer.with_backend(device), torch.ones(100, layer.in_features))
            plain = min(
                transpile(
                    measured, device, optimization_level=3, seed_transpiler=seed
                ).num_nonlocal_gates()
                for seed in range(3)
            )
            row += [found.two_qubit_gates_per_head, plain, found.heads_per_circuit]
            row.append(f"{found.signal:.2f}")
        table.append(row)
    columns = [each for device in devices for each in (device.name, "Qiskit", "tiles", "signal")]
    print_table(["head", *columns], table, "Two-qubit gates; Qiskit's are the best of three seeds")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {"fits": fits, "gates": gates}
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
