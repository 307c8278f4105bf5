"""Qiskit Aer: an independent simulation of the circuits that a device would run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator

from qphead.backends.base import Runner
from qphead.backends.gate_level import GateLevelHead, Setting
from qphead.backends.gate_level.counts import Counts, bitmasks, parities
from qphead.backends.gate_level.noisy_head import noisy_body, superop
from qphead.backends.gate_level.settings import measured_groups
from qphead.backends.qml.connector import CircuitBackend, CircuitRunner
from qphead.circuits import HeadCircuit, Outcomes
from qphead.circuits.probabilities import walsh_hadamard
from qphead.circuits.rewrite.noise import (
    NoisyCircuit,
    check_density_size,
    checked_noise_model,
    with_noise,
)
from qphead.circuits.rewrite.qubits import LightCone, active_qubits, drop_idle_qubits, light_cones

# Aer keeps a copy of the circuit for each row of a call.
_GATES_PER_CALL = 200_000
_PROBABILITIES_PER_CALL = 2**23
MAX_PROBABILITY_QUBITS = 16
# The most qubits that exact probabilities may depend on.
MAX_CONE_QUBITS = 26
# Wider circuits are sampled from a matrix product state, if no bond can exceed 2 to this power.
_MAX_STATEVECTOR_QUBITS, _MAX_BOND_QUBITS = 20, 8


@dataclass(frozen=True, kw_only=True)
class AerBackend(CircuitBackend):
    """Aer's exact expectation values, or their estimates from ``shots`` samples.

    Attributes:
        noise_model: As in ``ExactBackend``. Aer then runs its density-matrix method.
    """

    noise_model: object | None = field(default=None, hash=False)

    def runner(self, head: HeadCircuit, num_heads: int, seed: int | None) -> Runner:
        head.observables.check_measured(MAX_PROBABILITY_QUBITS, "Aer")
        model, source = checked_noise_model(self.noise_model), head.source
        needed = model is not None or source.has_channels
        if needed or head.has_many_ancillas:
            groups = measured_groups(head.observables)
            measured = {source.qubits[qubit] for group in groups for qubit in group.qubits()}
            noisy = with_noise(source.circuit, measured, model)
            if needed or not any(step.condition for _, step in noisy.steps):
                return _DensityRunner(head, num_heads, seed, self, noisy)
        return _AerRunner(head, num_heads, seed, self)


class _AerRunner(CircuitRunner):
    def evaluate(self, angles: np.ndarray) -> np.ndarray:
        settings = self.gate_head.settings
        if outcomes := self.head.observables.probabilities:
            return self._probabilities(settings[0], outcomes, angles)
        return np.sum([self._terms(each, angles) @ each.coefficients for each in settings], axis=0)

    def _terms(self, setting: Setting, angles: np.ndarray) -> np.ndarray:
        if self.shots is None:
            return exact_terms(setting.light_cones, angles)
        pieces = self._counts(setting, angles).pieces(len(angles), len(setting.masks))
        return np.vstack([each.mean(parities(each.outcomes, setting.masks)) for each in pieces])

    def _probabilities(
        self, setting: Setting, outcomes: Outcomes, angles: np.ndarray
    ) -> np.ndarray:
        if self.shots is not None:
            rows, found, counts = self._counts(setting, angles)
            totals = np.zeros((len(angles), outcomes.size))
            np.add.at(totals, (rows, setting.outputs_of(found, outcomes)), counts)
            return totals / self.shots
        (cone,) = light_cones(setting.circuit, [setting.measured], MAX_CONE_QUBITS)
        if cone.circuit.num_qubits > MAX_CONE_QUBITS:
            raise ValueError(
                f"Without shots, Aer gives probabilities that depend on at most {MAX_CONE_QUBITS} "
                f"qubits, but these depend on {cone.circuit.num_qubits}. Measure fewer qubits."
            )
        outputs = setting.outputs_of(np.arange(2 ** len(setting.measured), dtype="u8"), outcomes)
        exact = _distributions(cone.circuit, cone.supports[0], angles)
        return np.array([np.bincount(outputs, each, outcomes.size) for each in exact])

    def _counts(self, setting: Setting, angles: np.ndarray) -> Counts:
        circuit = setting.with_measurements()
        simulator = AerSimulator(method=sampling_method(circuit))
        found = [
            (row, int(outcome, 16), count)
            for row, data in enumerate(run_rows(simulator, circuit, angles, self.shots, self.rng))
            for outcome, count in data["counts"].items()
        ]
        rows, outcomes, counts = zip(*found, strict=True)
        return Counts(np.array(rows), bitmasks(outcomes), np.array(counts))


class _DensityRunner(CircuitRunner):
    def __init__(
        self,
        head: HeadCircuit,
        num_heads: int,
        seed: int | None,
        backend: AerBackend,
        noisy: NoisyCircuit,
    ) -> None:
        super().__init__(head, num_heads, seed, backend)
        self._body = noisy_body(head, noisy)
        wires = enumerate(head.source.qubits)
        self._detectors = {wire: noisy.detectors[q] for wire, q in wires if q in noisy.detectors}
        prepared = head.preparation.qubits if head.preparation else ()
        check_density_size(len(active_qubits(self._body).union(self._detectors, prepared)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_gate_head"}

    @property
    def gate_head(self) -> GateLevelHead:
        return self._gate_head

    @cached_property
    def _gate_head(self) -> GateLevelHead:
        return GateLevelHead(self.head, self._body)

    def evaluate(self, angles: np.ndarray) -> np.ndarray:
        return np.sum([self._outputs(each, angles) for each in self.gate_head.settings], axis=0)

    def _outputs(self, setting: Setting, angles: np.ndarray) -> np.ndarray:
        circuit, bits = setting.circuit.copy(), len(setting.measured)
        read = {
            k: self._detectors[q] for k, q in enumerate(setting.measured) if q in self._detectors
        }
        for bit, detector in read.items():
            circuit.append(superop(detector.error), [setting.measured[bit]])
        circuit, _ = drop_idle_qubits(circuit, first=setting.measured)
        circuit.save_probabilities(range(bits))
        rows = run_rows(AerSimulator(method="density_matrix"), circuit, angles)
        found = np.array([data["probabilities"] for data in rows]).clip(0)
        for bit, detector in read.items():
            found = (detector.readout.T @ found.reshape(-1, 2, 2**bit)).reshape(found.shape)
        if self.shots is not None:
            found = self.rng.multinomial(self.shots, found / found.sum(1)[:, None]) / self.shots
        if outcomes := self.head.observables.probabilities:
            outputs = setting.outputs_of(np.arange(2**bits, dtype="u8"), outcomes)
            return np.array([np.bincount(outputs, each, outcomes.size) for each in found])
        return walsh_hadamard(found)[:, setting.masks] @ setting.coefficients


def sampling_method(circuit: QuantumCircuit) -> str:
    """Return the method by which Aer can sample ``circuit`` exactly.

    Each CX or CZ across a cut between two qubits at most doubles the Schmidt rank there.
    """
    if circuit.num_qubits <= _MAX_STATEVECTOR_QUBITS:
        return "automatic"
    crossings = np.zeros(circuit.num_qubits, dtype=int)
    for each in circuit.data:
        wires = [circuit.find_bit(qubit).index for qubit in each.qubits]
        crossings[min(wires) : max(wires)] += 1
    return "matrix_product_state" if crossings.max() <= _MAX_BOND_QUBITS else "automatic"


def exact_terms(cones: Iterable[LightCone], angles: np.ndarray) -> np.ndarray:
    """Map ``(rows, angles)`` to the noiseless value of the cones' terms, ``(rows, terms)``."""
    parts = []
    for cone in cones:
        read = sorted(set().union(*cone.supports))
        if 0 < 4 * len(read) < len(cone.terms):
            # So many terms come faster from one distribution than one by one.
            masks = [sum(1 << read.index(qubit) for qubit in on) for on in cone.supports]
            exact = _distributions(cone.circuit, read, angles)
            parts.append([walsh_hadamard(each)[masks].tolist() for each in exact])
            continue
        circuit, labels = cone.circuit.copy(), list(map(str, cone.terms))
        for label, qubits in zip(labels, cone.supports, strict=True):
            circuit.save_expectation_value(Pauli("Z" * len(qubits) or "I"), qubits or [0], label)
        results = run_rows(AerSimulator(method="statevector"), circuit, angles)
        parts.append([[data[label] for label in labels] for data in results])
    return np.hstack(parts)


def _distributions(
    circuit: QuantumCircuit, qubits: list[int], angles: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the noiseless probabilities of ``qubits`` for each row of ``angles``."""
    circuit, step = circuit.copy(), max(1, _PROBABILITIES_PER_CALL >> len(qubits))
    circuit.save_probabilities(qubits)
    for start in range(0, len(angles), step):
        rows = run_rows(AerSimulator(method="statevector"), circuit, angles[start : start + step])
        yield from (data["probabilities"] for data in rows)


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
        yield from run_circuits(simulator, circuit, shots, rng, [binds] if binds else None)


def run_circuits(
    simulator: AerSimulator,
    circuits: QuantumCircuit | list[QuantumCircuit],
    shots: int | None = 1,
    rng: np.random.Generator | None = None,
    binds: list[dict] | None = None,
) -> list[dict[str, Any]]:
    """Make one call of Aer, and return the data of each run."""
    result = simulator.run(
        circuits,
        parameter_binds=binds,
        shots=shots,
        seed_simulator=None if rng is None else int(rng.integers(2**31)),
        max_parallel_experiments=0,
        # When Aer drops qubits, it saves the expectation values of the wrong ones.
        enable_truncation=False,
    ).result()
    if not result.success:
        raise ValueError(f"Aer could not run the circuit: {result.status}")
    return [each.data.to_dict() for each in result.results]
