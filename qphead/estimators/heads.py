"""The heads that an estimator can train, each started in the same way for standardised features."""

import torch
from torch import Tensor, nn

from qphead.controls import CONTROLS
from qphead.head import MLPHead, ProjectedHead, QPHead, seeded
from qphead.layer import QuantumLayer, independent_copy

HEADS = ("quantum", *CONTROLS, "linear", "mlp")
MLP_UNITS = 100
# The root-mean-square length of the readout's input, whatever the circuit's width and depth.
_READOUT_NORM = 4.0
_GAIN_ROWS = 256


@torch.no_grad()
def initial_head(
    name: str, layer: QuantumLayer, x: Tensor, num_outputs: int, projection: bool, seed: int
) -> nn.Module:
    """Return the untrained head of this name, in float32. ``layer`` is copied, with its weights."""
    width = x.shape[1]
    with seeded(seed):
        if name == "linear":
            return nn.Linear(width, num_outputs).float()
        if name == "mlp":
            return MLPHead(width, num_outputs, MLP_UNITS).float()
        own = independent_copy(layer).to("cpu", torch.float32)
        if own.backend.shots is not None:
            own = own.with_backend(own.backend, seed=seed)
        kind = CONTROLS.get(name, QPHead)
        head = kind(width, num_outputs, layer=own, projection=projection, seed=seed).float()
        head.readout.weight.mul_(0.1)
        if head.projection is not None:
            # An amplitude encoding ignores the features' length. Only beside a fixed offset do
            # smaller weights make a smoother function, so that the penalty on them regularises.
            head.projection.weight.mul_(0.5)
            head.projection.bias.normal_(0, 0.5).requires_grad_(False)
        _calibrate_gain(head, x[:: len(x) // _GAIN_ROWS + 1])
    return head


def _calibrate_gain(head: ProjectedHead, x: Tensor) -> None:
    norms = []
    with head.readout.register_forward_pre_hook(
        lambda _, given: norms.append(given[0].double().square().sum(1).mean().sqrt().item())
    ):
        head(x)
    # Outputs that are 0 but for rounding stay so.
    if norms[0] > 1e-5 * head.gain:
        head.gain *= _READOUT_NORM / norms[0]
