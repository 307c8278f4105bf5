"""Rows of a memory map that stay on disk until they are read."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sgg_backbone.io.arrays import offsets_of, ranges, refuse

_VALUES_AT_ONCE = 2**22


class StoredRows:
    """A lazy view of some ``rows`` of ``source``. Indexing reads and validates them.

    Box features may come with ``unions``, which so follow the boxes through every selection.
    """

    def __init__(
        self, source: np.ndarray, rows: np.ndarray | None = None, unions: "UnionRows | None" = None
    ) -> None:
        self.source, self.unions = source, unions
        self.rows = np.arange(len(source)) if rows is None else rows
        self.shape = (len(self.rows), *source.shape[1:])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        rows = self.rows[first]
        values = np.asarray(self.source[rows])
        refuse(
            ~np.isfinite(values if rows.ndim else values[None]),
            lambda i: f"Row {rows.flat[i]} of the stored features is not finite.",
        )
        return values[*[slice(None)] * rows.ndim, *rest]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


class UnionRows:
    """Features of every ordered pair of boxes within each image.

    Args:
        values: n² rows for an image with n boxes. Row ``n * subject + object`` is that pair's.
        box_counts: Each image's n.
    """

    def __init__(self, values: StoredRows, box_counts: np.ndarray) -> None:
        self.values = values
        self._places = ranges(np.zeros_like(box_counts), box_counts)
        self._starts = offsets_of(np.repeat(box_counts, box_counts))

    def between(self, subjects: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """Return the features of pairs of boxes, which are counted across all images."""
        return self.values[self._starts[subjects] + self._places[objects]]


Rows = np.ndarray | StoredRows


def take(values: Rows | None, rows: np.ndarray) -> Rows | None:
    """Return ``values[rows]``, without reading from disk."""
    if isinstance(values, StoredRows):
        return StoredRows(values.source, values.rows[rows], values.unions)
    return None if values is None else values[rows]


def chunks(values: Rows) -> Iterator[np.ndarray]:
    """Yield all rows in contiguous pieces that fit in memory."""
    step = max(_VALUES_AT_ONCE // max(math.prod(values.shape[1:]), 1), 1)
    return (np.ascontiguousarray(values[i : i + step]) for i in range(0, len(values), step))


def write_rows(path: Path, values: Rows) -> None:
    """Write an ``.npy`` file, without holding all rows in memory."""
    header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(values[:0]))
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header | {"shape": tuple(values.shape)})
        file.writelines(chunk.tobytes() for chunk in chunks(values))
