"""Qiskit Aer without noise: an independent simulation of the circuits that a device would run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator

from qphead.backends.base import Runner
from qphead.backends.connector import CircuitBackend, CircuitRunner
from qphead.backends.counts import Counts, Frequencies
from qphead.backends.templates import Setting
from qphead.circuits import HeadCircuit

# Aer keeps a copy of the circuit for each row of a call.
_GATES_A_CALL = 200_000


@dataclass(frozen=True, kw_only=True)
class AerBackend(CircuitBackend):
    """Aer's exact expectation values, or their estimates from ``shots`` samples."""

    def runner(self, head: HeadCircuit, num_heads: int, seed: int | None) -> Runner:
        return _AerRunner(head, num_heads, seed, self)


class _AerRunner(CircuitRunner):
    def __init__(
        self, head: HeadCircuit, num_heads: int, seed: int | None, backend: AerBackend
    ) -> None:
        super().__init__(head, num_heads, seed, backend)
        self._shots = backend.shots

    def evaluate(self, angles: np.ndarray) -> np.ndarray:
        terms = exact_terms if self._shots is None else self._sampled_terms
        settings = self.template.settings
        return np.sum([terms(each, angles) @ each.coefficients for each in settings], axis=0)

    def _sampled_terms(self, setting: Setting, angles: np.ndarray) -> np.ndarray:
        results = run_rows(
            AerSimulator(), setting.with_measurements(), angles, self._shots, self.rng
        )
        found = [
            (row, int(outcome, 16), count)
            for row, data in enumerate(results)
            for outcome, count in data["counts"].items()
        ]
        rows, outcomes, counts = np.array(found, dtype=np.uint64).T
        frequencies = Frequencies(Counts(rows.astype(int), outcomes, counts), len(angles))
        return frequencies.mean(frequencies.parities(setting.masks))


def exact_terms(setting: Setting, angles: np.ndarray) -> np.ndarray:
    """Map ``(rows, angles)`` to the noiseless value of each term, ``(rows, terms)``."""
    circuit, width = setting.circuit.copy(), len(setting.measured)
    for term, mask in enumerate(setting.masks.tolist()):
        pauli = Pauli(f"{mask:0{width}b}".replace("0", "I").replace("1", "Z"))
        circuit.save_expectation_value(pauli, setting.measured, label=str(term))
    results = run_rows(AerSimulator(method="statevector"), circuit, angles)
    return np.array([[data[str(term)] for term in range(len(setting.masks))] for data in results])


def run_rows(
    simulator: AerSimulator,
    circuit: QuantumCircuit,
    angles: np.ndarray,
    shots: int | None = 1,
    rng: np.random.Generator | None = None,
) -> Iterator[dict[str, Any]]:
    """Run ``circuit`` for each row of ``angles``, and yield the data of each run."""
    step = max(1, _GATES_A_CALL // len(circuit)) if circuit.parameters else 1
    for start in range(0, len(angles), step):
        binds = {p: angles[start : start + step, p.index].tolist() for p in circuit.parameters}
        result = simulator.run(
            circuit,
            parameter_binds=[binds] if binds else None,
            shots=shots,
            seed_simulator=None if rng is None else int(rng.integers(2**31)),
            max_parallel_experiments=0,
        ).result()
        if not result.success:
            raise ValueError(f"Aer could not run the circuit: {result.status}")
        yield from (each.data.to_dict() for each in result.results)
