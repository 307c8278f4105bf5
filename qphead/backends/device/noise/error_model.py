"""Draw the outputs that a device would give at any number of shots, without running them.

A term with exact value t and signal s is off by its shot noise, whose variance after correction
is (1 − s²t²) / (shots · s²); by its misfit; and by the errors of its tile's calibration. Without
rescaling it is also shrunk. All errors are normal, and every shot count gets the same draws.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
from qiskit.transpiler import Target
from torch import Tensor

from qphead.backends.device.compile.router import measured_wires
from qphead.backends.device.compile.workload import Experiment
from qphead.backends.device.noise.channels import DeviceNoise
from qphead.backends.device.noise.mitigation import fit_scales, loss
from qphead.backends.device.noise.pilot import run_pilot
from qphead.backends.exact import ExactBackend
from qphead.backends.gate_level import Setting, gate_level_head
from qphead.backends.gate_level.counts import bit_table, bitmasks, parities
from qphead.circuits import HeadCircuit, MeasurementGroup, Observables
from qphead.circuits.probabilities import span, walsh_hadamard

# The terms of one circuit share its shots. For probabilities, and up to this many measured qubits,
# their correlations are drawn too. Beyond, they are taken to be independent.
_MAX_JOINT_BITS = 8
# The draws are bounded in the terms that are kept, and in the outcomes that they are made from.
_MOST_DRAWS, _MOST_TERMS, _MOST_OUTCOMES = 128, 2**23, 2**25
_OUTCOMES_AT_ONCE = 2**20
# References are chosen for their large terms, whose mean square is about this many times the usual.
_REFERENCE_GAIN = 3.0
# The pilot's ladders give random states, over which errors average out. From one basis state to the
# next, a term's loss varies by this share. Other states ψ get it times Σψ⁴.
_BASIS_SHARE = 0.18


class ErrorModel:
    """The errors of a submission. ``features`` has a row a circuit, and ``weights`` one a head.

    Attributes:
        exact: The noiseless outputs, ``(rows, outputs)``.
    """

    def __init__(
        self,
        head: HeadCircuit,
        target: Target,
        settings: list[Setting],
        experiments: list[Experiment],
        features: Tensor,
        weights: Tensor,
    ) -> None:
        terms = len(features) * sum(len(each.masks) for each in settings)
        outcomes = len(features) * sum(2 ** len(_joint_bits(each)) for each in settings)
        count = max(min(_MOST_DRAWS, _MOST_TERMS // terms, _MOST_OUTCOMES // outcomes), 1)
        noise, rng = DeviceNoise(target), np.random.default_rng(0)
        self._parts = [
            _SettingErrors(head, *each, noise, features, weights, count, rng)
            for each in zip(settings, experiments, strict=True)
        ]
        self.exact = reduce(np.add, (each.terms @ each.coefficients for each in self._parts))

    def draws(self, shots: int) -> Iterator[np.ndarray]:
        """Yield outputs that the device might give, each of the shape of ``exact``."""
        for parts in zip(*(each.draws(shots) for each in self._parts), strict=True):
            yield reduce(np.add, parts)


class _SettingErrors:
    """The same for one measurement setting.

    Attributes:
        terms: Shape ``(rows, terms)``: the exact values.
        coefficients: Shape ``(terms, outputs)``.
    """

    def __init__(
        self,
        head: HeadCircuit,
        setting: Setting,
        experiment: Experiment,
        noise: DeviceNoise,
        features: Tensor,
        weights: Tensor,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self._experiment, data = experiment, experiment.data
        self._tiles = np.arange(len(features)) // data.rounds
        wires = measured_wires(data.circuits[0])
        self._members = bit_table(experiment.masks, len(wires))
        confusion = noise.confusion[np.array(data.tiles)[:, wires]]
        contrasts = np.maximum(np.linalg.det(confusion), 1e-3)
        self._contrasts = np.exp(np.log(contrasts) @ self._members.T)
        predicted = np.clip(experiment.signal / self._contrasts, 1e-6, 1)
        gate_head = gate_level_head(head)
        self._pilot = run_pilot(experiment, setting, noise, predicted, gate_head.num_angles)

        outcomes, masks = head.observables.probabilities, list(setting.group.masks)
        if outcomes:
            masks, self.coefficients = span(masks), outcomes.coefficients()
        else:
            self.coefficients = setting.signs[:, None] * setting.coefficients
        signal = (self._pilot.signal * self._contrasts)[self._tiles]
        if bits := _joint_bits(setting):
            places = {mask: place for place, mask in enumerate(span(bits))}
            own = [places[mask] for mask in masks]
            every = _exact_terms(head, setting.group.basis, list(places), features, weights)
            self.terms = every[:, own]
            unit = _correlated(every, own, signal.mean(axis=1, keepdims=True), count, rng)
        else:
            self.terms = _exact_terms(head, setting.group.basis, masks, features, weights)
            unit = rng.standard_normal((count, *self.terms.shape), np.float32)
        deviations = np.sqrt(np.maximum(1 - (signal * self.terms) ** 2, 0)) / signal
        self._shot_noise = np.multiply(unit, deviations, dtype=np.float32)
        self._misfits = rng.standard_normal(unit.shape, np.float32)
        misfit = self._pilot.misfit[self._tiles]
        if gate_head.has_ladder(setting):
            shares = _BASIS_SHARE * (gate_head.states(features)[0] ** 4).sum(axis=1, keepdims=True)
            misfit = np.hypot(misfit, shares * self.terms * loss(self._pilot.signal)[self._tiles])
        self._misfits *= misfit
        self._calibration = rng.standard_normal((count, 3, *predicted.shape))

    def draws(self, shots: int) -> Iterator[np.ndarray]:
        experiment, gates = self._experiment.calibrated_at(shots), self._pilot.signal
        offset_errors, kept = np.zeros(gates.shape), gates * self._contrasts
        if experiment.readout.rounds:
            # An offset on one bit of a longer term is multiplied by the rest, which is small.
            variances = (self._contrasts**-2 - 1) / (shots * experiment.readout.rounds)
            offset_errors, kept = np.sqrt(variances) / gates * (self._members.sum(1) == 1), gates
        shared_errors = own_errors = np.zeros(gates.shape)
        if experiment.reference.rounds:
            shared_errors, own_errors = self._scale_errors(shots * experiment.repeats)
            kept = np.ones(gates.shape)
        for shot_noise, misfits, (offsets, shared, own) in zip(
            self._shot_noise, self._misfits, self._calibration, strict=True
        ):
            factors = kept * (1 + shared[:, :1] * shared_errors + own * own_errors)
            terms = self.terms + shot_noise / np.sqrt(shots) + misfits
            terms += (offsets * offset_errors)[self._tiles]
            yield terms * factors[self._tiles] @ self.coefficients

    def _scale_errors(self, shots: int) -> np.ndarray:
        """Return ``(2, tiles, terms)``: the scales' relative errors, the shared and their own."""
        pilot, varying, errors = self._pilot, self._experiment.masks > 0, []
        size = np.sqrt(min(_REFERENCE_GAIN * pilot.mean_square, 1))
        exact = np.full(self._experiment.exact[:, 0].shape, size)
        for scales, misfit, contrasts in zip(*pilot[:2], self._contrasts, strict=True):
            variances = (contrasts**-2 - (scales * size) ** 2) / shots + (scales * misfit) ** 2
            fit = fit_scales(exact, exact * scales, variances[None], scales, varying)
            errors.append([fit.shared_errors / scales, np.sqrt(fit.own_variances) / scales])
        return np.swapaxes(errors, 0, 1)


def _joint_bits(setting: Setting) -> list[int]:
    """Return a mask for each qubit that the terms read, or none if they are too many to join."""
    qubits = setting.group.qubits()
    if setting.observables.probabilities or (
        len(qubits) <= _MAX_JOINT_BITS and len(setting.light_cones) == 1
    ):
        return [1 << qubit for qubit in qubits]
    return []


def _exact_terms(
    head: HeadCircuit, basis: str, masks: list[int], features: Tensor, weights: Tensor
) -> np.ndarray:
    """Return ``(rows, masks)``: the mean of the product of ``basis`` over each mask's qubits."""
    group = MeasurementGroup(basis, tuple(masks), tuple(range(len(masks))), (1.0,) * len(masks))
    terms = replace(head, observables=Observables(group, head.num_qubits))
    runner = ExactBackend().runner(terms, len(weights), None)
    by_head = features.unflatten(0, (-1, len(weights))).transpose(0, 1)
    return runner(by_head, weights[:, None]).transpose(0, 1).flatten(0, 1).numpy()


def _correlated(
    every: np.ndarray, own: list[int], signal: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return ``(count, rows, own)``: the shot noise of the parities ``own``, with variance 1.

    ``every`` has all 2ᵐ parities of each row. Outcomes of probability p vary with covariance
    diag(p) − ppᵀ, and the device's noise is taken to mix p with the uniform distribution.
    """
    size = every.shape[1]
    table = parities(bitmasks(range(size)), bitmasks(own)).astype(np.float32)
    step, parts = max(_OUTCOMES_AT_ONCE // (size * count), 1), []
    for start in range(0, len(every), step):
        rows = slice(start, start + step)
        shares = (signal[rows] * walsh_hadamard(every[rows]) + 1 - signal[rows]).clip(0) / size
        means = shares @ table
        noise = np.sqrt(shares, dtype=np.float32) * rng.standard_normal(
            (count, *shares.shape), np.float32
        )
        found = (noise.reshape(-1, size) @ table).reshape(count, *means.shape)
        found -= noise.sum(axis=2, keepdims=True) * means
        found /= np.sqrt(np.maximum(1 - means**2, 1e-6))
        parts.append(found)
    return np.concatenate(parts, axis=1)
