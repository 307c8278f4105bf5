"""Rows of a memory map that stay on disk until they are read."""

from typing import Any

import numpy as np

from sgg_backbone.arrays import refuse


class StoredRows:
    """Chosen ``rows`` of ``source``, by default all. Indexing reads them, and checks them."""

    def __init__(self, source: np.ndarray, rows: np.ndarray | None = None) -> None:
        self.source = source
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


Rows = np.ndarray | StoredRows


def take(values: Rows | None, rows: np.ndarray) -> Rows | None:
    """Return ``values[rows]``, without reading what is stored."""
    if isinstance(values, StoredRows):
        return StoredRows(values.source, values.rows[rows])
    return None if values is None else values[rows]
