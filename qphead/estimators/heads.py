"""The heads that an estimator can train, each started in the same way for standardised features."""

import math
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor, nn

from qphead.controls import CONTROLS
from qphead.estimators.trainer import Rows, Trainer
from qphead.head import MLPHead, ProjectedHead, QPHead, seeded
from qphead.layer import QuantumLayer
from qphead.module_copies import independent_copy

PLAIN_HEADS = ("linear", "mlp")
HEADS = ("quantum", *CONTROLS, *PLAIN_HEADS)
MLP_UNITS = 100
# The root-mean-square length of the readout's input, whatever the circuit's width and depth.
_READOUT_NORM = 4.0
_JUDGED_ROWS = 256
# Where a layer keeps its angles: plain, pruned or parametrised.
_ANGLES = ("weight", "weight_orig", "parametrizations.weight.original")
_START_STEPS, _START_RATE = 40, 0.03


@dataclass(frozen=True)
class HeadMaker:
    """Makes the head of this name, in float32. ``layer`` is copied, with its weights."""

    name: str
    layer: QuantumLayer
    num_outputs: int
    seed: int

    def best_start(self, rows: Rows, projection: bool, starts: int, trainer: Trainer) -> nn.Module:
        """Return the head to train on these rows.

        A circuit that takes the features as they are has many poor local minima, and falls into
        one within a few dozen steps. So several starts are trained that long, and the best is
        kept. The first is the layer's own weights. Behind a projection, one start is enough.
        """
        judged = _judged(rows)
        first = self._untrained(judged.x, projection, 0)
        if projection or starts == 1 or self.name in ("frozen", *PLAIN_HEADS):
            return first
        heads = chain([first], (self._untrained(judged.x, False, k) for k in range(1, starts)))
        trainer = replace(trainer, learning_rate=_START_RATE)
        return min(heads, key=lambda head: trainer.run(head, rows, _START_STEPS, judged)[0])

    @torch.no_grad()
    def _untrained(self, x: Tensor, projection: bool, start: int) -> nn.Module:
        width, seed = x.shape[1], self.seed + start
        with seeded(seed):
            if self.name == "linear":
                return nn.Linear(width, self.num_outputs).float()
            if self.name == "mlp":
                return MLPHead(width, self.num_outputs, MLP_UNITS).float()
            own = redrawn(self.layer, seed) if start else independent_copy(self.layer)
            own.to("cpu", torch.float32)
            if own.backend.shots is not None:
                own = own.with_backend(own.backend, seed=seed)
            kind = CONTROLS.get(self.name, QPHead)
            head = kind(width, self.num_outputs, layer=own, projection=projection).float()
            head.readout.weight.mul_(0.1)
            if head.projection is not None:
                # An amplitude encoding ignores the features' length. Only beside a fixed offset do
                # smaller weights give a smoother function, so that the penalty on them regularises.
                head.projection.weight.mul_(0.5)
                head.projection.bias.normal_(0, 0.5).requires_grad_(False)
            _calibrate_gain(head, x)
        return head


@torch.no_grad()
def redrawn(layer: QuantumLayer, seed: int) -> QuantumLayer:
    """Return a copy of ``layer`` whose trainable angles are uniform in [0, 2π).

    What a subclass adds is drawn by its own ``reset_parameters``. Frozen parameters stay.
    """
    fresh, generator = independent_copy(layer).cpu(), torch.Generator().manual_seed(seed)
    with seeded(seed):
        for part in fresh.modules():
            getattr(part, "reset_parameters", lambda: None)()
    for (name, weight), given in zip(fresh.named_parameters(), layer.parameters(), strict=True):
        if not weight.requires_grad:
            weight.copy_(given)
        elif name in _ANGLES:
            weight.uniform_(0, 2 * math.pi, generator=generator)
    return fresh


def _judged(rows: Rows) -> Rows:
    return rows.take(torch.arange(0, len(rows.x), len(rows.x) // _JUDGED_ROWS + 1))


def _readout_input(head: ProjectedHead, x: Tensor) -> Tensor:
    seen: list[Tensor] = []
    with head.readout.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        head(x)
    return seen[0]


def _calibrate_gain(head: ProjectedHead, x: Tensor) -> None:
    norm = _readout_input(head, x).double().square().sum(1).mean().sqrt().item()
    if norm > 1e-5 * head.gain:  # Outputs that are 0 but for rounding stay so.
        head.gain *= _READOUT_NORM / norm


@torch.enable_grad()
def steepness(head: nn.Module, rows: Rows, seed: int) -> float:
    """Return the factor, at least 1, by which to shrink the features so that ``head`` is smooth.

    A feature map such as ZZ turns over many times within the range of a tanh, and training from
    there sticks. The factor is how far the outputs would move, relative to their size, if they
    went on linearly from the mean of the features to a row.
    """
    if not isinstance(head, ProjectedHead) or head.projection is None:
        return 1.0
    x = _judged(rows).x.requires_grad_()
    outputs = _readout_input(head, x)
    probe = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(seed))
    (slopes,) = torch.autograd.grad(outputs, x, probe.to(outputs))
    return max(1.0, (slopes * x).sum(1).square().mean().sqrt().item() / _READOUT_NORM)
