"""The default backend, which simulates on the input's device and trains by backpropagation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qphead.backends.base import Backend, Runner
from qphead.backends.exact.memory import check_fits
from qphead.backends.exact.simulator import BoundPlan, Simulator
from qphead.backends.shots import with_shot_noise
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
        self._loads_amplitudes = head.loads_amplitudes
        self._simulator = Simulator(
            head.body, head.body_inputs, head.weight_params, head.observables, head.loads_amplitudes
        )
        self._sampler = None
        if shots is not None:
            self._sampler = partial(with_shot_noise, shots=shots, rng=np.random.default_rng(seed))
        self._frozen: dict[str, BoundPlan] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_frozen": None}

    def __call__(self, features: Tensor, weights: Tensor) -> Tensor:
        return self._run(features, weights, self._sampler)

    def noiseless(self, features: Tensor, weights: Tensor) -> Tensor:
        return self._run(features, weights, None)

    def _run(self, features: Tensor, weights: Tensor, sampler: Any) -> Tensor:
        simulator = self._simulator
        if self._frozen is None:
            bound = simulator.bind(weights, features.shape[1])
        else:
            key = simulator.prepare(weights.dtype, weights.device)
            if key not in self._frozen:
                with torch.inference_mode(False):
                    self._frozen[key] = simulator.bind(weights.detach().clone())
            bound = self._frozen[key]
        inputs = features if self._loads_amplitudes else self.head.input_values(features)
        return simulator.run(bound, inputs, sampler)

    def prepare(self, dtype: torch.dtype, device: torch.device) -> None:
        check_fits(self.head.num_qubits, self.num_heads, dtype, device)
        self._simulator.prepare(dtype, device)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        outer, self._frozen = self._frozen, {}
        try:
            yield
        finally:
            self._frozen = outer
