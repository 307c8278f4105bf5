"""Measured outcomes of many circuits, and the parities that they estimate."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

_TABLE_ENTRIES = 2**22


def bitmasks(values: Iterable[int]) -> np.ndarray:
    """Return bit strings as uint64 or, if one has over 64 bits, as an array of Python integers."""
    values = list(values)
    return np.array(values, dtype=object if max(values, default=0) >> 64 else np.uint64)


def to_words(values: np.ndarray) -> np.ndarray:
    """Return ``bitmasks`` as a file holds them: wide ones as ``(n, words)``, lowest word first."""
    if values.dtype != object:
        return values
    words = int(values.max(initial=0)).bit_length() // 64 + 1
    content = b"".join(each.to_bytes(8 * words, "little") for each in values.tolist())
    return np.frombuffer(content, "<u8").reshape(len(values), words)


def from_words(words: np.ndarray) -> np.ndarray:
    """Undo ``to_words``."""
    if words.ndim != 2 or words.dtype != np.uint64:
        return words
    return bitmasks(int.from_bytes(row.tobytes(), "little") for row in words.astype("<u8"))


def bit_table(values: np.ndarray, width: int) -> np.ndarray:
    """Map ``bitmasks`` to their lowest bits, ``(n, width)``, as uint8."""
    words = to_words(values).astype("<u8")
    words = words if words.ndim == 2 else words[:, None]
    return np.unpackbits(words.view(np.uint8), axis=1, count=width, bitorder="little")


def num_bits(masks: np.ndarray) -> int:
    """Return how many bits are measured for these masks. A constant reads one."""
    return int(masks.max()).bit_length() or 1


def parities(
    outcomes: np.ndarray, masks: np.ndarray, readings: np.ndarray | None = None
) -> np.ndarray:
    """Return ``(outcomes, masks)``: the product of the readings of each mask's bits.

    ``readings[b, v]``, of sign (−1)ᵛ, is what bit b counts for when its value is v; by default ±1.
    """
    width = num_bits(masks)
    bits, members = (bit_table(each, width).astype(float) for each in (outcomes, masks))
    table = 1.0 - 2 * ((bits @ members.T).astype(np.int32) & 1)
    if readings is not None:
        of_zero, of_one = np.log(np.abs(readings[:width])).T
        table *= np.exp((bits * (of_one - of_zero) + of_zero) @ members.T)
    return table


class Counts(NamedTuple):
    """Circuit ``rows[k]`` gave ``outcomes[k]`` (bit b from clbit b) ``counts[k]`` times.

    The outcomes are ``bitmasks``.
    """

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
        packed = np.packbits(bits, axis=2, bitorder="little")
        words = np.pad(packed, ((0, 0), (0, 0), (0, -packed.shape[2] % 8))).view("<u8")
        wide = words.shape[2] > 1
        shots = from_words(np.concatenate(words)) if wide else words
        shots = np.sort(shots.reshape(bits.shape[:2]))
        first = np.ones(shots.shape, dtype=bool)
        first[:, 1:] = shots[:, 1:] != shots[:, :-1]
        starts = np.flatnonzero(first)
        return cls(starts // shots.shape[1], shots[first], np.diff(starts, append=shots.size))

    @classmethod
    def join(cls, parts: Sequence["Counts"]) -> "Counts":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def renumbered(self, offset: int, stride: int = 1) -> "Counts":
        return self._replace(rows=self.rows * stride + offset)

    def dealt(self, stride: int) -> list["Counts"]:
        """Undo `renumbered`: return the rows k, k + stride, … for each k, numbered from 0."""
        return self._replace(rows=self.rows // stride)._parted(self.rows % stride, stride)

    def pieces(self, num_rows: int, terms: int) -> Iterator["Frequencies"]:
        """Yield runs of rows, so short that a table of their outcomes and terms stays small."""
        most = max(_TABLE_ENTRIES // terms, 1)
        step = num_rows
        if len(self.rows) > most and int(self.outcomes.max()) >= most:
            step = max(num_rows * most // len(self.rows), 1)
        starts = range(0, num_rows, step)
        parts = self._replace(rows=self.rows % step)._parted(self.rows // step, len(starts))
        for start, part in zip(starts, parts, strict=True):
            yield Frequencies(part, min(step, num_rows - start))

    def _parted(self, labels: np.ndarray, count: int) -> list["Counts"]:
        order = np.argsort(labels, kind="stable")
        parts = np.split(order, labels[order].searchsorted(np.arange(1, count)))
        return [Counts(*(each[part] for each in self)) for part in parts]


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

    def mean(self, table: np.ndarray) -> np.ndarray:
        """Map a value for each outcome, ``(outcomes, k)``, to its mean in each row."""
        return self._matrix @ table

    def estimate(self, table: np.ndarray) -> np.ndarray:
        """Return ``(2, rows, k)``: the mean, and its variance from the finite number of shots."""
        mean = self.mean(table)
        spread = np.maximum(self.mean(table**2) - mean**2, 0)
        return np.stack([mean, spread / self._shots[:, None]])
