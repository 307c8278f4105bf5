"""A circuit as gates of at most one angle each, for the peers that differentiate by gate angles.

The angles are worked out before a pass, and the chain rule is applied after it, both untimed.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed.problems import Problem

_STEP = 1e-30


class Gate(NamedTuple):
    name: str
    qubits: list[int]
    angle: int | None  # Its place in a row of angles.


class GateList:
    def __init__(self, problem: Problem, controlled_rotations: bool = True) -> None:
        """Without ``controlled_rotations``, CRX is an RX and an RZX, and CRY likewise."""
        self._problem, self._controlled_rotations = problem, controlled_rotations
        self.gates: list[Gate] = []
        self._columns: list[np.ndarray] = []
        inputs = problem.inputs.astype(float)
        weights = np.broadcast_to(problem.weights, (len(inputs), *problem.weights.shape))
        self._values = np.concatenate([inputs, weights], -1).transpose(2, 1, 0)
        self.angles = self._spell(self._values)  # (heads, samples, angles)
        self.per_sample = np.flatnonzero(np.ptp(self.angles, axis=1).any(0)).tolist()

    def empty_results(self) -> tuple[np.ndarray, np.ndarray]:
        """Return arrays for the arguments of ``results``."""
        return np.empty(self.angles.shape[:2]), np.empty(self.angles.shape)

    def results(self, sums: Any, slopes: Any) -> Iterator[np.ndarray]:
        """Yield a pass's results from each head's and sample's sum, and its slopes by angle."""
        yield np.real(sums).T
        slopes, gradients = np.real(slopes), []
        for index in range(len(self._values)):
            # An imaginary step gives a polynomial's derivative to full precision.
            stepped = self._values.astype(complex)
            stepped[index] += 1j * _STEP
            gradients.append((self._spell(stepped).imag / _STEP * slopes).sum(-1))
        of_inputs, of_weights = np.split(np.array(gradients), [self._problem.case.num_features])
        yield of_inputs.T
        yield of_weights.sum(-1).T

    def _spell(self, values: np.ndarray) -> np.ndarray:
        self.gates, self._columns = [], []
        case = self._problem.case
        case.spell(self._add, *np.split(values, [case.num_features]))
        return np.stack(self._columns, -1)

    def _add(self, name: str, qubits: list[int], *angles: np.ndarray) -> None:
        if name == "rot":
            for part, angle in zip(("rz", "ry", "rz"), angles, strict=True):
                self._add(part, qubits, angle)
        elif name in ("crx", "cry") and not self._controlled_rotations:
            self._add(name[1:], qubits[1:], angles[0] / 2)
            self._add(f"rz{name[2]}", qubits, -angles[0] / 2)
        else:
            self.gates.append(Gate(name, qubits, len(self._columns) if angles else None))
            self._columns += angles
