"""Join a simulator to PyTorch's ways of differentiating.

Ordinary backpropagation takes the simulator's own backward pass as a single node. ``torch.compile``
gets the same two passes as custom operators. Higher derivatives, forward mode and ``torch.func``
differentiate the operations of the forward pass themselves.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from secrets import randbits
from typing import Any, Protocol
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd.forward_ad import unpack_dual


class Passes(Protocol):
    """What this module needs of a ``Simulator``."""

    handle: int
    num_qubits: int
    num_outputs: int | None

    @property
    def forward(self) -> Callable[..., tuple[Tensor, Any]]: ...

    @property
    def backward(self) -> Callable[..., tuple[Tensor, Any]]: ...


# A custom operator takes no Python object, so it finds its simulator by a number.
_BY_HANDLE: WeakValueDictionary[int, Passes] = WeakValueDictionary()
_UNCHANGED = nullcontext()


def register(passes: Passes) -> int:
    """Return a new handle for ``passes``."""
    handle = randbits(62)
    _BY_HANDLE[handle] = passes
    return handle


def is_traced() -> bool:
    """Whether anything is following the torch operations that run now."""
    return torch.is_grad_enabled() or _is_transformed() or torch._C._len_torch_dispatch_stack() > 0


def _is_transformed() -> bool:
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.compiler.is_exporting()
    )


def call(passes: Passes, inputs: Tensor, weights: Tensor, heads: int, sample: bool) -> Tensor:
    """Run the forward pass so that whatever is differentiating it can."""
    if torch.compiler.is_compiling() and not torch.compiler.is_exporting():
        return _forward_operator(inputs, weights, heads, sample, passes.handle)
    with _full_precision(inputs):
        dual = unpack_dual(inputs).tangent is not None or unpack_dual(weights).tangent is not None
        if dual or _is_transformed():
            with torch.set_grad_enabled(dual or torch.is_grad_enabled()):
                return passes.forward(inputs, weights, heads, sample, False)[0]
        if torch.is_grad_enabled() and (inputs.requires_grad or weights.requires_grad):
            return _Simulate.apply(inputs, weights, heads, sample, passes)
        with torch.no_grad():
            return passes.forward(inputs, weights, heads, sample, False)[0]


def _full_precision(like: Tensor) -> AbstractContextManager:
    kind = "cpu" if like.is_cpu or like.is_meta else like.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else _UNCHANGED


class _Simulate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weights: Tensor, heads: int, sample: bool, passes: Passes
    ) -> Tensor:
        ctx.save_for_backward(inputs, weights)
        result, ctx.tape = passes.forward(inputs, weights, heads, sample, True)
        ctx.heads, ctx.passes = heads, passes
        # Autograd forbids changing a view in place, and this one's base is ours alone.
        return result if result._base is None else result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weights = ctx.saved_tensors
        # Freed now, as saved tensors are. A second backward pass computes it again.
        tape, ctx.tape = ctx.tape, None
        with _full_precision(inputs):
            if torch.is_grad_enabled() or _is_transformed() or is_legacy_batchedtensor(gradient):
                _, pull_back, *_ = torch.func.vjp(
                    lambda *values: ctx.passes.forward(*values, ctx.heads, False, False)[0],
                    inputs,
                    weights,
                )
                found = pull_back(gradient)
            else:
                wanted = ctx.needs_input_grad[1]
                found = ctx.passes.backward(inputs, weights, ctx.heads, gradient, tape, wanted)
        return *found, None, None, None


@torch.library.custom_op("qphead::simulate", mutates_args=())
def _forward_operator(
    inputs: Tensor, weights: Tensor, heads: int, sample: bool, handle: int
) -> Tensor:
    with _full_precision(inputs), torch.no_grad():
        return _BY_HANDLE[handle].forward(inputs, weights, heads, sample, False)[0].contiguous()


@torch.library.custom_op("qphead::simulate_backward", mutates_args=())
def _backward_operator(
    inputs: Tensor, weights: Tensor, heads: int, gradient: Tensor, handle: int
) -> tuple[Tensor, Tensor]:
    with _full_precision(inputs), torch.no_grad():
        found = _BY_HANDLE[handle].backward(inputs, weights, heads, gradient, None, True)
    return found[0].contiguous(), found[1].contiguous()


@_forward_operator.register_fake
def _(inputs: Tensor, weights: Tensor, heads: int, sample: bool, handle: int) -> Tensor:
    passes = _BY_HANDLE[int(handle)]
    dtype = inputs.dtype if passes.num_outputs else inputs.dtype.to_complex()
    width = heads * (passes.num_outputs or 2**passes.num_qubits)
    return inputs.new_empty(inputs.shape[0], width, dtype=dtype)


@_backward_operator.register_fake
def _(inputs: Tensor, weights: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return inputs.new_empty(inputs.shape), weights.new_empty(weights.shape)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.heads, _, ctx.handle = inputs[2:]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    found = _backward_operator(*ctx.saved_tensors, ctx.heads, gradient, ctx.handle)
    return *found, None, None, None


_forward_operator.register_autograd(_differentiate, setup_context=_save)
