"""The default backend, which simulates on the input's device and trains by backpropagation."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor

from qphead.backends.base import Backend, Runner
from qphead.backends.exact.memory import check_fits
from qphead.backends.exact.simulator import Simulator
from qphead.backends.shots import ShotNoise
from qphead.circuits import HeadCircuit


@dataclass(frozen=True)
class ExactBackend(Backend):
    """Exact expectation values, or their estimates from ``shots`` samples.

    With shots, the gradients are still those of the exact values.
    """

    def runner(self, head: HeadCircuit, num_heads: int, seed: int | None) -> Runner:
        return _ExactRunner(head, num_heads, seed, self.shots)


class _ExactRunner(Runner):
    def __init__(
        self, head: HeadCircuit, num_heads: int, seed: int | None, shots: int | None
    ) -> None:
        super().__init__(head, num_heads)
        check_fits(head.num_qubits, num_heads, torch.float32, torch.device("cpu"))
        self._simulator = Simulator(
            head.body,
            head.body_inputs,
            head.weight_params,
            head.observables,
            head.loads_amplitudes,
            sampler=None if shots is None else ShotNoise(shots, seed),
        )
        self._takes_features = not head.maps_features

    def __call__(self, features: Tensor, weights: Tensor, sample: bool = True) -> Tensor:
        inputs = features if self._takes_features else self.head.body_values(features)
        return self._simulator(inputs, weights, sample)

    def side_by_side(self, features: Tensor, weights: Tensor) -> Tensor:
        if not self._takes_features:
            features = self.head.body_values(features.unflatten(1, (self.num_heads, -1))).flatten(1)
        return self._simulator.side_by_side(features, weights, self.num_heads, sample=True)

    def noiseless(self, features: Tensor, weights: Tensor) -> Tensor:
        return self(features, weights, sample=False)

    def prepare(self, dtype: torch.dtype, device: torch.device) -> None:
        check_fits(self.head.num_qubits, self.num_heads, dtype, device)
        self._simulator.prepare(dtype, device)

    def frozen(self) -> AbstractContextManager[None]:
        return self._simulator.frozen()
