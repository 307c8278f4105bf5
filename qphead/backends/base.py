"""What a layer needs from a backend."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from qiskit_machine_learning.neural_networks import NeuralNetwork
from torch import Tensor

from qphead.arguments import whole_number
from qphead.backends.qml.network import AutogradNetwork, side_by_side
from qphead.circuits import HeadCircuit

MAX_SHOTS = 10**9


class Runner(ABC):
    """One head's circuit, made ready for one backend."""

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
        """The same for ``(batch, heads · features)`` and flat weights, as a layer has them."""
        return side_by_side(self, self.num_heads, features, weights)

    def noiseless(self, features: Tensor, weights: Tensor) -> Tensor:
        """Return the outputs without shot noise, where the backend can leave it out."""
        return self(features, weights)

    def neural_network(self) -> NeuralNetwork:
        """Return all heads together as a network of qiskit-machine-learning."""
        return AutogradNetwork(self, self.noiseless, self.head, self.num_heads)

    def prepare(self, dtype: torch.dtype, device: torch.device) -> None:  # noqa: B027
        """Get ready for calls at this precision on this device."""

    def frozen(self) -> AbstractContextManager[None]:
        """Return a context in which the weights may be taken to stay the same."""
        return nullcontext()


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
        """Make ``head`` ready to run; ``seed`` fixes the stream of samples."""
