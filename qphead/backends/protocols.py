"""The interfaces of a layer and a head, since the backends may not import their classes."""

import math
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from qphead.backends.base import Backend, Runner
from qphead.backends.gate_level import head_rows
from qphead.circuits import HeadCircuit


class LayerLike(Protocol):
    """The attributes of a ``QuantumLayer`` that say what it computes, and where."""

    definition: HeadCircuit
    num_heads: int
    output_shape: tuple[int, ...]
    backend: Backend
    _runner: Runner

    @property
    def weight(self) -> Tensor: ...


class HeadLike(Protocol):
    """A ``QPHead``: a layer, and the maps from the head's input to it and from it to logits."""

    num_classes: int

    @property
    def layer(self) -> LayerLike: ...

    def encode(self, x: Tensor) -> Tensor: ...

    def decode(self, expectations: Tensor) -> Tensor: ...


def check_layer(layer: object) -> None:
    """Refuse anything but a ``QuantumLayer``, such as the head or the model around one."""
    if not hasattr(layer, "definition"):
        raise TypeError(
            f"This takes a QuantumLayer, not {type(layer).__name__}. For a QPHead, pass "
            "head.layer and head.encode(x); head.decode turns the layer's outputs into logits."
        )


def layer_rows(
    layer: LayerLike, x: Tensor | np.ndarray | None
) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """Return float64 features and weights, a row for each sample and head, and x's batch shape."""
    check_layer(layer)
    x = torch.zeros(0) if x is None else torch.as_tensor(x)
    width, leading = layer.num_heads * layer.definition.num_features, tuple(x.shape[:-1])
    if x.shape[-1:] != (width,) or x.is_complex() or not math.prod(leading):
        raise ValueError(
            f"This layer takes at least one sample of {width} real features, but the input is "
            f"{x.dtype} with shape {tuple(x.shape)}."
        )
    inputs, weights = (each.detach().cpu().double().numpy() for each in (x, layer.weight))
    return *head_rows(inputs.reshape(math.prod(leading), width), weights, layer.num_heads), leading
