"""Decode counts into raw and corrected outputs, with their standard errors.

A corrected output's variance has four parts: the shot noise of its own circuit, that of the readout
calibration, the uncertainty of the fitted scale, and the misfit. The last is how far noise departs
from one scale for all angles.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qphead.backends.device.compile.workload import Experiment
from qphead.backends.gate_level.counts import Counts, Frequencies

# The prior of the fit: a term's scale is its predicted signal, times a factor for its tile, times
# one for itself. These are the factors' standard deviations: the tile's, and the term's least.
_TILE_SPREAD, _TERM_SPREAD = 0.3, 0.01
# Which gates a term passes through depends on the angles. So the logarithm of its scale varies
# from term to term, by about this share of itself.
_TERM_SHARE = 0.2
# It also varies from circuit to circuit: by the first share where the term's value is near 0, and
# by the second near ±1, where one path through the circuit dominates and nothing averages out.
_CIRCUIT_SHARES = (0.1, 0.5)
# Keeps the fit defined where every shot agrees.
_LEAST_VARIANCE = 1e-10


class Estimates(NamedTuple):
    """Outputs and their standard errors, each ``(rows, outputs)``.

    Attributes:
        signal: The share of the weakest term that survived, or ``None`` without rescaling.
    """

    values: np.ndarray
    errors: np.ndarray
    raw: np.ndarray
    raw_errors: np.ndarray
    signal: float | None


class _Fit(NamedTuple):
    """The scales of one tile's terms. Each array has shape ``(terms,)``.

    Attributes:
        shared_errors: The standard errors that all terms have in common.
        own_variances: The rest of their uncertainty.
        misfit: The references' mean squared residual, beyond what shot noise explains.
    """

    scales: np.ndarray
    shared_errors: np.ndarray
    own_variances: np.ndarray
    misfit: np.ndarray


def decode(experiments: Sequence[Experiment], counts: Sequence[Counts], rows: int) -> Estimates:
    """Return the outputs of the first ``rows`` circuits.

    ``counts`` has an entry for each pub of each experiment, numbered (round, tile).
    """
    parts = [_decode(each, counts[3 * k : 3 * k + 3]) for k, each in enumerate(experiments)]
    values, variances, raw, raw_variances = np.sum([each[:, :rows] for each, _ in parts], axis=0)
    signal = min(least for _, least in parts) if experiments[0].reference.rounds else None
    return Estimates(values, np.sqrt(variances), raw, np.sqrt(raw_variances), signal)


def _decode(experiment: Experiment, counts: Sequence[Counts]) -> tuple[np.ndarray, float]:
    """Return corrected and raw means and variances, ``(4, rows, outputs)``, and the signal."""
    tiles, masks, weights = len(experiment.data.tiles), experiment.masks, experiment.coefficients
    data, readout, reference = (
        Frequencies(found, pub.rounds * tiles)
        for found, pub in zip(counts, experiment.pubs, strict=True)
    )

    def corrected(tile: int, readings: np.ndarray | None) -> tuple[np.ndarray, _Fit]:
        """Return each outcome's corrected value for each term, and the fit behind it."""
        fit = _Fit(np.ones(len(masks)), *np.zeros((3, len(masks))))
        if experiment.reference.rounds:
            found = reference.estimate(
                reference.parities(masks, readings), slice(tile, None, tiles)
            )
            predicted = np.minimum(experiment.signal[tile] / _contrasts(masks, readings), 1)
            fit = _fit(experiment.exact[:, tile], found[0], found[1], predicted, masks > 0)
        return data.parities(masks, readings) / fit.scales, fit

    raw, parts, fits, signal = data.parities(masks) @ weights, [], [], 1.0
    for tile in range(tiles):
        own, readings, perturbed = slice(tile, None, tiles), None, []
        if experiment.readout.rounds:
            readings, *perturbed = _readings(readout, own, int(masks.max()).bit_length() or 1)
        table, fit = corrected(tile, readings)
        values, variances = data.estimate(table @ weights, own)
        for each in perturbed:
            variances += (data.mean(corrected(tile, each)[0], own) @ weights - values) ** 2
        terms = data.mean(table, own)
        spread = np.interp(terms**2, (0, 1), _CIRCUIT_SHARES) * _loss(fit.scales)
        variances += (terms * fit.shared_errors / fit.scales @ weights) ** 2
        variances += terms**2 * fit.own_variances / fit.scales**2 @ weights**2
        # An output's terms may all be off the same way, as are those of a probability near 1.
        moves = terms * spread
        variances += np.maximum(moves**2 @ weights**2, (moves @ weights) ** 2)
        signal = min(signal, (fit.scales * _contrasts(masks, readings)).min())
        parts.append(np.stack([values, variances, *data.estimate(raw, own)]))
        fits.append(fit)
    # A tile alone has too few references to tell the misfit from shot noise.
    misfit = np.maximum(np.mean([fit.misfit for fit in fits], axis=0), 0)
    for part, fit in zip(parts, fits, strict=True):
        part[1] += misfit / fit.scales**2 @ weights**2
    return np.concatenate(parts, axis=1), float(signal)


def _readings(readout: Frequencies, rows: slice, num_bits: int) -> Iterator[np.ndarray]:
    """Yield ``(bits, 2)``: values for a bit read as 0 and as 1 whose mean is the true ⟨Z⟩.

    A noisy readout gives offset + contrast · ⟨Z⟩. Errors on different qubits are taken to be
    independent, so a product of these values estimates a parity without bias.

    The first is the estimate. Each further one has one of the calibration's measurements moved by
    its standard error, which shows what that error does to the outputs.
    """
    table = readout.parities(1 << np.arange(num_bits, dtype=np.uint64))
    # Each has shape (rounds, prepared as 0 or 1, bits).
    means, variances = readout.estimate(table, rows).reshape(2, -1, 2, num_bits)
    errors = np.sqrt(variances.sum(axis=0)) / len(variances)
    least_contrast = np.maximum(errors.sum(axis=0), np.sqrt(_LEAST_VARIANCE))
    for move in (0, *np.diag(errors.ravel()).reshape(-1, 2, num_bits)):
        of_zero, of_one = means.mean(axis=0) + move
        contrast = np.maximum((of_zero - of_one) / 2, least_contrast)
        yield (np.array([1, -1]) - (of_zero + of_one)[:, None] / 2) / contrast[:, None]


def _contrasts(masks: np.ndarray, readings: np.ndarray | None) -> np.ndarray:
    """Return the share of each term that survives the readout errors which ``readings`` undo."""
    shares = np.ones(len(masks))
    for bit, (of_zero, of_one) in enumerate(() if readings is None else readings):
        shares[masks >> bit & 1 == 1] *= 2 / (of_zero - of_one)
    return shares


def _fit(
    exact: np.ndarray,
    found: np.ndarray,
    variances: np.ndarray,
    predicted: np.ndarray,
    varying: np.ndarray,
) -> _Fit:
    """Fit found ≈ scale · exact for each term, from ``(circuits, terms)``, as a Gaussian posterior.

    A term whose references say little falls back on its tile's factor, and a tile on the predicted
    signal. A term that is not ``varying`` is the identity, whose scale is 1.
    """
    exact = exact * varying
    products, squares = (exact * found).sum(axis=0), (exact**2).sum(axis=0)
    alone = products / np.maximum(squares, _LEAST_VARIANCE)
    residuals = ((found - alone * exact) ** 2).sum(axis=0) / (len(exact) - 1)
    shot_noise = variances.mean(axis=0) + _LEAST_VARIANCE
    misfit = (residuals - shot_noise) * varying
    noise = np.maximum(shot_noise + max(misfit.sum() / max(varying.sum(), 1), 0), residuals)
    # In units of the predicted signal: each term's precision, and its estimate times that.
    precision, evidence = squares * predicted**2 / noise, products * predicted / noise

    factor = (evidence.sum() + _TILE_SPREAD**-2) / (precision.sum() + _TILE_SPREAD**-2)
    prior = (_TERM_SHARE * factor * _loss(factor * predicted)) ** 2 + _TERM_SPREAD**2
    pull = 1 / (1 + precision * prior)
    tile_variance = 1 / (precision @ pull + _TILE_SPREAD**-2)
    factor = (evidence @ pull + _TILE_SPREAD**-2) * tile_variance
    scales = predicted * pull * (factor + evidence * prior)
    shared, own = predicted * pull * np.sqrt(tile_variance), predicted**2 * pull * prior
    # A scale that cannot be told from zero is raised to its error, which then equals the value.
    scales = np.maximum(scales, np.sqrt(shared**2 + own))
    return _Fit(np.where(varying, scales, 1), shared * varying, own * varying, misfit)


def _loss(scales: np.ndarray) -> np.ndarray:
    """Return −ln(scale), which adds up over the gates."""
    return -np.log(np.clip(scales, 1e-3, 1))
