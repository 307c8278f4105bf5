"""What a layer needs from a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from qphead.arguments import whole_number
from qphead.circuits import HeadCircuit

MAX_SHOTS = 10**9

HeadFunction = Callable[[Tensor, Tensor], Tensor]


def side_by_side(function: HeadFunction, heads: int, features: Tensor, weights: Tensor) -> Tensor:
    """Apply ``function`` to ``(batch, heads · features)`` and flat weights, as a layer has them."""
    batch, width = features.shape
    by_head = features.reshape(batch, heads, width // heads).transpose(0, 1)
    outputs = function(by_head, weights.reshape(heads, 1, len(weights) // heads))
    return outputs.transpose(0, 1).flatten(1)


class Runner(ABC):
    """One head's circuit, compiled for one backend."""

    def __init__(self, head: HeadCircuit, num_heads: int) -> None:
        self.head, self.num_heads = head, num_heads

    @abstractmethod
    def __call__(self, features: Tensor, weights: Tensor) -> Tensor:
        """Return the outputs, differentiably, on the device and in the dtype of the arguments.

        Args:
            features: Shape ``(heads, batch, features)``, float32 or float64, with batch ≥ 1.
            weights: Shape ``(heads, 1, weights)``.

        Returns:
            Shape ``(heads, batch, observables)``.
        """

    def side_by_side(self, features: Tensor, weights: Tensor) -> Tensor:
        """Like calling the runner, but on ``(batch, heads · features)`` and flat weights."""
        return side_by_side(self, self.num_heads, features, weights)

    def noiseless(self, features: Tensor, weights: Tensor) -> Tensor:
        """Return the outputs without shot noise, where the backend can leave it out."""
        return self(features, weights)

    def prepare(self, dtype: torch.dtype, device: torch.device) -> None:  # noqa: B027
        """Build the constants for this dtype and torch device, ahead of the first call."""

    def states(self, features: Tensor, weights: Tensor) -> Tensor:
        """Like calling the runner, but return the final states, ``(heads, batch, 2**n)``."""
        raise ValueError(
            "States exist only in an exact simulation without noise. Use "
            'layer.with_backend("exact").states(x), or observables="probabilities".'
        )


@dataclass(frozen=True, kw_only=True)
class Backend(ABC):
    """A way to run circuits, with its options.

    Attributes:
        shots: Samples for each circuit, or ``None`` for exact expectation values.
    """

    shots: int | None = None

    def __post_init__(self) -> None:
        if self.shots is not None:
            whole_number("shots", self.shots, most=MAX_SHOTS)

    @abstractmethod
    def runner(self, head: HeadCircuit, num_heads: int, seed: int | None) -> Runner:
        """Compile ``head`` for this backend. ``seed`` fixes the random shot noise."""
