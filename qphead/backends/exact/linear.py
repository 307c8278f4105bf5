"""Fixed linear maps on the last axis, stored so that none takes more room than a state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# A table with more entries than this is kept as two halves, for the high and the low bits.
_TABLE_LIMIT = 2**16


def select(values: Tensor, index: Tensor) -> Tensor:
    """Return ``values[..., index]``; ``gather`` is ten times as fast as indexing on the CPU."""
    return values.gather(-1, index.expand(*values.shape[:-1], -1))


@dataclass(frozen=True)
class SparseMap:
    """y[rows[t]] += scales[t] · x[columns[t]], leaving out each stage that would do nothing."""

    columns: Tensor
    in_order: bool
    scales: Tensor | None
    rows: Tensor | None
    size: int

    @classmethod
    def of(
        cls, columns: Sequence[int], rows: Sequence[int], scales: Sequence[float], size: int
    ) -> "SparseMap":
        return cls(
            torch.tensor(columns),
            list(columns) == list(range(len(columns))),
            None if set(scales) == {1} else torch.tensor(scales, dtype=torch.float64),
            None if list(rows) == list(range(size)) else torch.tensor(rows),
            size,
        )

    def __call__(self, values: Tensor) -> Tensor:
        if not (self.in_order and values.shape[-1] == self.columns.shape[0]):
            values = select(values, self.columns)
        if self.scales is not None:
            values = values * self.scales
        if self.rows is not None:
            blank = values.new_zeros(*values.shape[:-1], self.size)
            values = blank.scatter_add(-1, self.rows.expand_as(values), values)
        return values


def parity_signs(masks: Sequence[int] | np.ndarray, num_bits: int) -> np.ndarray:
    """Return (−1)^|mask ∧ i| with shape ``(masks, 2**num_bits)``."""
    return 1.0 - 2.0 * (np.bitwise_count(np.array(masks)[:, None] & np.arange(2**num_bits)) & 1)


@dataclass(frozen=True)
class ParityTable:
    """The matrix S[t, i] = scales[t] · (−1)^|masks[t] ∧ i|, held whole."""

    table: Tensor

    def analyse(self, values: Tensor) -> Tensor:
        """Return Σᵢ S[t, i] · values[i]."""
        return torch.nn.functional.linear(values, self.table)

    def synthesise(self, terms: Tensor) -> Tensor:
        """Return Σₜ terms[t] · S[t, i]."""
        return terms @ self.table


@dataclass(frozen=True)
class SplitParityTable:
    """The same matrix, as the signs of the distinct high and low halves of its masks."""

    high: Tensor
    low: Tensor
    pick: SparseMap
    place: SparseMap

    def analyse(self, values: Tensor) -> Tensor:
        grid = values.unflatten(-1, (self.high.shape[1], self.low.shape[1]))
        return self.pick((self.high @ (grid @ self.low.mT)).flatten(-2))

    def synthesise(self, terms: Tensor) -> Tensor:
        grid = self.place(terms).unflatten(-1, (self.high.shape[0], self.low.shape[0]))
        return (self.high.mT @ grid @ self.low).flatten(-2)


Parities = ParityTable | SplitParityTable


def parities(masks: Sequence[int], scales: Sequence[float], num_bits: int) -> Parities:
    """Return the table for these masks in the form that suits its size."""
    if len(masks) << num_bits <= _TABLE_LIMIT:
        table = np.array(scales)[:, None] * parity_signs(masks, num_bits)
        return ParityTable(torch.from_numpy(table))
    low_bits = num_bits // 2
    highs, high_of = np.unique(np.array(masks) >> low_bits, return_inverse=True)
    lows, low_of = np.unique(np.array(masks) % 2**low_bits, return_inverse=True)
    cells, terms = (high_of * len(lows) + low_of).tolist(), range(len(masks))
    return SplitParityTable(
        torch.from_numpy(parity_signs(highs, num_bits - low_bits)),
        torch.from_numpy(parity_signs(lows, low_bits)),
        SparseMap.of(cells, terms, scales, len(masks)),
        SparseMap.of(terms, cells, scales, len(highs) * len(lows)),
    )


@dataclass(frozen=True)
class BitMap:
    """y[i] = x[offset ⊕ the columns at the set bits of i]: any network of X, CX and SWAP."""

    low: Tensor
    high: Tensor | None

    @classmethod
    def of(cls, columns: Sequence[int], offset: int) -> "BitMap":
        if 2 ** len(columns) <= _TABLE_LIMIT // 4:
            return cls(_span(columns, offset), None)
        half = len(columns) // 2
        return cls(_span(columns[:half], offset), _span(columns[half:], 0)[:, None])

    def __call__(self, values: Tensor) -> Tensor:
        return select(values, self.low if self.high is None else (self.high ^ self.low).flatten())


def _span(columns: Sequence[int], offset: int) -> Tensor:
    index = np.array([offset])
    for column in columns:
        index = np.concatenate([index, index ^ column])
    return torch.from_numpy(index)
