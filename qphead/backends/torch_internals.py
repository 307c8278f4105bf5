"""What PyTorch is doing to the current call. All uses of PyTorch's private names are here.

Each is looked up on import. If a release of PyTorch lacks one, the question is answered with no, so
ordinary training goes on, and only the feature that it detects is affected.
"""

import traceback
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual


def _private(name: str, otherwise: object) -> Callable[..., Any]:
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        return lambda *_: otherwise


_transforms_are_active = _private("_C._are_functorch_transforms_active", False)
_dispatch_modes = _private("_C._len_torch_dispatch_stack", 0)
_backward_pass_id = _private("_C._current_graph_task_id", -1)
# Whether a gradient stands for many, as in a vectorised Jacobian.
is_batched: Callable[[Tensor], bool] = _private("_C._functorch.is_legacy_batchedtensor", False)
_RECOMPUTING_MODULES = ("torch.utils.checkpoint", "torch._functorch._aot_autograd")


def is_transformed() -> bool:
    """Whether ``torch.func``, ``torch.jit.trace`` or ``torch.export`` is running."""
    return _transforms_are_active() or torch.jit.is_tracing() or torch.compiler.is_exporting()


def is_intercepted() -> bool:
    """Whether a new tensor might be a stand-in, which must not outlive the call."""
    return is_transformed() or _dispatch_modes() > 0


def has_tangent(values: Tensor) -> bool:
    """Whether forward-mode differentiation is following ``values``."""
    return unpack_dual(values).tangent is not None


def is_recomputing() -> bool:
    """Whether a checkpoint, or a compiled one, is repeating its forward pass in this thread."""
    return _backward_pass_id() != -1 and any(
        frame.f_globals.get("__name__", "").startswith(_RECOMPUTING_MODULES)
        for frame, _ in traceback.walk_stack(None)
    )
