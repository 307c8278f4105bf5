"""Reference circuits: those from which rescaling learns how far noise shrinks each term.

A term's value is a sum over Pauli paths through the circuit, and noise damps each path by the gates
that it touches. An RZ splits a path with weights cos θ and sin θ. Mirroring θ about the nearest
multiple of π/2 changes at most the sign of a weight. So a submitted circuit with some of its angles
mirrored has another value, but takes the same paths, and is damped alike.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from qphead.backends.device.compile.workload import Experiment
from qphead.backends.exact import Simulator
from qphead.backends.gate_level import Setting
from qphead.circuits import MeasurementGroup, Observables

_REFERENCES = 32
# Each is the best of this many mirror images, or of fewer where they are slow to simulate.
_MOST_CANDIDATES, _AMPLITUDE_UPDATES = 32, 2**30


def with_references(experiment: Experiment, setting: Setting, num_angles: int) -> Experiment:
    """Fill in the angles and exact terms of an experiment's reference circuits."""
    distinct, tiles, _ = experiment.exact.shape
    if not distinct:
        return experiment
    rng, data = np.random.default_rng(0), np.concatenate(experiment.data.angles)
    count = min(distinct * tiles, _REFERENCES)
    sources = data[np.resize(rng.permutation(len(data)), count)]
    cost = sum(len(cone.circuit) + 1 << cone.circuit.num_qubits for cone in setting.light_cones)
    tries = min(max(_AMPLITUDE_UPDATES // (count * cost), 1), _MOST_CANDIDATES)
    candidates = mirror_images(np.tile(sources, (tries, 1, 1)), num_angles, rng)
    exact = noiseless_terms(setting)(np.concatenate(candidates)).reshape(tries, count, -1)
    # Most states give terms near zero, from which no scale could be learned.
    best = np.linalg.norm(exact, axis=2).argmax(axis=0), np.arange(count)
    # Tiles get different references, so that the errors of their fits average out.
    chosen = (np.arange(distinct)[:, None] + distinct * np.arange(tiles)) % count
    angles = np.repeat(candidates[best][chosen], experiment.repeats, axis=0)
    reference = replace(experiment.reference, angles=angles)
    return experiment._replace(reference=reference, exact=exact[best][chosen])


def mirror_images(angles: np.ndarray, num_angles: int, rng: np.random.Generator) -> np.ndarray:
    """Mirror a random half of the angles, among the first ``num_angles`` of each row.

    The others are a ladder's. Mirrored, it gives less entangled states, which are damped less.
    """
    chosen = (rng.random(angles.shape) < 0.5) & (np.arange(angles.shape[-1]) < num_angles)
    return np.where(chosen, np.round(angles / (np.pi / 2)) * np.pi - angles, angles)


@lru_cache(maxsize=64)
def noiseless_terms(setting: Setting) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map from ``(rows, angles)`` to noiseless terms, each from its light cone."""
    parts = []
    for cone in setting.light_cones:
        width, parameters = cone.circuit.num_qubits, list(cone.circuit.parameters)
        masks = [sum(1 << qubit for qubit in qubits) for qubits in cone.supports]
        observables = Observables(MeasurementGroup.of_z(masks, width), width)
        columns = [each.index for each in parameters]
        parts.append((Simulator(cone.circuit, parameters, (), observables), columns))

    def terms(angles: np.ndarray) -> np.ndarray:
        table = torch.from_numpy(angles % (2 * np.pi)).float()[None]
        found = [simulator(table[..., columns])[0] for simulator, columns in parts]
        return torch.cat(found, dim=1).double().numpy()

    return terms
