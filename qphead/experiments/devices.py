"""Choosing the CPU or a GPU."""

import os

import torch

from sgg_backbone.nn import distributed


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the CPU or a GPU. "auto" takes a GPU if there is one: under torchrun, its own."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    name = str(name).lower()
    if name == "auto":
        name = "cuda" if gpus else "cpu"
    if name == "cuda" and gpus:
        own = os.environ.get("LOCAL_RANK") if distributed.launched() else None
        name = f"cuda:{own or torch.cuda.current_device()}"
    if name not in ("cpu", *gpus):
        choices = ", ".join(["auto", "cpu", *gpus])
        raise ValueError(f"There is no device {name!r} here. Choose one of {choices}.")
    return torch.device(name)
