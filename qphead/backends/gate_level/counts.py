"""Measured outcomes of many circuits, and the parities that they estimate."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array


class Counts(NamedTuple):
    """Circuit ``rows[k]`` gave ``outcomes[k]`` (uint64, bit b from clbit b) ``counts[k]`` times."""

    rows: np.ndarray
    outcomes: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_histograms(cls, histograms: np.ndarray) -> "Counts":
        """Convert ``(rows, 2ᵐ)`` counts, one for each bit string."""
        rows, outcomes = np.nonzero(histograms)
        return cls(rows, outcomes.astype(np.uint64), histograms[rows, outcomes])

    @classmethod
    def from_bits(cls, bits: np.ndarray) -> "Counts":
        """Convert ``(rows, shots, m)`` booleans, the bits of each shot."""
        shots = np.sort(bits @ (np.uint64(1) << np.arange(bits.shape[2], dtype=np.uint64)))
        first = np.ones(shots.shape, dtype=bool)
        first[:, 1:] = shots[:, 1:] != shots[:, :-1]
        starts = np.flatnonzero(first)
        return cls(starts // shots.shape[1], shots[first], np.diff(starts, append=shots.size))

    @classmethod
    def join(cls, parts: Sequence["Counts"]) -> "Counts":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def renumbered(self, offset: int, stride: int = 1) -> "Counts":
        return self._replace(rows=self.rows * stride + offset)


class Frequencies:
    """The counts of ``num_rows`` circuits, each divided by the number of shots that it got.

    Attributes:
        outcomes: The distinct outcomes.
    """

    def __init__(self, counts: Counts, num_rows: int) -> None:
        self.outcomes, columns = np.unique(counts.outcomes, return_inverse=True)
        self._shots = np.bincount(counts.rows, counts.counts, num_rows)
        shares = counts.counts / self._shots[counts.rows]
        self._matrix = csr_array((shares, (counts.rows, columns)), (num_rows, len(self.outcomes)))

    def parities(self, masks: np.ndarray, readings: np.ndarray | None = None) -> np.ndarray:
        """Return ``(outcomes, masks)``: the product of the readings of each mask's bits.

        ``readings[b, v]`` is what bit b counts for when its value is v; by default, (−1)ᵛ.
        """
        if readings is None:
            return 1.0 - 2 * (np.bitwise_count(self.outcomes[:, None] & masks) & 1)
        table = np.ones((len(self.outcomes), len(masks)))
        for low in range(0, len(readings), 6):
            # Six bits at a time are looked up, by their values and their part of the mask.
            bits = [np.array([[1, zero], [1, one]]) for zero, one in readings[low : low + 6]]
            table *= reduce(np.kron, bits[::-1])[self.outcomes >> low & 63][:, masks >> low & 63]
        return table

    def mean(self, table: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Map a value for each outcome, ``(outcomes, k)``, to its mean in each of ``rows``."""
        return self._matrix[rows] @ table

    def estimate(self, table: np.ndarray, rows: slice) -> np.ndarray:
        """Return ``(2, rows, k)``: the mean, and its variance from the finite number of shots."""
        mean = self.mean(table, rows)
        spread = np.maximum(self.mean(table**2, rows) - mean**2, 0)
        return np.stack([mean, spread / self._shots[rows, None]])
