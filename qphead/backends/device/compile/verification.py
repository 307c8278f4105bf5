"""Check the circuits that a device is about to run against the head's definition."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qphead.backends.aer import exact_terms
from qphead.backends.device.compile.router import measured_wires
from qphead.backends.device.compile.workload import Experiment
from qphead.backends.exact import Simulator
from qphead.backends.gate_level import gate_level_head
from qphead.backends.gate_level.settings import term_qubits
from qphead.circuits import HeadCircuit, MeasurementGroup, Observables, Outcomes
from qphead.circuits.rewrite.qubits import LightCone, light_cones, set_bits

# Terms that depend on more qubits are not checked.
MAX_CHECKED_QUBITS = 20
_PROBES = 4
# Qiskit's synthesis of a unitary may lose 1e-9 of fidelity in each block, so 3e-5 of an amplitude.
_TOLERANCE = 1e-3


def check_compiled(head: HeadCircuit, experiments: list[Experiment]) -> None:
    """Raise unless every tile's circuit gives, without noise, what the exact backend gives.

    Both are run on a few random features and weights. Aer runs the compiled circuits, with the
    masks and coefficients that will decode their counts.
    """
    gate_head, rng = gate_level_head(head), np.random.default_rng(0)
    # Within (0, 1), the usual formulas of an angle, such as arccos and log, are defined.
    features, weights = (
        torch.from_numpy(rng.uniform(0.1, 0.9, (_PROBES, size)))
        for size in (head.num_features, len(head.weight_params))
    )
    if head.encoding is not None:
        # Half the probes also cover negative features and whole turns.
        features[::2], weights[::2] = 4 * features[::2] - 2, 7 * weights[::2]
    finite = gate_head.body_angles(features, weights).isfinite().all(dim=1)
    features, weights = features[finite], weights[finite]
    angles = gate_head.angles(features, weights)
    tolerance = _TOLERANCE
    if experiments[0].data.angles.shape[2] > gate_head.num_angles:
        angles, fidelity = gate_head.with_ladder(angles)
        # No term, and no distribution in sum, moves by more than twice the trace distance.
        tolerance += 2 * np.sqrt(1 - fidelity)
    values = torch.cat([head.input_values(features), weights], dim=1)
    if outcomes := head.observables.probabilities:
        _check_probabilities(head, outcomes, experiments[0], values, angles, tolerance)
        return
    for group, experiment in zip(head.observables.groups, experiments, strict=True):
        expected = _defined_terms(head, group, values)
        coefficients = experiment.coefficients[np.arange(len(group.outputs)), group.outputs]
        for circuit, supports in _compiled(experiment):
            for cone in _narrow_cones(circuit, supports):
                found = exact_terms([cone], angles) * coefficients[cone.terms]
                sizes = np.abs(group.coefficients)[cone.terms]
                _check_miss("a term", np.abs(found - expected[:, cone.terms]), tolerance * sizes)


def _check_probabilities(
    head: HeadCircuit,
    outcomes: Outcomes,
    experiment: Experiment,
    values: torch.Tensor,
    angles: np.ndarray,
    tolerance: float,
) -> None:
    for defined in _narrow_cones(head.circuit, [list(outcomes.qubits)]):
        own = replace(outcomes, qubits=tuple(defined.supports[0]))
        expected = _simulated(head, defined.circuit, own, values)
        for circuit, supports in _compiled(experiment):
            (cone,) = light_cones(circuit, supports, circuit.num_qubits)
            if cone.circuit.num_qubits <= MAX_CHECKED_QUBITS:
                found = exact_terms([cone], angles) @ experiment.coefficients
                _check_miss("the distribution", np.abs(found - expected).sum(axis=1), tolerance)


def _compiled(experiment: Experiment) -> Iterator[tuple[QuantumCircuit, list[list[int]]]]:
    """Yield each distinct circuit of the tiles, with the wires of each term."""
    for circuit in {id(each): each for each in experiment.data.circuits}.values():
        yield circuit, term_qubits(experiment.masks, measured_wires(circuit))


def _check_miss(subject: str, miss: np.ndarray, tolerance: np.ndarray | float) -> None:
    if (miss > tolerance).any():
        raise ValueError(
            "The circuit compiled for this device does not give the layer's values: "
            f"without noise, {subject} is off by {np.nanmax(miss):.3g}. Nothing was sent. "
            "This is a fault in qphead or Qiskit, so please report the circuit."
        )


def _simulated(
    head: HeadCircuit,
    circuit: QuantumCircuit,
    observables: Outcomes | list[SparsePauliOp],
    values: torch.Tensor,
) -> np.ndarray:
    """Map ``(rows, parameters)`` of ``head`` to the outputs of a part of its circuit."""
    parameters = (*head.input_params, *head.weight_params)
    simulator = Simulator(circuit, parameters, (), Observables(observables, circuit.num_qubits))
    return simulator(values[None])[0].numpy()


def _defined_terms(head: HeadCircuit, group: MeasurementGroup, values: torch.Tensor) -> np.ndarray:
    """Map ``(rows, parameters)`` to the group's weighted terms, NaN where they are too wide."""
    terms = np.full((len(values), len(group.masks)), np.nan)
    circuit = head.circuit.compose(group.rotation())
    for cone in _narrow_cones(circuit, list(map(set_bits, group.masks))):
        width = cone.circuit.num_qubits
        parities = [
            SparsePauliOp.from_sparse_list([("Z" * len(on), on, 1)], width) for on in cone.supports
        ]
        terms[:, cone.terms] = _simulated(head, cone.circuit, parities, values)
    return terms * group.coefficients


def _narrow_cones(circuit: QuantumCircuit, supports: list[list[int]]) -> list[LightCone]:
    cones = light_cones(circuit, supports, MAX_CHECKED_QUBITS)
    return [cone for cone in cones if cone.circuit.num_qubits <= MAX_CHECKED_QUBITS]
