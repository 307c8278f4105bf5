"""The Fubini-Study metric of a layer's weights, for natural-gradient descent."""

import math
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from qphead.backends import AerBackend, ExactBackend
from qphead.backends.exact.memory import system_bytes
from qphead.backends.exact.tangents import Tangents
from qphead.backends.protocols import check_layer
from qphead.circuits import HeadCircuit
from qphead.diagnostics.random_states import CPU
from qphead.layer import QuantumLayer

# The most complex numbers for the samples that are worked on together.
_CHUNK = 2**18


@torch.no_grad()
def metric_tensor(
    layer: QuantumLayer, x: Tensor | ArrayLike | None = None, *, per_sample: bool = False
) -> Tensor:
    """Return g_jk = Re(⟨∂_jψ|∂_kψ⟩ − ⟨∂_jψ|ψ⟩⟨ψ|∂_kψ⟩) at the layer's current weights.

    This is the full metric, with no block-diagonal approximation, and a quarter of the quantum
    Fisher information. The natural gradient is ``solve(g + damping · I, layer.weight.grad)``.

    Args:
        layer: A layer with a pure state, on the exact backend or Aer. Its shots are ignored.
        x: Shape ``(..., layer.in_features)``; for a `QPHead`, ``head.encode(x)``. A layer without
            inputs needs none.
        per_sample: Whether to return each sample's matrix, and not their mean.

    Returns:
        Shape ``(P, P)`` over ``layer.weight``, or ``(..., P, P)``; entries between different heads
        are 0. It is computed in float64, has no gradient, and comes on the weights' device and in
        their dtype, or in that of a tensor ``x`` if that is more precise.
    """
    _check_pure(layer)
    head, (rows, leading, weight) = layer.definition, _arguments(layer, x)
    count, total = len(head.weight_params), len(weight)
    dtype = torch.promote_types(weight.dtype, x.dtype if isinstance(x, Tensor) else weight.dtype)
    shape = len(rows) if per_sample else 1, total, total
    _check_result_fits(math.prod(shape) * dtype.itemsize, shape)
    metric, tangents_of = torch.zeros(shape, dtype=dtype, device=CPU), _tangents(head)
    size = max(1, _CHUNK // (tangents_of.size + per_sample * count**2))
    for index, own in enumerate(weight.to(CPU, torch.float64).view(layer.num_heads, count)):
        block, mean = slice(index * count, (index + 1) * count), own.new_zeros(count, count)
        for start in range(0, len(rows), size):
            features = rows[start : start + size, index].to(CPU, torch.float64)
            tangents = tangents_of(head.body_values(features), own)
            if per_sample:
                by_sample = tangents.transpose(0, 1)
                metric[start : start + size, block, block] = _finished(by_sample @ by_sample.mT)
            else:
                mean.addmm_(tangents.flatten(1), tangents.flatten(1).T, alpha=1 / len(rows))
        if not per_sample:
            metric[0, block, block] = _finished(mean)
    return metric.view(*(leading if per_sample else ()), total, total).to(weight.device)


@lru_cache(maxsize=16)
def _tangents(head: HeadCircuit) -> Tangents:
    return Tangents(head.body, head.body_inputs, head.weight_params, head.loads_amplitudes)


def _check_pure(layer: QuantumLayer) -> None:
    check_layer(layer)
    layer.definition.check_pure("metric_tensor")
    backend = layer.backend
    if not isinstance(backend, ExactBackend | AerBackend) or backend.noise_model is not None:
        raise ValueError(
            "metric_tensor needs a pure state, but this layer runs on a device or with a noise "
            'model. For the metric of its noiseless circuit, pass layer.with_backend("exact").'
        )


def _arguments(
    layer: QuantumLayer, x: Tensor | ArrayLike | None
) -> tuple[Tensor, tuple[int, ...], Tensor]:
    """Return ``(samples, heads, features)``, the batch shape of ``x``, and the weights."""
    x = x if isinstance(x, Tensor) else torch.tensor(np.asarray([] if x is None else x), device=CPU)
    leading = tuple(x.shape[:-1])
    if x.shape[-1:] != (layer.in_features,) or x.is_complex() or 0 in leading:
        raise ValueError(
            f"metric_tensor needs at least one sample of the layer's {layer.in_features} real "
            f"features, but x is {x.dtype} with shape {tuple(x.shape)}. For a QPHead, pass "
            "head.encode(x)."
        )
    x, weight = layer.circuit_arguments(x)
    rows = x.reshape(math.prod(leading), layer.num_heads, layer.definition.num_features)
    return rows, leading, weight


def _check_result_fits(needed: int, shape: tuple[int, ...]) -> None:
    if needed > (total := system_bytes()):
        raise MemoryError(
            f"Metrics of shape {shape} take {needed / 2**30:,.1f} GiB, but the computer has "
            f"{total / 2**30:,.1f} GiB. Use fewer weights or samples, or leave out per_sample."
        )


def _finished(metric: Tensor) -> Tensor:
    """Return the matrices, symmetric to the last bit, or refuse them if they are not finite."""
    if not math.isfinite(metric.sum()):
        raise ValueError(
            "The features, the weights, the circuit's angles and their derivatives must be finite, "
            "but some are not. Look for NaN, or a function such as arcsin or a square root."
        )
    return (metric + metric.mT).div_(2)
