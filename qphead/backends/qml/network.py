"""A layer's heads as a ``NeuralNetwork`` of qiskit-machine-learning."""

from functools import partial, singledispatch

import numpy as np
import torch
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork

from qphead.backends.base import Runner, side_by_side


@EstimatorQNN.register
class HeadsNetwork(NeuralNetwork):
    """A network with the inputs, weights and outputs of all of a runner's heads.

    It counts as an ``EstimatorQNN``, since ``EffectiveDimension`` takes the outputs of any other
    network for probabilities, and these are expectation values.
    """

    def __init__(self, runner: Runner, input_gradients: bool = True) -> None:
        self._runner, head, num_heads = runner, runner.head, runner.num_heads
        super().__init__(
            num_inputs=num_heads * head.num_features,
            num_weights=num_heads * len(head.weight_params),
            sparse=False,
            output_shape=num_heads * len(head.observables),
            input_gradients=input_gradients,
        )


class AutogradNetwork(HeadsNetwork):
    """Gives outputs, and Jacobians without shot noise, in double precision by torch's autograd."""

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        tensors = map(torch.from_numpy, as_arrays(input_data, weights))
        return self._runner.side_by_side(*tensors).numpy()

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
        return of_inputs if self.input_gradients else None, of_weights


@singledispatch
def network_of(runner: Runner) -> NeuralNetwork:
    """Return all of a runner's heads as one network. A kind of runner may register its own."""
    return AutogradNetwork(runner)


def as_arrays(x: np.ndarray | None, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return both in float64. A network without inputs or weights is given ``None`` for them."""
    x, weights = np.zeros((1, 0)) if x is None else x, np.zeros(0) if weights is None else weights
    return x.astype(np.float64), weights.astype(np.float64)
