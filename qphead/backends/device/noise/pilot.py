"""A few of a submission's circuits on Aer, with the device's calibration, for its forecast.

The predicted signal is an average over all angles. The pilot shows how these angles differ from it,
and how far single circuits depart from one scale, which is the error that no shots remove.
"""

from typing import NamedTuple

import numpy as np

from qphead.backends.device.compile.workload import Experiment
from qphead.backends.device.noise.channels import DeviceNoise
from qphead.backends.device.noise.mitigation import loss
from qphead.backends.device.noise.references import mirror_images, noiseless_terms
from qphead.backends.device.noise.tile_sampler import TileSampler
from qphead.backends.gate_level import Setting
from qphead.circuits.probabilities import walsh_hadamard

_TILES, _CIRCUITS = 6, 24
_MAX_QUBITS = 10
# A wider head is not simulated. Its misfit is that of angle-encoded heads of 4 to 10 qubits.
_USUAL_MISFIT = 0.1
_TINY = 1e-12


class Pilot(NamedTuple):
    """What the gates' errors do to the terms, without readout errors.

    Attributes:
        signal: Shape ``(tiles, terms)``: the ratio of noisy to noiseless value.
        misfit: Shape ``(tiles, terms)``: the standard deviation that is left after dividing by it.
        mean_square: That of the noiseless terms.
    """

    signal: np.ndarray
    misfit: np.ndarray
    mean_square: float


def run_pilot(
    experiment: Experiment,
    setting: Setting,
    noise: DeviceNoise,
    predicted: np.ndarray,
    num_angles: int,
) -> Pilot:
    """Correct ``predicted``, the gates' signal, by simulating tiles from good to poor.

    Columns from ``num_angles`` on are a ladder's. They are drawn at random, so nothing is fitted.
    """
    rng, data, varying = np.random.default_rng(0), experiment.data, experiment.masks > 0
    picks = np.unique(((np.arange(_TILES) + 0.5) / _TILES * len(data.tiles)).astype(int))
    rows, each = np.concatenate(data.angles), _CIRCUITS // len(picks)
    angles = mirror_images(rng.choice(rows, len(picks) * each), num_angles, rng)
    angles[:, num_angles:] = rng.uniform(0, 2 * np.pi, angles[:, num_angles:].shape)
    exact = (noiseless_terms(setting)(angles) * varying).reshape(len(picks), each, -1)
    squares = (exact**2).sum(axis=1)
    mean_square = squares.sum() / (len(angles) * max(varying.sum(), 1))
    if len(data.tiles[0]) > _MAX_QUBITS:
        misfit = _USUAL_MISFIT * np.sqrt(mean_square) * loss(predicted)
        return Pilot(predicted, misfit, mean_square)

    distributions = [
        TileSampler(data.circuits[k]).probabilities(noise, data.tiles[k], own)
        for k, own in zip(picks, np.split(angles, len(picks)), strict=True)
    ]
    found = walsh_hadamard(np.array(distributions))[..., experiment.masks] * varying
    products = (exact * found).sum(axis=1)
    # Losses add up over the gates, so one power of the prediction serves for all tiles.
    slopes = np.array([products.sum(), (squares * predicted[picks]).sum()]) / (
        squares.sum() + _TINY
    )
    observed, expected = loss(slopes) + _TINY
    signal = predicted ** np.clip(observed / expected, 0.25, 2)
    residuals = found - (products / (squares + _TINY))[:, None] * exact
    variances = (residuals**2).sum(axis=1) / (each - 1) / signal[picks] ** 2
    share = np.sqrt(variances.sum() / ((loss(signal[picks]) ** 2).sum() + _TINY))
    return Pilot(signal, share * loss(signal), mean_square)
