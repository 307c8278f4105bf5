"""Fixed linear maps on the last axis, stored so that none takes more room than a state.

Each form has ``apply`` for y = x A, and ``transposed`` for x = y Aᵀ.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qphead.backends.exact.arrays import Array, select, sum_into

# The most entries for which a map is held as a plain matrix.
_DENSE_LIMIT = 2**15


@dataclass(frozen=True)
class Dense:
    """A plain matrix."""

    matrix: Array

    def apply(self, values: Array) -> Array:
        return values @ self.matrix

    def transposed(self, values: Array) -> Array:
        return values @ self.matrix.T


@dataclass(frozen=True)
class Sparse:
    """A matrix as its entries that are not zero."""

    rows: Array
    columns: Array
    entries: Array
    shape: tuple[int, int]

    def apply(self, values: Array) -> Array:
        return sum_into(select(values, self.rows) * self.entries, self.columns, self.shape[1])

    def transposed(self, values: Array) -> Array:
        return sum_into(select(values, self.columns) * self.entries, self.rows, self.shape[0])


@dataclass(frozen=True)
class SplitParities:
    """A map to a grid of terms, then the signs of the distinct high and low halves of masks."""

    to_grid: Dense | Sparse
    high: Array
    low: Array

    def apply(self, values: Array) -> Array:
        grid = self.to_grid.apply(values).reshape(-1, self.high.shape[0], self.low.shape[0])
        return (self.high.mT @ grid @ self.low).reshape(*values.shape[:-1], -1)

    def transposed(self, values: Array) -> Array:
        grid = values.reshape(-1, self.high.shape[1], self.low.shape[1])
        return self.to_grid.transposed(
            (self.high @ (grid @ self.low.mT)).reshape(*values.shape[:-1], -1)
        )


Linear = Dense | Sparse | SplitParities


def linear(matrix: sparse.sparray) -> Dense | Sparse:
    """Return a matrix in the form that suits its size."""
    if matrix.shape[0] * matrix.shape[1] <= _DENSE_LIMIT:
        return Dense(matrix.toarray(order="C").astype(float))
    entries = matrix.tocoo()
    rows, columns = (each.astype(np.int64) for each in entries.coords)
    return Sparse(rows, columns, entries.data.astype(float), matrix.shape)


def parities(matrix: sparse.sparray, masks: Sequence[int], num_bits: int) -> Linear:
    """Return ``matrix @ parity_signs(masks, num_bits)`` in the form that suits its size."""
    if max(matrix.shape[0], len(masks) // 64) << num_bits <= _DENSE_LIMIT:
        return Dense(np.ascontiguousarray(matrix @ parity_signs(masks, num_bits)))
    low_bits = num_bits // 2
    highs, high_of = np.unique(np.array(masks) >> low_bits, return_inverse=True)
    lows, low_of = np.unique(np.array(masks) % 2**low_bits, return_inverse=True)
    cells = sparse.coo_array(
        (np.ones(len(masks)), (range(len(masks)), high_of * len(lows) + low_of)),
        shape=(len(masks), len(highs) * len(lows)),
    )
    return SplitParities(
        linear(matrix @ cells),
        parity_signs(highs, num_bits - low_bits),
        parity_signs(lows, low_bits),
    )


def parity_signs(masks: Sequence[int] | np.ndarray, num_bits: int) -> np.ndarray:
    """Return (−1)^|mask ∧ i| with shape ``(masks, 2**num_bits)``."""
    return 1.0 - 2.0 * (np.bitwise_count(np.array(masks)[:, None] & np.arange(2**num_bits)) & 1)


@dataclass(frozen=True)
class BitMap:
    """y[i] = x[offset ⊕ the columns at the set bits of i]: any network of X, CX and SWAP."""

    low: Array
    high: Array | None

    @classmethod
    def of(cls, columns: Sequence[int], offset: int) -> "BitMap":
        if 2 ** len(columns) <= _DENSE_LIMIT // 8:
            return cls(_span(columns, offset), None)
        half = len(columns) // 2
        return cls(_span(columns[:half], offset), _span(columns[half:], 0)[:, None])

    def __call__(self, values: Array) -> Array:
        return select(values, self.low if self.high is None else (self.high ^ self.low).flatten())


def _span(columns: Sequence[int], offset: int) -> Array:
    index = np.array([offset])
    for column in columns:
        index = np.concatenate([index, index ^ column])
    return index
