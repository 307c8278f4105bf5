"""Checked conversion of lists, arrays and tensors to NumPy, without importing torch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sgg_backbone.io.errors import DataError

Shape = tuple[int | None, ...]
"""A required shape; ``None`` stands for any length."""


def _numeric(value: Any, name: str, shape: Shape) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16.
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
        value = value.numpy()
    try:
        array = np.asanyarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"{name} must be one array of numbers: {error}") from None
    if array.dtype.kind not in "iuf":
        raise DataError(f"{name} must hold numbers, but holds {array.dtype.name}.")
    if array.shape == (0,):
        array = array.reshape(0, *(length or 0 for length in shape[1:]))
    if array.ndim != len(shape) or any(
        need not in (None, found) for need, found in zip(shape, array.shape, strict=True)
    ):
        needed = ", ".join("n" if length is None else str(length) for length in shape)
        raise DataError(f"{name} must have shape [{needed}], but has {list(array.shape)}.")
    return array


def as_floats(value: Any, name: str, shape: Shape, dtype: Any = None) -> np.ndarray:
    """Return ``value`` as floats of ``dtype``; by default, floats keep the precision they have."""
    array = _numeric(value, name, shape)
    dtype = dtype or (array.dtype if array.dtype.kind == "f" else np.float32)
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):  # Callers name the record that is not finite.
        return array.astype(dtype)


def as_integers(value: Any, name: str, shape: Shape) -> np.ndarray:
    """Return ``value`` as int64. Floats must be whole numbers."""
    array = _numeric(value, name, shape)
    if array.dtype.kind == "f":
        broken = (array != np.floor(array)) | ~(np.abs(array, dtype=np.float64) < 2**53)
        refuse(broken, lambda row: f"{name}[{row}] is {array[row]}; whole numbers are needed.")
    return array.astype(np.int64, copy=False)


def refuse(wrong: np.ndarray, message: Callable[[int], str]) -> None:
    """Raise ``message(row)`` for the first row of the mask ``wrong`` with a true entry."""
    if wrong.any():
        raise DataError(message(int(np.unravel_index(wrong.argmax(), wrong.shape)[0])))


def offsets_of(counts: Any) -> np.ndarray:
    """Return ``[0, c₀, c₀ + c₁, …]``: group ``i`` of a flat array lies between entries i, i + 1."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return every ``arange(start, start + count)``, joined."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
