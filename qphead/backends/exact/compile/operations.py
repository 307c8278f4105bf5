"""The elementary operations that every gate is lowered to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qphead.backends.exact.compile.angles import Angle, Sources

# Entries and angles smaller than this are rounding errors of double precision.
ZERO = 1e-14


@dataclass(eq=False)
class Fixed:
    """A constant matrix; ``qubits[0]`` is the lowest bit of its index."""

    qubits: tuple[int, ...]
    matrix: np.ndarray


@dataclass(eq=False)
class Flip:
    """X on the last of ``qubits``, controlled by the other if there are two."""

    qubits: tuple[int, ...]


@dataclass(eq=False)
class Phase:
    """exp(−i · angle / 2 · Z⊗…⊗Z) on ``qubits``. On no qubits, it is a global phase."""

    qubits: tuple[int, ...]
    angle: Angle


@dataclass(eq=False)
class Rotation:
    """RY(angle) on one qubit."""

    qubits: tuple[int, ...]
    angle: Angle


Operation = Fixed | Flip | Phase | Rotation


class Lowered(NamedTuple):
    """A circuit as elementary operations, with the variables of their angles."""

    num_qubits: int
    sources: Sources
    operations: list[Operation]
