"""A layer's heads as a ``NeuralNetwork`` of qiskit-machine-learning."""

from functools import partial, singledispatch

import numpy as np
import torch
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork

from qphead.backends.base import Runner, side_by_side


class HeadsNetwork(NeuralNetwork):
    """A network with the inputs, weights and outputs of all of a runner's heads."""

    def __init__(
        self, runner: Runner, input_gradients: bool = True, shape: tuple[int, ...] | None = None
    ) -> None:
        self._runner, self.head, self.num_heads = runner, runner.head, runner.num_heads
        super().__init__(
            num_inputs=self.num_heads * self.head.num_features,
            num_weights=self.num_heads * len(self.head.weight_params),
            sparse=False,
            output_shape=shape or self.num_heads * len(self.head.observables),
            input_gradients=input_gradients,
        )

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        """Give axis 1, of all outputs, the ``output_shape``."""
        return values.reshape(len(values), *self.output_shape, *values.shape[2:])


class AutogradNetwork(HeadsNetwork):
    """Gives outputs, and Jacobians without shot noise, in double precision by torch's autograd."""

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        tensors = map(torch.from_numpy, as_arrays(input_data, weights))
        return self._shaped(self._runner.side_by_side(*tensors).numpy())

    def _backward(
        self, input_data: np.ndarray | None, weights: np.ndarray | None
    ) -> tuple[np.ndarray | None, np.ndarray]:
        inputs, shared = map(torch.from_numpy, as_arrays(input_data, weights))
        noiseless = partial(side_by_side, self._runner.noiseless, self._runner.num_heads)
        jacobians = torch.func.jacrev(noiseless, argnums=(0, 1))
        of_inputs, of_weights = torch.func.vmap(jacobians, in_dims=(0, None), chunk_size=16)(
            inputs.unsqueeze(1), shared
        )
        of_inputs, of_weights = of_inputs[:, 0, :, 0].numpy(), of_weights[:, 0].numpy()
        return self._shaped(of_inputs) if self.input_gradients else None, self._shaped(of_weights)


@EstimatorQNN.register
class _AutogradEstimator(AutogradNetwork):
    """The same for expectation values."""


@singledispatch
def network_kinds(runner: Runner) -> tuple[type[HeadsNetwork], type[HeadsNetwork]]:
    """Return the classes for probabilities and expectations. A runner may register its own.

    The second counts as an ``EstimatorQNN``, since ``EffectiveDimension`` takes the outputs of any
    other network for probabilities.
    """
    return AutogradNetwork, _AutogradEstimator


def network_of(runner: Runner, shape: tuple[int, ...]) -> NeuralNetwork:
    """Return all of a runner's heads as one network, whose outputs have this shape."""
    kind = network_kinds(runner)[runner.head.observables.probabilities is None]
    return kind(runner, shape=shape)


def as_arrays(x: np.ndarray | None, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return both in float64. A network without inputs or weights is given ``None`` for them."""
    x, weights = np.zeros((1, 0)) if x is None else x, np.zeros(0) if weights is None else weights
    return x.astype(np.float64), weights.astype(np.float64)
