"""Qiskit Aer without noise: an independent simulation of the circuits that a device would run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator

from qphead.backends.base import Runner
from qphead.backends.gate_level import Setting
from qphead.backends.gate_level.counts import Counts, Frequencies
from qphead.backends.qml.connector import CircuitBackend, CircuitRunner
from qphead.circuits import HeadCircuit
from qphead.circuits.rewrite.qubits import LightCone

# Aer keeps a copy of the circuit for each row of a call.
_GATES_PER_CALL = 200_000


@dataclass(frozen=True, kw_only=True)
class AerBackend(CircuitBackend):
    """Aer's exact expectation values, or their estimates from ``shots`` samples."""

    def runner(self, head: HeadCircuit, num_heads: int, seed: int | None) -> Runner:
        return _AerRunner(head, num_heads, seed, self)


class _AerRunner(CircuitRunner):
    def evaluate(self, angles: np.ndarray) -> np.ndarray:
        settings = self.gate_head.settings
        return np.sum([self._terms(each, angles) @ each.coefficients for each in settings], axis=0)

    def _terms(self, setting: Setting, angles: np.ndarray) -> np.ndarray:
        if self.shots is None:
            return exact_terms(setting.light_cones, angles)
        results = run_rows(
            AerSimulator(), setting.with_measurements(), angles, self.shots, self.rng
        )
        found = [
            (row, int(outcome, 16), count)
            for row, data in enumerate(results)
            for outcome, count in data["counts"].items()
        ]
        rows, outcomes, counts = np.array(found, dtype=np.uint64).T
        frequencies = Frequencies(Counts(rows.astype(int), outcomes, counts), len(angles))
        return frequencies.mean(frequencies.parities(setting.masks))


def exact_terms(cones: Iterable[LightCone], angles: np.ndarray) -> np.ndarray:
    """Map ``(rows, angles)`` to the noiseless value of the cones' terms, ``(rows, terms)``."""
    parts = []
    for cone in cones:
        circuit, labels = cone.circuit.copy(), list(map(str, cone.terms))
        for label, qubits in zip(labels, cone.supports, strict=True):
            circuit.save_expectation_value(Pauli("Z" * len(qubits) or "I"), qubits or [0], label)
        results = run_rows(AerSimulator(method="statevector"), circuit, angles)
        parts.append([[data[label] for label in labels] for data in results])
    return np.hstack(parts)


def run_rows(
    simulator: AerSimulator,
    circuit: QuantumCircuit,
    angles: np.ndarray,
    shots: int | None = 1,
    rng: np.random.Generator | None = None,
) -> Iterator[dict[str, Any]]:
    """Run ``circuit`` for each row of ``angles``, and yield the data of each run."""
    step = max(1, _GATES_PER_CALL // len(circuit)) if circuit.parameters else 1
    for start in range(0, len(angles), step):
        binds = {p: angles[start : start + step, p.index].tolist() for p in circuit.parameters}
        result = simulator.run(
            circuit,
            parameter_binds=[binds] if binds else None,
            shots=shots,
            seed_simulator=None if rng is None else int(rng.integers(2**31)),
            max_parallel_experiments=0,
            # When Aer drops qubits, it saves the expectation values of the wrong ones.
            enable_truncation=False,
        ).result()
        if not result.success:
            raise ValueError(f"Aer could not run the circuit: {result.status}")
        yield from (each.data.to_dict() for each in result.results)
