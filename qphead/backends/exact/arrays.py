"""The few operations that torch and NumPy spell differently.

A call on a few thousand amplitudes spends its time dispatching operations, which NumPy does in
less than half of torch's time. So the passes are written once, in what the two have in common,
and small calls on the CPU run them on NumPy views of the tensors.
"""

from typing import Any, TypeAlias

import numpy as np
import torch

Array: TypeAlias = Any

_REAL: dict[np.dtype, np.dtype] = {np.dtype("F"): np.dtype("f"), np.dtype("D"): np.dtype("d")}
_COMPLEX = {real: whole for whole, real in _REAL.items()}


def library(values: Array) -> Any:
    """Return ``numpy`` or ``torch``."""
    return np if type(values) is np.ndarray else torch


def is_complex(values: Array) -> bool:
    return values.dtype in _REAL if type(values) is np.ndarray else values.is_complex()


def conjugate(values: Array) -> Array:
    return values.conj() if type(values) is np.ndarray else values.conj_physical()


def from_parts(real: Array, imaginary: Array) -> Array:
    if isinstance(real, torch.Tensor):
        return torch.complex(real, imaginary)
    values = np.empty(real.shape, _COMPLEX[real.dtype])
    values.real, values.imag = real, imaginary
    return values


def as_pairs(values: Array) -> Array:
    """View complex ``(..., n)`` as real ``(..., 2n)``."""
    if type(values) is np.ndarray:
        return values.view(_REAL[values.dtype])
    return torch.view_as_real(values).reshape(*values.shape[:-1], -1)


def from_pairs(values: Array) -> Array:
    """View real ``(..., 2n)`` as complex ``(..., n)``."""
    if type(values) is np.ndarray:
        return values.view(_COMPLEX[values.dtype])
    return torch.view_as_complex(values.view(*values.shape[:-1], -1, 2))


def contiguous(values: Array) -> Array:
    """Return the values in one stretch of memory. Short, scattered rows are slow to work on."""
    return np.ascontiguousarray(values) if type(values) is np.ndarray else values.contiguous()


def product(left: Array, right: Array) -> Array:
    """Return ``left @ right`` for stacks of matrices, without the four views that torch makes."""
    if type(left) is np.ndarray or left.shape[0] != right.shape[0]:
        return left @ right
    return torch.bmm(left, right)


def select(values: Array, index: Array) -> Array:
    """Return ``values[..., index]``, which both libraries do several times as fast this way."""
    if type(values) is np.ndarray:
        return values.take(index, axis=-1, mode="wrap")
    return values.gather(-1, index.expand(*values.shape[:-1], -1))


def sum_into(terms: Array, index: Array, size: int) -> Array:
    """Return y with y[..., index[t]] += terms[..., t]."""
    if type(terms) is not np.ndarray:
        return terms.new_zeros(*terms.shape[:-1], size).scatter_add(
            -1, index.expand_as(terms), terms
        )
    rows = terms.size // len(index)
    places = (index + size * np.arange(rows)[:, None]).ravel()
    sums = np.bincount(places, terms.ravel(), rows * size)
    return sums.astype(terms.dtype).reshape(*terms.shape[:-1], size)


def row_sums(values: Array) -> Array:
    """Sum over the last axis, keeping it. NumPy's own reduction is slow on short rows."""
    if type(values) is np.ndarray:
        return values @ np.ones((values.shape[-1], 1), values.dtype)
    return values.sum(-1, keepdim=True)


def row_norms(values: Array) -> Array:
    """Return a norm over the last axis that cannot overflow, whichever is quickest."""
    if type(values) is np.ndarray:
        return abs(values) @ np.full((values.shape[-1], 1), 1 / values.shape[-1], values.dtype)
    return values.detach().abs().amax(-1, keepdim=True)


def joined(parts: list[Array], axis: int = 0) -> Array:
    return library(parts[0]).concatenate(parts, axis) if len(parts) > 1 else parts[0]


def summed_to(gradient: Array, rows: int) -> Array:
    """Sum over the batch if the value was shared by it, and so had a single row."""
    return gradient if gradient.shape[1] == rows else gradient.sum(1)[:, None]
