"""Fixed linear maps and permutations of the last axis, each smaller than a state."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qphead.backends.exact import tuning
from qphead.backends.exact.compile.frame import xors


class Place(NamedTuple):
    """The precision and the device that constants are made for."""

    dtype: torch.dtype
    device: torch.device

    def tensor(self, values: np.ndarray | Sequence) -> Tensor:
        """Return real or complex numbers in this precision, and integers as they are."""
        given = torch.from_numpy(np.ascontiguousarray(values))
        dtype = self.dtype if given.is_floating_point() else given.dtype
        return given.to(self.device, self.dtype.to_complex() if given.is_complex() else dtype)


class Sparse:
    """y[column] = Σ value · x[row] over ``entries`` of (row, column, value)."""

    def __init__(
        self, entries: Sequence[tuple[int, int, float]], shape: tuple[int, int], place: Place
    ) -> None:
        rows, columns, values = zip(*entries, strict=True)
        self._indices, self._shape = (place.tensor(rows), place.tensor(columns)), shape
        self._values = place.tensor(np.array(values, float))

    def __call__(self, values: Tensor, transposed: bool = False) -> Tensor:
        source, target = self._indices[::-1] if transposed else self._indices
        terms = values.index_select(-1, source) * self._values
        sums = terms.new_zeros(*terms.shape[:-1], self._shape[not transposed])
        return sums.scatter_add(-1, target.expand_as(terms), terms)


class Parities:
    """The signs (−1)^|mask ∧ i|, as one matrix for the high half of the bits and one for the low.

    Attributes:
        cells: For each mask, its place among the ``size`` pairs of distinct halves.
    """

    def __init__(self, masks: Sequence[int], num_bits: int, place: Place) -> None:
        small = len(masks) << num_bits <= tuning.DENSE_ENTRIES
        low_bits = num_bits if small else num_bits // 2
        highs, high_of = np.unique(np.array(masks) >> low_bits, return_inverse=True)
        lows, low_of = np.unique(np.array(masks) % 2**low_bits, return_inverse=True)
        self.cells, self.size = (high_of * len(lows) + low_of).tolist(), len(highs) * len(lows)
        self._high = None if small else place.tensor(parity_signs(highs, num_bits - low_bits))
        self._low = place.tensor(parity_signs(lows, low_bits))

    def spread(self, values: Tensor) -> Tensor:
        """Map a value for each cell to Σ value · sign for each index."""
        if self._high is None:
            return values @ self._low
        return (self._high.mT @ values.unflatten(-1, (len(self._high), -1)) @ self._low).flatten(-2)

    def sums(self, values: Tensor) -> Tensor:
        """Map a value for each index to Σ value · sign for each cell."""
        if self._high is None:
            return values @ self._low.mT
        grid = values.unflatten(-1, (self._high.shape[1], -1))
        return (self._high @ (grid @ self._low.mT)).flatten(-2)


def parity_signs(masks: Sequence[int] | np.ndarray, num_bits: int) -> np.ndarray:
    """Return (−1)^|mask ∧ i| with shape ``(masks, 2**num_bits)``."""
    return 1.0 - 2.0 * (np.bitwise_count(np.array(masks)[:, None] & np.arange(2**num_bits)) & 1)


class BitMap:
    """y[i] = x[offset ⊕ the columns at the set bits of i]: any network of X, CX and SWAP."""

    def __init__(self, columns: Sequence[int], offset: int, place: Place) -> None:
        half = len(columns) // 2
        self._low = place.tensor(xors(columns[:half], offset))
        self._high = place.tensor(xors(columns[half:], 0)[:, None])

    def __call__(self, values: Tensor) -> Tensor:
        return values.gather(-1, (self._high ^ self._low).flatten().expand_as(values))
