"""Decode counts into raw and corrected outputs, with their standard errors.

A corrected output's variance has four parts: the shot noise of its own circuit, that of the readout
calibration, the uncertainty of the fitted scale, and the misfit. The last is how far noise departs
from one scale for all angles.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qphead.backends.device.compile.workload import Experiment
from qphead.backends.gate_level.counts import Counts, Frequencies, bit_table, num_bits, parities

# The prior of the fit: a term's scale is its predicted signal, times a factor for its tile, times
# one for itself. These are the factors' standard deviations: the tile's, and the term's least.
_TILE_SPREAD, _TERM_SPREAD = 0.3, 0.01
# Which gates a term passes through depends on the angles. So the logarithm of its scale varies
# from term to term, by about this share of itself.
_TERM_SHARE = 0.2
# It also varies from circuit to circuit, by a share that depends on the term's squared value. Near
# ±1, one path through the circuit dominates and nothing averages out. Up to format 2 of a job
# folder, references had random angles, and so said less about the submitted circuits.
_SQUARES = (0, 0.5, 1)
MIRRORED_SHARES, RANDOM_SHARES = (0.05, 0.1, 0.4), (0.1, 0.3, 0.5)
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


class Fit(NamedTuple):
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


def decode(
    experiments: Sequence[Experiment],
    counts: Sequence[Counts],
    rows: int,
    shares: Sequence[float] = MIRRORED_SHARES,
) -> Estimates:
    """Return the outputs of the first ``rows`` circuits.

    ``counts`` has an entry for each pub of each experiment, numbered (round, tile).
    """
    parts = [_decode(each, counts[3 * k : 3 * k + 3], shares) for k, each in enumerate(experiments)]
    values, variances, raw, raw_variances = np.sum([each[:, :rows] for each, _ in parts], axis=0)
    signal = min(least for _, least in parts) if experiments[0].reference.rounds else None
    return Estimates(values, np.sqrt(variances), raw, np.sqrt(raw_variances), signal)


def _decode(
    experiment: Experiment, counts: Sequence[Counts], shares: Sequence[float]
) -> tuple[np.ndarray, float]:
    """Return corrected and raw means and variances, ``(4, rows, outputs)``, and the signal."""
    tiles, weights = len(experiment.data.tiles), experiment.coefficients
    parts, fits, signal = [], [], 1.0
    by_tile = zip(*(each.dealt(tiles) for each in counts), strict=True)
    for tile, (data, readout, reference) in enumerate(by_tile):
        own = _Calibration(experiment, tile, readout, reference)
        pieces = data.pieces(experiment.data.rounds, len(experiment.masks))
        parts.append(np.concatenate([own.outputs(each, shares) for each in pieces], axis=1))
        fits.append(own.fit)
        signal = min(signal, (own.fit.scales * _contrasts(experiment.masks, own.readings)).min())
    # A tile alone has too few references to tell the misfit from shot noise.
    misfit = np.maximum(np.mean([fit.misfit for fit in fits], axis=0), 0)
    for part, fit in zip(parts, fits, strict=True):
        part[1] += misfit / fit.scales**2 @ weights**2
    return np.concatenate(parts, axis=1), float(signal)


class _Calibration:
    """What one tile's readout and reference circuits say.

    Attributes:
        readings: As `_readings` gives them, or ``None`` without readout correction.
        fit: The scales that are left after readout correction.
    """

    def __init__(
        self, experiment: Experiment, tile: int, readout: Counts, reference: Counts
    ) -> None:
        self._masks, self._weights = masks, _ = experiment.masks, experiment.coefficients
        self._members = bit_table(masks, num_bits(masks)).T.astype(bool)
        self.readings: np.ndarray | None = None
        self._moves: list[tuple[int, np.ndarray]] = []
        if experiment.readout.rounds:
            pooled = Frequencies(readout._replace(rows=readout.rows % 2), 2)
            self.readings, self._moves = _readings(pooled, num_bits(masks))
        self.fit = Fit(np.ones(len(masks)), *np.zeros((3, len(masks))))
        self._moved_scales = [self.fit.scales] * len(self._moves)
        if experiment.reference.rounds:
            exact = experiment.exact[:, tile]
            pooled = Frequencies(
                reference._replace(rows=reference.rows // experiment.repeats), len(exact)
            )
            table = parities(pooled.outcomes, masks, self.readings)
            found, variances = pooled.estimate(table)
            predicted = np.minimum(experiment.signal[tile] / _contrasts(masks, self.readings), 1)
            self.fit = fit_scales(exact, found, variances, predicted, masks > 0)
            self._moved_scales = [
                fit_scales(exact, each, variances, predicted, masks > 0).scales
                for each in self._moved_terms(pooled, table, found)
            ]

    def outputs(self, data: Frequencies, shares: Sequence[float]) -> np.ndarray:
        """Return ``(4, rows, outputs)``, as `_decode` does, but without the misfit."""
        fit, weights = self.fit, self._weights
        table = parities(data.outcomes, self._masks, self.readings)
        values, variances = data.estimate(table @ (weights / fit.scales[:, None]))
        measured = data.mean(table)
        moved = self._moved_terms(data, table, measured)
        for each, scales in zip(moved, self._moved_scales, strict=True):
            variances += (each / scales @ weights - values) ** 2
        terms = measured / fit.scales
        variances += (terms * fit.shared_errors / fit.scales @ weights) ** 2
        variances += terms**2 * fit.own_variances / fit.scales**2 @ weights**2
        # An output's terms may all be off the same way, as are those of a probability near 1.
        moves = terms * np.interp(terms**2, _SQUARES, shares) * loss(fit.scales)
        variances += np.maximum(moves**2 @ weights**2, (moves @ weights) ** 2)
        raw = data.estimate(parities(data.outcomes, self._masks) @ weights)
        return np.stack([values, variances, *raw])

    def _moved_terms(
        self, found: Frequencies, table: np.ndarray, means: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the means of ``table`` with each move of the readings."""
        bits = bit_table(found.outcomes, len(self._members))
        for bit, factors in self._moves:
            moved, own = means.copy(), self._members[bit]
            moved[:, own] = found.mean(table[:, own] * factors[bits[:, bit], None])
            yield moved


def _readings(readout: Frequencies, width: int) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    """Return ``(bits, 2)``: values for a bit read as 0 and as 1 whose mean is the true ⟨Z⟩.

    A noisy readout gives offset + contrast · ⟨Z⟩. Errors on different qubits are taken to be
    independent, so a product of these values estimates a parity without bias.

    With them come the moves, which show what the calibration's own errors do to the outputs. Each
    is a bit, and the factors on its readings if one of its measurements is a standard error higher.
    """
    # Each has shape (prepared as 0 or 1, bits).
    means, variances = readout.estimate(1.0 - 2 * bit_table(readout.outcomes, width))
    errors = np.sqrt(variances)
    least = np.sqrt(_LEAST_VARIANCE)

    def readings(of_zero: np.ndarray, of_one: np.ndarray) -> np.ndarray:
        contrast = np.maximum((of_zero - of_one) / 2, np.maximum(errors.sum(axis=0), least))
        offset = np.clip((of_zero + of_one) / 2, least - 1, 1 - least)
        return (np.array([1, -1]) - offset[:, None]) / contrast[:, None]

    found = readings(*means)
    moved = [readings(*means + errors * shift[:, None]) / found for shift in np.eye(2)]
    return found, [(bit, each[bit]) for each in moved for bit in range(width)]


def _contrasts(masks: np.ndarray, readings: np.ndarray | None) -> np.ndarray:
    """Return the share of each term that survives the readout errors which ``readings`` undo."""
    if readings is None:
        return np.ones(len(masks))
    return np.exp(bit_table(masks, len(readings)) @ np.log(2 / (readings[:, 0] - readings[:, 1])))


def fit_scales(
    exact: np.ndarray,
    found: np.ndarray,
    variances: np.ndarray,
    predicted: np.ndarray,
    varying: np.ndarray,
) -> Fit:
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
    prior = (_TERM_SHARE * factor * loss(factor * predicted)) ** 2 + _TERM_SPREAD**2
    pull = 1 / (1 + precision * prior)
    tile_variance = 1 / (precision @ pull + _TILE_SPREAD**-2)
    factor = (evidence @ pull + _TILE_SPREAD**-2) * tile_variance
    scales = predicted * pull * (factor + evidence * prior)
    shared, own = predicted * pull * np.sqrt(tile_variance), predicted**2 * pull * prior
    # A scale that cannot be told from zero is raised to its error, which then equals the value.
    scales = np.maximum(scales, np.sqrt(shared**2 + own))
    return Fit(np.where(varying, scales, 1), shared * varying, own * varying, misfit)


def loss(scales: np.ndarray) -> np.ndarray:
    """Return −ln(scale), which adds up over the gates."""
    return -np.log(np.clip(scales, 1e-3, 1))
