"""Join a simulator to PyTorch's ways of differentiating.

Ordinary backpropagation takes the simulator's own backward pass as a single node. ``torch.compile``
gets the same two passes as custom operators. Higher derivatives, forward mode and ``torch.func``
differentiate the PyTorch executor's operations themselves.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from secrets import randbits
from typing import Any, Protocol
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from qphead.backends import torch_internals


class Passes(Protocol):
    """What this module needs of a ``Simulator``."""

    handle: Tensor
    num_outputs: int
    gives_states: bool

    def forward(
        self, inputs: Tensor, weights: Tensor, heads: int, sample: bool, keep: bool, traced: bool
    ) -> tuple[Tensor, Any]: ...

    def backward(
        self, inputs: Tensor, weights: Tensor, heads: int, gradient: Tensor, kept: Any, traced: bool
    ) -> tuple[Tensor, Tensor]: ...

    def traceable(self, inputs: Tensor, weights: Tensor, heads: int) -> Tensor: ...


# A custom operator takes no Python object, so it finds its simulator by a number.
_BY_HANDLE: WeakValueDictionary[int, Passes] = WeakValueDictionary()
_UNCHANGED = nullcontext()
with torch.inference_mode(False):
    _NOTHING_KEPT = torch.empty(0, device="cpu")


def register(passes: Passes) -> Tensor:
    """Return a new handle. As a tensor, it lets many layers share one compiled graph."""
    handle = randbits(62)
    _BY_HANDLE[handle] = passes
    with torch.inference_mode(False):
        return torch.tensor(handle, device="cpu")


def call(passes: Passes, inputs: Tensor, weights: Tensor, heads: int, sample: bool) -> Tensor:
    """Run the forward pass so that whatever is differentiating it can."""
    if (
        torch_internals.is_transformed()
        or torch_internals.has_tangent(inputs)
        or torch_internals.has_tangent(weights)
    ):
        if sample:
            raise ValueError(
                "Shot noise cannot be transformed or traced. Its gradients are the exact ones, "
                'so use layer.with_backend("exact") here.'
            )
        compiling = torch.compiler.is_dynamo_compiling()
        return (torch.compiler.disable(_plain) if compiling else _plain)(
            passes, inputs, weights, heads
        )
    if torch.compiler.is_compiling():
        dtype = inputs.dtype.to_complex() if passes.gives_states else inputs.dtype
        # A random argument keeps the compiler from merging two draws into one.
        draw = torch.rand(()) if sample else None
        return _forward_operator(
            inputs, weights, passes.handle, heads, draw, heads * passes.num_outputs, dtype
        )
    if torch.is_grad_enabled() and (inputs.requires_grad or weights.requires_grad):
        return _Simulate.apply(inputs, weights, heads, sample, passes)
    traced = torch_internals.is_intercepted()
    return passes.forward(inputs, weights, heads, sample, False, traced)[0]


def _plain(passes: Passes, inputs: Tensor, weights: Tensor, heads: int) -> Tensor:
    with _full_precision(inputs):
        return passes.traceable(inputs, weights, heads)


def _full_precision(like: Tensor) -> AbstractContextManager:
    kind = "cpu" if like.is_cpu or like.is_meta else like.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else _UNCHANGED


class _Simulate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weights: Tensor, heads: int, sample: bool, passes: Passes
    ) -> Tensor:
        traced = torch_internals.is_intercepted()
        result, kept = passes.forward(inputs, weights, heads, sample, True, traced)
        # The final states hang on a saved tensor, so checkpointing frees them with the others.
        holder = _NOTHING_KEPT
        if kept is not None:
            vars(holder := torch.empty(0))["kept"] = kept
        ctx.save_for_backward(inputs, weights, holder)
        ctx.heads, ctx.passes = heads, passes
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weights, holder = ctx.saved_tensors
        kept, traced = vars(holder).pop("kept", None), torch_internals.is_intercepted()
        transformed = traced and torch_internals.is_transformed()
        with _full_precision(inputs):
            if transformed or torch.is_grad_enabled() or torch_internals.is_batched(gradient):
                plain = partial(_plain, ctx.passes, heads=ctx.heads)
                found = torch.func.vjp(plain, inputs, weights)[1](gradient)
            else:
                found = ctx.passes.backward(inputs, weights, ctx.heads, gradient, kept, traced)
        return *found, None, None, None


@torch.library.custom_op("qphead::simulate", mutates_args=())
def _forward_operator(
    inputs: Tensor,
    weights: Tensor,
    handle: Tensor,
    heads: int,
    draw: Tensor | None,
    width: int,
    dtype: torch.dtype,
) -> Tensor:
    passes = _BY_HANDLE[int(handle)]
    with _full_precision(inputs), torch.no_grad():
        return passes.forward(inputs, weights, heads, draw is not None, False, False)[
            0
        ].contiguous()


@torch.library.custom_op("qphead::simulate_backward", mutates_args=())
def _backward_operator(
    inputs: Tensor, weights: Tensor, handle: Tensor, heads: int, gradient: Tensor
) -> tuple[Tensor, Tensor]:
    with _full_precision(inputs), torch.no_grad():
        found = _BY_HANDLE[int(handle)].backward(inputs, weights, heads, gradient, None, False)
    return found[0].contiguous(), found[1].contiguous()


@_forward_operator.register_fake
def _(inputs: Tensor, *others: Any) -> Tensor:
    *_, width, dtype = others
    return inputs.new_empty(inputs.shape[0], width, dtype=dtype)


@_backward_operator.register_fake
def _(inputs: Tensor, weights: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return inputs.new_empty(inputs.shape), weights.new_empty(weights.shape)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.heads = inputs[3]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward_operator(*ctx.saved_tensors, ctx.heads, gradient), *[None] * 5


_forward_operator.register_autograd(_differentiate, setup_context=_save)
