"""The default backend, which simulates on the input's device and trains by backpropagation."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from qphead.backends.base import Backend, Runner
from qphead.backends.exact.compile.compiler import lowered_circuit, measurements, plan_of
from qphead.backends.exact.compile.plan import Amplitudes
from qphead.backends.exact.density.runner import DensityRunner
from qphead.backends.exact.light_cones import LightCones
from qphead.backends.exact.memory import check_fits
from qphead.backends.exact.simulator import Simulator
from qphead.backends.shots import ShotNoise
from qphead.circuits import HeadCircuit
from qphead.circuits.rewrite.noise import checked_noise_model

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class ExactBackend(Backend):
    """Exact expectation values, or their estimates from ``shots`` samples.

    With shots, the gradients are still those of the exact values.

    Attributes:
        noise_model: An Aer ``NoiseModel``, whose errors attach to the gates as they were written.
    """

    noise_model: object | None = field(default=None, hash=False, kw_only=True)

    def runner(self, head: HeadCircuit, num_heads: int, seed: int | None) -> Runner:
        model = checked_noise_model(self.noise_model)
        if model is not None or head.source.has_channels or head.has_many_ancillas:
            sampler = None if self.shots is None else ShotNoise(self.shots, seed)
            return DensityRunner(head, num_heads, model, sampler)
        return _ExactRunner(head, num_heads, seed, self.shots)


class _ExactRunner(Runner):
    def __init__(
        self, head: HeadCircuit, num_heads: int, seed: int | None, shots: int | None
    ) -> None:
        super().__init__(head, num_heads)
        amplitudes, self._takes_features = _start(head)
        self._simulator = _cheapest(
            head, amplitudes, None if shots is None else ShotNoise(shots, seed)
        )
        check_fits(self._simulator.num_qubits, num_heads, torch.float32, _CPU)

    def __call__(self, features: Tensor, weights: Tensor, sample: bool = True) -> Tensor:
        outputs = self.side_by_side(features.transpose(0, 1).flatten(1), weights.flatten(), sample)
        return outputs.reshape(features.shape[1], self.num_heads, -1).transpose(0, 1)

    def side_by_side(self, features: Tensor, weights: Tensor, sample: bool = True) -> Tensor:
        if not self._takes_features:
            features = self.head.body_values(features.unflatten(1, (self.num_heads, -1))).flatten(1)
        return self._simulator.side_by_side(features, weights, self.num_heads, sample)

    def states(self, features: Tensor, weights: Tensor) -> Tensor:
        return self._of_states(self.head.body_values(features), weights)

    @cached_property
    def _of_states(self) -> Simulator:
        head = self.head
        return Simulator(
            head.body, head.body_inputs, head.weight_params, None, head.loads_amplitudes
        )

    def noiseless(self, features: Tensor, weights: Tensor) -> Tensor:
        return self(features, weights, sample=False)

    def prepare(self, dtype: torch.dtype, device: torch.device) -> None:
        check_fits(self._simulator.num_qubits, self.num_heads, dtype, device)
        self._simulator.prepare(dtype, device)


def _start(head: HeadCircuit) -> tuple[Amplitudes | None, bool]:
    """Return how amplitudes are loaded, and whether the simulator takes the features unchanged."""
    encoding, qubits = head.preparation, range(head.num_qubits)
    if encoding is None:
        return None, not head.maps_features
    if encoding.places is not None and (encoding.places != range(encoding.num_features)).any():
        return Amplitudes(2 ** len(qubits), tuple(qubits[::-1])), False
    others = (qubit for qubit in qubits if qubit not in encoding.qubits)
    return Amplitudes(encoding.num_features, (*encoding.qubits[::-1], *others)), True


def _cheapest(
    head: HeadCircuit, amplitudes: Amplitudes | None, sampler: ShotNoise | None
) -> Simulator | LightCones:
    """Compile the whole circuit, or the light cones of its observables."""
    # Loaded amplitudes link all qubits, and so do shots, whose outcomes are sampled jointly.
    whole = head.loads_amplitudes or sampler is not None
    if whole:
        advice = "Use fewer qubits, or a device backend."
        advice += " Without shots, only the observables' light cones must fit." * bool(sampler)
        check_fits(head.num_qubits, 1, torch.float32, _CPU, advice)
    circuit = lowered_circuit(head.body, head.body_inputs, head.weight_params)
    if not whole and (cones := LightCones.where_cheaper(circuit, head.observables)):
        return cones
    measured = measurements(head.observables, head.num_qubits)
    return Simulator.of(plan_of(circuit, *measured, amplitudes), head.observables, sampler)
