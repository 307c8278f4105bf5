"""What is following the torch operations that run now. PyTorch has no public way to ask."""

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd.forward_ad import unpack_dual


def is_transformed() -> bool:
    """Whether ``torch.func``, ``torch.jit.trace`` or ``torch.export`` is running."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()
        or torch.compiler.is_exporting()
    )


def is_intercepted() -> bool:
    """Whether a new tensor might be a stand-in, which must not outlive the call."""
    return is_transformed() or torch._C._len_torch_dispatch_stack() > 0


def has_tangent(values: Tensor) -> bool:
    """Whether forward-mode differentiation is following ``values``."""
    return unpack_dual(values).tangent is not None


def is_batched(gradient: Tensor) -> bool:
    """Whether ``gradient`` stands for many, as in a vectorised Jacobian."""
    return is_legacy_batchedtensor(gradient)
