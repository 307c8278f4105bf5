"""A differentiable model of a device, fast enough to train on."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np
import torch
from qiskit.quantum_info import SparsePauliOp
from torch import Tensor

from qphead.backends.base import Backend, Runner
from qphead.backends.device.backend import DeviceBackend
from qphead.backends.device.dispatch import Dispatcher
from qphead.backends.device.executors.lookup import Device
from qphead.backends.device.noise.noise_models import check_noise_is_calibrated
from qphead.backends.device.options import DEFAULT_SHOTS
from qphead.backends.exact import ExactBackend
from qphead.backends.replay import Replay
from qphead.backends.shots import sampled
from qphead.backends.torch_internals import is_recomputing
from qphead.circuits import HeadCircuit, Observables, Outcomes, Probabilities
from qphead.circuits.probabilities import walsh_hadamard


@dataclass(frozen=True, kw_only=True)
class NoiseAwareBackend(Backend):
    """The exact values, shrunk by a device's gate and readout errors, with its shot noise.

    Each head of each sample gets the errors of the tile that the device would run it on. Shot
    noise is normal, with the variance of each term's own estimate, and carries no gradient.
    Probabilities are shrunk as their parities, and then sampled.
    Nothing is sent to the device: a real one is asked once for its calibration.

    Attributes:
        device: As in ``DeviceBackend``.
        shots: ``None`` leaves shot noise out.
        gap: As in ``DeviceBackend``.
        corrected: Whether to model the device's corrected outputs instead of its raw ones. Those
            have their full size again, and shot noise magnified to match.
    """

    device: Device = field(kw_only=False)
    shots: int | None = DEFAULT_SHOTS
    gap: int = 0
    corrected: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_noise_is_calibrated(self.device)
        DeviceBackend(self.device, gap=self.gap)

    __deepcopy__ = DeviceBackend.__deepcopy__
    __getstate__ = DeviceBackend.__getstate__

    def runner(self, head: HeadCircuit, num_heads: int, seed: int | None) -> Runner:
        return _NoiseAwareRunner(head, num_heads, seed, self)


class _NoiseAwareRunner(Runner):
    def __init__(
        self, head: HeadCircuit, num_heads: int, seed: int | None, backend: NoiseAwareBackend
    ) -> None:
        super().__init__(head, num_heads)
        self._backend = backend
        # Without a seed the noise follows torch's own, as dropout does.
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)
        self._states: Replay[Tensor] = Replay(1024)
        device = DeviceBackend(backend.device, gap=backend.gap, rescaling=backend.corrected)
        self._dispatcher = Dispatcher(head, device)
        terms, self._coefficients = _single_terms(head)
        self._exact = ExactBackend().runner(terms, num_heads, None)

    def __call__(self, features: Tensor, weights: Tensor) -> Tensor:
        return self._run(features, weights, self._backend.shots)

    def noiseless(self, features: Tensor, weights: Tensor) -> Tensor:
        return self._run(features, weights, None)

    def _run(self, features: Tensor, weights: Tensor, shots: int | None) -> Tensor:
        exact = self._exact(features, weights)
        scales = self._scales(*features.shape[:2]).to(exact)
        if outcomes := self.head.observables.probabilities:
            return self._probabilities(exact, scales, outcomes, shots)
        terms = exact * scales
        if shots is not None:
            normal = torch.randn(terms.shape, generator=self._next_generator(), device="cpu")
            variance = (1 - terms.detach().square()).clamp_(min=0) / shots
            terms = terms + variance.sqrt_() * normal.to(terms)
        if self._backend.corrected:
            terms = terms / scales
        return terms if self._coefficients is None else terms @ self._coefficients.to(terms)

    def _probabilities(
        self, exact: Tensor, scales: Tensor, outcomes: Outcomes, shots: int | None
    ) -> Tensor:
        # Scales that are averaged over the angles can leave a probability just below 0.
        noisy = _scaled(exact, scales).clamp(min=0)
        found = noisy = noisy / noisy.sum(-1, keepdim=True)
        if shots is not None:
            seed = torch.randint(2**62, (), generator=self._next_generator(), device="cpu")
            found = sampled(noisy, shots, np.random.default_rng(int(seed)))
        if self._backend.corrected:
            found = exact + _scaled((found - noisy).detach(), 1 / scales)
        outputs = torch.from_numpy(outcomes.outputs).to(found.device)
        return found.new_zeros(*found.shape[:-1], outcomes.size).index_add(-1, outputs, found)

    def _next_generator(self) -> torch.Generator | None:
        """Return the source of shot noise, rewound if a checkpoint is repeating a call."""
        if self._generator is None:
            return None
        state = self._states(self._generator.get_state, np.empty(0))
        return torch.Generator().set_state(state) if is_recomputing() else self._generator

    def _scales(self, heads: int, batch: int) -> Tensor:
        """Return ``(heads, batch, terms)``: the factor by which noise shrinks each term."""
        rows = np.arange(heads * batch).reshape(batch, heads).T
        parts = [
            each.signal.astype(np.float32).take(rows // each.schedule(rows.size)[0], axis=0)
            for each in self._dispatcher.placements
        ]
        return torch.from_numpy(np.concatenate(parts, axis=2))

    def prepare(self, dtype: torch.dtype, device: torch.device) -> None:
        self._exact.prepare(dtype, device)


def _scaled(probabilities: Tensor, scales: Tensor) -> Tensor:
    """Multiply each parity of the distributions on the last axis by its scale."""
    bits = probabilities.shape[-1].bit_length() - 1
    # The Walsh-Hadamard transform, as one small matrix for each half of the bits.
    high, low = (
        torch.from_numpy(walsh_hadamard(np.eye(2**count))).to(probabilities)
        for count in (bits // 2, bits - bits // 2)
    )
    parities = high @ probabilities.unflatten(-1, (len(high), len(low))) @ low
    return (high @ (parities * scales.reshape(parities.shape)) @ low).flatten(-2) / 2**bits


def _single_terms(head: HeadCircuit) -> tuple[HeadCircuit, Tensor | None]:
    """Return the head with one output for each Pauli term, and the matrix back to its own.

    The matrix is ``None`` if the outputs are already those terms. For probabilities it is too, and
    the head has one output for each outcome.
    """
    if outcomes := head.observables.probabilities:
        every = Observables(Probabilities(outcomes.qubits), head.num_qubits)
        return dataclasses.replace(head, observables=every), None
    terms = [term for group in head.observables.groups for term in group.terms()]
    if [term[2:] for term in terms] == [(k, 1.0) for k in range(len(head.observables))]:
        return head, None
    coefficients = torch.zeros(len(terms), len(head.observables), dtype=torch.float64, device="cpu")
    paulis = []
    for index, (letters, qubits, output, value) in enumerate(terms):
        paulis.append(SparsePauliOp.from_sparse_list([(letters, qubits, 1)], head.num_qubits))
        coefficients[index, output] = value
    return dataclasses.replace(head, observables=Observables(paulis, head.num_qubits)), coefficients
