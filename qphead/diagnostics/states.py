"""Expressibility, entropy and Meyer-Wallach measure of a set of states, in one pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from qphead.diagnostics.measures.entanglement import (
    Entropy,
    MeyerWallach,
    entropies,
    impurities,
    summarise_entropies,
    summarise_impurities,
)
from qphead.diagnostics.measures.fidelity import Expressibility, fidelities, summarise_fidelities
from qphead.diagnostics.results import Result

# Each figure's label, and its attribute in `StateFigures`.
FIGURES = {
    "expressibility": ("KL from Haar", "expressibility"),
    "equal_probability": ("KL, Haar bins", "expressibility.equal_probability"),
    "entropy": ("Entropy (nats)", "entropy"),
    "meyer_wallach": ("Meyer-Wallach", "meyer_wallach"),
}


@dataclass(frozen=True)
class StateFigures(Result):
    """How a set of states is spread, and how entangled it is."""

    title = "States"

    expressibility: Expressibility
    entropy: Entropy
    meyer_wallach: MeyerWallach

    @staticmethod
    def of(
        samples: np.ndarray, num_qubits: int, subsystem: tuple[int, ...], num_bins: int
    ) -> "StateFigures":
        """Summarise the ``(pairs, 3)`` values that `measure_pairs` gave."""
        return StateFigures(
            summarise_fidelities(samples[:, 0], num_qubits, num_bins),
            summarise_entropies(samples[:, 1], subsystem, num_qubits),
            summarise_impurities(samples[:, 2], num_qubits),
        )

    def summary(self) -> dict[str, str]:
        return self.expressibility.summary() | self.entropy.summary() | self.meyer_wallach.summary()


def measure_pairs(
    pairs: Iterable[Tensor], subsystem: Sequence[int], qubits: Sequence[int]
) -> Tensor:
    """Return ``(pairs, 3)``: each pair's fidelity, and its first state's entropy and impurity."""
    first, second = pairs
    columns = fidelities(first, second), entropies(first, subsystem, qubits), impurities(first)
    return torch.stack(columns, dim=1)
