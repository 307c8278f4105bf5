"""The estimators' training loop: Adam on minibatches, with weight averaging and early stopping."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

# Angles are of order 1, and so are the weights that stand in for them in a control. The weights
# of a linear layer are several times smaller.
_CIRCUIT_RATE = 5
# The average covers about the last tenth of the steps so far.
_AVERAGE_POWER = 10
_PATIENCE_STEPS, _PATIENCE_FACTOR = 100, 1.5


class Rows(NamedTuple):
    """Features, their targets (class indices, or scaled values) and each row's weight."""

    x: Tensor
    y: Tensor
    weight: Tensor

    def take(self, index: Tensor) -> "Rows":
        return Rows(self.x[index], self.y[index], self.weight[index])

    def loss(self, outputs: Tensor) -> Tensor:
        """Return the mean cross-entropy, or half the squared error."""
        if self.y.is_floating_point():
            losses = (outputs - self.y).square().sum(1) / 2
        else:
            losses = nn.functional.cross_entropy(outputs, self.y, reduction="none")
        return losses @ self.weight / len(losses)

    def error(self, outputs: Tensor) -> float:
        """Return the squared error, which for classes is the Brier score.

        Cross-entropy would stop training early over a few confident mistakes.
        """
        if self.y.is_floating_point():
            gaps = outputs - self.y
        else:
            gaps = outputs.softmax(1) - nn.functional.one_hot(self.y, outputs.shape[1])
        return float(gaps.square().sum(1) @ self.weight / len(gaps))


@dataclass(frozen=True)
class Trainer:
    """Minimises the mean loss plus alpha ‖W‖² / 2n over the linear layers' weights, for n rows."""

    learning_rate: float
    alpha: float
    batch_size: int
    seed: int

    @torch.enable_grad()
    def run(
        self, head: nn.Module, rows: Rows, steps: int, validation: Rows | None = None
    ) -> tuple[float, int]:
        """Train ``head`` in place, and leave it with a running average of its weights.

        With ``validation``, that is the average with the least error there, and training stops
        once the error no longer falls.

        Returns:
            That error (infinite without ``validation``), and the step at which it was reached.
        """
        optimiser = self._optimiser(head, len(rows.x))
        weights = [each.data for each in head.parameters() if each.requires_grad]
        average = [each.clone() for each in weights]
        best, least, best_step = average, math.inf, steps
        target, deadline = math.inf, math.inf
        generator = torch.Generator().manual_seed(self.seed)
        batches: list[Tensor] = []
        for step in range(1, steps + 1):
            if not batches:
                order = torch.randperm(len(rows.x), generator=generator)
                batches = list(order.tensor_split(math.ceil(len(order) / self.batch_size)))
            batch = rows.take(batches.pop())
            optimiser.zero_grad()
            batch.loss(head(batch.x)).backward()
            optimiser.step()
            for mean, weight in zip(average, weights, strict=True):
                mean.lerp_(weight, _AVERAGE_POWER / (step + _AVERAGE_POWER - 1))
            # Checks thin out as the average slows down.
            if validation and (step % (5 << (step // 100).bit_length()) == 0 or step == steps):
                current = _load(weights, average)
                with torch.no_grad():
                    error = validation.error(head(validation.x))
                checked = _load(weights, current)
                if error < least:
                    best, least, best_step = checked, error, step
                if error < target:
                    target = 0.99 * error - 1e-4
                    deadline = _PATIENCE_FACTOR * step + _PATIENCE_STEPS
                if step >= deadline:
                    break
        optimiser.zero_grad()
        _load(weights, best)
        return least, best_step

    def _optimiser(self, head: nn.Module, num_rows: int) -> torch.optim.Optimizer:
        linear = [each for each in head.modules() if isinstance(each, nn.Linear)]
        known = {parameter for each in linear for parameter in each.parameters()}
        inner = [each for each in head.parameters() if each not in known]
        groups: list[dict] = [
            {"params": [each.weight for each in linear], "weight_decay": self.alpha / num_rows},
            {"params": [each.bias for each in linear if each.bias is not None]},
            {"params": inner, "lr": _CIRCUIT_RATE * self.learning_rate},
        ]
        return torch.optim.Adam(groups, self.learning_rate, fused=True)


def _load(weights: list[Tensor], values: list[Tensor]) -> list[Tensor]:
    """Overwrite ``weights``, and return what they were."""
    before = [each.clone() for each in weights]
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)
    return before
