"""Decode counts into raw and corrected outputs, with their shot errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qphead.backends.counts import Counts, Frequencies
from qphead.backends.device.workload import Experiment

# What the fit of the scales assumes: how far a tile's scale may be from 1, how far a term's may
# be from its tile's, and how far noise departs from a pure scaling.
_TILE_SPREAD, _TERM_SPREAD, _MISFIT = 0.3, 0.02, 0.005
# Dividing by less would only magnify noise.
_LEAST_SCALE = 0.1


class Estimates(NamedTuple):
    """Each has shape ``(rows, outputs)``. The errors are standard errors from the rows' shots."""

    values: np.ndarray
    errors: np.ndarray
    raw: np.ndarray
    raw_errors: np.ndarray


def decode(experiments: Sequence[Experiment], counts: Sequence[Counts], rows: int) -> Estimates:
    """Return the outputs of the first ``rows`` circuits.

    ``counts`` has an entry for each pub of each experiment, numbered (round, tile).
    """
    parts = [
        _decode(each, counts[3 * k : 3 * k + 3])[:, :rows] for k, each in enumerate(experiments)
    ]
    values, variances, raw, raw_variances = np.sum(parts, axis=0)
    return Estimates(values, np.sqrt(variances), raw, np.sqrt(raw_variances))


def _decode(experiment: Experiment, counts: Sequence[Counts]) -> np.ndarray:
    """Return the corrected and raw means and variances, ``(4, tiles · rounds, outputs)``."""
    tiles, masks = len(experiment.data.tiles), experiment.masks
    data, readout, reference = (
        Frequencies(found, pub.rounds * tiles)
        for found, pub in zip(counts, experiment.pubs, strict=True)
    )
    raw = data.parities(masks) @ experiment.coefficients
    parts = []
    for tile in range(tiles):
        own, readings, scales = slice(tile, None, tiles), None, np.ones(len(masks))
        if experiment.readout.rounds:
            readings = _readings(readout, own, int(masks.max()).bit_length() or 1)
        if experiment.reference.rounds and masks.any():
            found, variances = reference.estimate(reference.parities(masks, readings), own)
            varying = masks > 0
            scales[varying] = _scales(
                experiment.exact[:, tile, varying], found[:, varying], variances.mean()
            )
        corrected = data.parities(masks, readings) / scales @ experiment.coefficients
        parts.append(np.concatenate([data.estimate(corrected, own), data.estimate(raw, own)]))
    return np.concatenate(parts, axis=1)


def _readings(readout: Frequencies, rows: slice, num_bits: int) -> np.ndarray:
    """Return ``(bits, 2)``: values for a bit read as 0 and as 1 whose mean is the true ⟨Z⟩.

    A noisy readout gives offset + contrast · ⟨Z⟩. Errors on different qubits are taken to be
    independent, so a product of these values estimates a parity without bias.
    """
    found = readout.mean(readout.parities(1 << np.arange(num_bits, dtype=np.uint64)), rows)
    of_zero, of_one = found[0::2].mean(axis=0), found[1::2].mean(axis=0)
    offset, contrast = (of_zero + of_one) / 2, np.maximum((of_zero - of_one) / 2, _LEAST_SCALE)
    return (np.array([1, -1]) - offset[:, None]) / contrast[:, None]


def _scales(exact: np.ndarray, found: np.ndarray, variance: float) -> np.ndarray:
    """Fit found ≈ scale · exact for each term, from ``(circuits, terms)``, by ridge regression.

    A term with little signal falls back on its tile's scale, and a tile with little on 1.
    """
    noise = variance + _MISFIT**2
    products, squares = (exact * found).sum(axis=0) / noise, (exact**2).sum(axis=0) / noise
    of_tile = (products.sum() + _TILE_SPREAD**-2) / (squares.sum() + _TILE_SPREAD**-2)
    scales = (products + of_tile * _TERM_SPREAD**-2) / (squares + _TERM_SPREAD**-2)
    return np.maximum(scales, _LEAST_SCALE)
