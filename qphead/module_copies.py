"""Copies of PyTorch modules, also of pruned and parametrised ones."""

from copy import deepcopy
from typing import TypeVar

from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def shallow_copy(module: M) -> M:
    """Return a module that shares these parameters, children and hooks, but can replace them."""
    # copy.copy would share the dictionaries that hold them, and refuses a parametrised module.
    copied = type(module).__new__(type(module))
    for name, value in nn.Module.__getstate__(module).items():
        vars(copied)[name] = value.copy() if isinstance(value, dict | set) else value
    return copied


def independent_copy(module: M) -> M:
    """Return a module with weights of its own, which start as this one's."""
    # A pruned layer holds its masked weights as a computed tensor, which deepcopy refuses.
    held = (each for part in module.modules() for each in vars(part).values())
    return deepcopy(module, {id(t): t.detach().clone() for t in held if isinstance(t, Tensor)})
