"""Mixed precision: matrix products in 16 bits, with weights, losses and circuits in float32."""

from typing import Literal, get_args

import torch

Precision = Literal["float32", "bfloat16", "float16"]


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    """Return the context to run a model in."""
    if precision not in get_args(Precision):
        raise ValueError(f"precision must be one of {get_args(Precision)}, but is {precision!r}.")
    if precision == "float32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, getattr(torch, precision))
