"""Forward and backward passes on Aer and on devices, through ``TorchConnector``."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN
from torch import Tensor

from qphead.arguments import choice
from qphead.backends.base import Backend, Runner
from qphead.backends.gate_level import GateLevelHead, gate_level_head, head_rows
from qphead.backends.gate_level.gradients import GRADIENTS, jacobians
from qphead.backends.qml.network import HeadsNetwork, as_arrays, network_kinds
from qphead.backends.replay import Replay
from qphead.circuits import HeadCircuit

_Jacobians = tuple[np.ndarray | None, np.ndarray | None]
_PASSES_KEPT = 1024


@dataclass(frozen=True, kw_only=True)
class CircuitBackend(Backend):
    """A backend that runs circuits gate by gate, and so differentiates by running more of them.

    Attributes:
        gradient: ``"parameter-shift"`` is exact, and takes two circuits for each angle.
            ``"spsa"`` takes two in all, and estimates the gradient along one random direction.
    """

    gradient: str = "parameter-shift"

    def __post_init__(self) -> None:
        super().__post_init__()
        choice("gradient", self.gradient, GRADIENTS)


class CircuitRunner(Runner):
    """Runs a ``CircuitNetwork`` through a ``TorchConnector``, which gives it a backward pass."""

    def __init__(
        self, head: HeadCircuit, num_heads: int, seed: int | None, backend: CircuitBackend
    ) -> None:
        super().__init__(head, num_heads)
        self.shots = backend.shots
        self.method = choice("gradient", backend.gradient, GRADIENTS)
        self.rng = np.random.default_rng(seed)
        self.replay: Replay[np.ndarray] | None = Replay(_PASSES_KEPT) if backend.shots else None

    @property
    def gate_head(self) -> GateLevelHead:
        return gate_level_head(self.head)

    @abstractmethod
    def evaluate(self, angles: np.ndarray) -> np.ndarray:
        """Map ``(circuits, angles)`` to ``(circuits, outputs)``, in one submission."""

    def __call__(self, features: Tensor, weights: Tensor) -> Tensor:
        network = _OnePass(self, features.requires_grad)
        network.weight_gradients = weights.requires_grad
        inputs = features.transpose(0, 1).flatten(1)
        connector = TorchConnector(network, np.zeros(network.num_weights))
        rounded = torch.func.functional_call(connector, {"weight": weights.flatten()}, inputs)
        if rounded.requires_grad:
            rounded.register_hook(_refuse_second_derivatives)
        # The connector returns float32. This keeps its gradient, and restores the other digits.
        outputs = torch.from_numpy(network.outputs).to(features) + (rounded - rounded.detach())
        return outputs.unflatten(1, (self.num_heads, -1)).transpose(0, 1)


class CircuitNetwork(HeadsNetwork):
    """All heads of a layer. A forward or backward pass is one submission to the backend."""

    _runner: CircuitRunner
    weight_gradients = True

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        angles = self._runner.gate_head.angles(*self._rows(input_data, weights))
        return self._runner.evaluate(angles).reshape(-1, *self.output_shape)

    def _backward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> _Jacobians:
        runner, needs = self._runner, (self.input_gradients, self.weight_gradients)
        wanted = {kind for kind, need in zip(("inputs", "weights"), needs, strict=True) if need}
        features, own = self._rows(input_data, weights)
        of_inputs, of_weights = jacobians(
            runner.gate_head, runner.evaluate, features, own, wanted, runner.method, runner.rng
        )
        return (
            self._block_diagonal(of_inputs) if "inputs" in wanted else None,
            self._block_diagonal(of_weights) if "weights" in wanted else None,
        )

    def _rows(self, inputs: np.ndarray | None, weights: np.ndarray | None) -> tuple[Tensor, Tensor]:
        return head_rows(*as_arrays(inputs, weights), self._runner.num_heads)

    def _block_diagonal(self, blocks: np.ndarray) -> np.ndarray:
        """Map ``(samples · heads, outputs, k)`` to ``(samples, *output_shape, heads · k)``."""
        heads, (rows, outputs, width) = self._runner.num_heads, blocks.shape
        by_head = blocks.reshape(rows // heads, heads, outputs, width)
        full = np.einsum("shok,hg->shogk", by_head, np.eye(heads))
        return full.reshape(rows // heads, *self.output_shape, heads * width)


@EstimatorQNN.register
class _CircuitEstimator(CircuitNetwork):
    """The same for expectation values."""


network_kinds.register(CircuitRunner, lambda _: (CircuitNetwork, _CircuitEstimator))


class _OnePass(CircuitNetwork):
    """The network of one forward pass, which keeps its Jacobians for repeated backward passes.

    With shots, gradient checkpointing gets the same outputs again, and runs no further circuits.

    Attributes:
        outputs: The result of that pass.
    """

    outputs: np.ndarray
    _jacobians: _Jacobians | None = None

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        run, replay = partial(super()._forward, input_data, weights), self._runner.replay
        self.outputs = run() if replay is None else replay(run, np.asarray(input_data))
        return self.outputs

    def _backward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> _Jacobians:
        self._jacobians = self._jacobians or super()._backward(input_data, weights)
        return self._jacobians


def _refuse_second_derivatives(gradient: Tensor) -> None:
    # The connector would take its Jacobians for constants, and so give wrong ones.
    if torch.is_grad_enabled():
        raise RuntimeError(
            "Aer and devices give first derivatives only, so create_graph=True is refused. "
            'Use backend="exact" or a noise-aware one, such as "noisy_fez".'
        )
