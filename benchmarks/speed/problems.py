"""The numbers that every contender gets for a case."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from benchmarks.speed.cases import Case

# One forward and one backward pass: it returns outputs, input gradients and weight gradients.
Pass = Callable[[], Iterable[Any]]


class Hamiltonian(NamedTuple):
    """Pauli letters, qubits and coefficients, and their CSR matrix with qubit 0 the highest bit."""

    terms: list[tuple[str, list[int], float]]
    matrix: Any


@dataclasses.dataclass(frozen=True)
class Problem:
    case: Case
    inputs: np.ndarray  # (batch, heads, features)
    weights: np.ndarray  # (heads, weights)
    direction: np.ndarray  # (batch, heads, outputs): the gradient that reaches the outputs.
    hamiltonian: Hamiltonian | None  # Without one, the outputs are each qubit's ⟨Z⟩.

    @classmethod
    def of(cls, case: Case, one_direction: bool = False) -> Self:
        """Draw the numbers. With ``one_direction``, all samples weigh their outputs alike."""
        rng, shape = np.random.default_rng(0), (case.batch, case.num_heads)
        weights = rng.uniform(0, 2 * math.pi, (case.num_heads, case.num_weights))
        inputs = rng.uniform(-1, 1, (*shape, case.num_features))
        if case.is_molecule:
            return cls(case, inputs, weights, np.ones((*shape, 1)), _water())
        direction = rng.uniform(-1, 1, (*shape, case.num_qubits))
        if one_direction:
            direction[1:] = direction[0]
        return cls(case, inputs.astype("f"), weights.astype("f"), direction.astype("f"), None)


@functools.cache
def _water() -> Hamiltonian:
    """H₂O at its equilibrium geometry, in STO-3G under Jordan–Wigner."""
    import pennylane as qml  # Only here, since a peer's own environment may lack it.

    bond, half_angle = 0.958, math.radians(104.5) / 2
    x, y = bond * math.sin(half_angle), bond * math.cos(half_angle)
    places = np.array([[0, 0, 0], [x, y, 0], [-x, y, 0]])
    molecule = qml.qchem.Molecule(["O", "H", "H"], places, unit="angstrom")
    operator, num_qubits = qml.qchem.molecular_hamiltonian(molecule)
    paulis = operator.pauli_rep
    terms = [("".join(word.values()), list(word), float(c)) for word, c in paulis.items()]
    return Hamiltonian(terms, paulis.to_mat(range(num_qubits), format="csr"))
