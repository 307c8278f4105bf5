"""A differentiable torch function of heads, as a network of qiskit-machine-learning."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork
from torch import Tensor

from qphead.circuits import HeadCircuit

HeadFunction = Callable[[Tensor, Tensor], Tensor]


def side_by_side(function: HeadFunction, heads: int, features: Tensor, weights: Tensor) -> Tensor:
    """Apply ``function`` to ``(batch, heads · features)`` and flat weights, as a layer has them."""
    batch, width = features.shape
    by_head = features.reshape(batch, heads, width // heads).transpose(0, 1)
    outputs = function(by_head, weights.reshape(heads, 1, len(weights) // heads))
    return outputs.transpose(0, 1).flatten(1)


@EstimatorQNN.register
class HeadsNetwork(NeuralNetwork):
    """A network with the inputs, weights and outputs of ``num_heads`` heads side by side.

    It counts as an ``EstimatorQNN``, since ``EffectiveDimension`` takes the outputs of any other
    network for probabilities, and these are expectation values.
    """

    def __init__(self, head: HeadCircuit, num_heads: int, input_gradients: bool) -> None:
        super().__init__(
            num_inputs=num_heads * head.num_features,
            num_weights=num_heads * len(head.weight_params),
            sparse=False,
            output_shape=num_heads * len(head.observables),
            input_gradients=input_gradients,
        )


class AutogradNetwork(HeadsNetwork):
    """Gives outputs and Jacobians in double precision, with input gradients on.

    Args:
        function: Computes the outputs, with the shapes of ``Runner.__call__``.
        noiseless: The same without sampling, which is what is differentiated.
        head: The circuit of one head.
        num_heads: How many heads stand side by side.
    """

    def __init__(
        self, function: HeadFunction, noiseless: HeadFunction, head: HeadCircuit, num_heads: int
    ) -> None:
        super().__init__(head, num_heads, input_gradients=True)
        self._function = partial(side_by_side, function, num_heads)
        self._noiseless = partial(side_by_side, noiseless, num_heads)

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        return self._function(*_tensors(input_data, weights)).numpy()

    def _backward(
        self, input_data: np.ndarray | None, weights: np.ndarray | None
    ) -> tuple[np.ndarray | None, np.ndarray]:
        inputs, shared = _tensors(input_data, weights)
        jacobians = torch.func.jacrev(self._noiseless, argnums=(0, 1))
        of_inputs, of_weights = torch.func.vmap(jacobians, in_dims=(0, None), chunk_size=16)(
            inputs.unsqueeze(1), shared
        )
        of_inputs, of_weights = of_inputs[:, 0, :, 0].numpy(), of_weights[:, 0].numpy()
        return of_inputs if self.input_gradients else None, of_weights


def _tensors(input_data: np.ndarray | None, weights: np.ndarray | None) -> tuple[Tensor, Tensor]:
    return (
        torch.from_numpy(np.zeros((1, 0)) if input_data is None else input_data).double(),
        torch.from_numpy(np.zeros(0) if weights is None else weights).double(),
    )
