"""Expressibility: how far a circuit's fidelities are from those of Haar-random states."""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from qiskit import QuantumCircuit
from torch import Tensor

from qphead.arguments import whole_number
from qphead.diagnostics.random_states import Ensemble
from qphead.diagnostics.results import Estimate

MAX_BINS = 10_000

# A standard deviation from this many simulated histograms is good to 3%.
_RESAMPLES = 500


@dataclass(frozen=True)
class Divergence(Estimate):
    """D_KL(histogram of fidelities ‖ Haar), in nats.

    Attributes:
        floor: The mean value for Haar-random states, with as many pairs and the same bins.
        floor_spread: Their standard deviation. A value within about two of these of ``floor``
            cannot be told from Haar-random.
        num_samples: Pairs of states.
        edges: The bins' edges, from 0 to 1.
        counts: The pairs in each bin.
        haar_log_probabilities: The natural logarithm of each bin's Haar probability.
    """

    title = "Divergence from Haar"

    floor: float
    floor_spread: float
    num_samples: int
    edges: tuple[float, ...] = field(repr=False)
    counts: tuple[int, ...] = field(repr=False)
    haar_log_probabilities: tuple[float, ...] = field(repr=False)

    @property
    def haar(self) -> float:
        """The value for Haar-random states."""
        return self.floor

    def summary(self) -> dict[str, str]:
        return {"KL from Haar": str(self), "Haar floor": f"{self.floor:.4f}"}


@dataclass(frozen=True)
class Expressibility(Divergence):
    """The divergence over bins of equal width, which is the figure that papers quote.

    Attributes:
        equal_probability: The same fidelities in bins of equal Haar probability. From about 8
            qubits on, only this one tells expressive circuits apart.
    """

    title = "Expressibility"

    equal_probability: Divergence

    def summary(self) -> dict[str, str]:
        labels = ("KL, Haar bins", "Haar floor, Haar bins")
        other = zip(labels, self.equal_probability.summary().values(), strict=True)
        return super().summary() | dict(other)


def expressibility(
    circuit: QuantumCircuit, num_samples: int = 5000, num_bins: int = 75, seed: int = 0
) -> Expressibility:
    """Return D_KL(P(F) ‖ P_Haar(F)) for F = |⟨ψ(θ)|ψ(θ′)⟩|². Lower is more expressive.

    θ and θ′ are uniform in [0, 2π). For n qubits, idle ones included, and N = 2ⁿ,
    P_Haar(F) = (N − 1)(1 − F)^(N − 2) (Sim, Johnson and Aspuru-Guzik, 2019).

    Args:
        circuit: Any unitary circuit; final measurements are ignored.
        num_samples: How many pairs of states are drawn.
        num_bins: Bins of the histogram.
        seed: Fixes the parameters drawn.
    """
    ensemble, num_bins = Ensemble(circuit, seed), bin_count(num_bins)
    samples = ensemble.evaluate(
        lambda first, second: fidelities(ensemble.states(first), ensemble.states(second)),
        num_samples,
        draws=2,
    )
    return summarise_fidelities(samples, ensemble.num_qubits, num_bins)


def bin_count(num_bins: int) -> int:
    """Return ``num_bins``, or refuse it."""
    return whole_number("num_bins", num_bins, least=2, most=MAX_BINS)


def fidelities(first: Tensor, second: Tensor) -> Tensor:
    """Return |⟨first|second⟩|² over the last axis."""
    return torch.linalg.vecdot(first, second).abs().square()


def summarise_fidelities(samples: np.ndarray, num_qubits: int, num_bins: int) -> Expressibility:
    """Compare the fidelities of independent pairs with those of Haar-random states."""
    # A Haar-random fidelity exceeds F with probability (1 − F)^exponent.
    exponent = 2.0**num_qubits - 1
    even = np.linspace(0, 1, num_bins + 1)
    with np.errstate(divide="ignore"):
        log_rest = np.log1p(-even)
    log_tails = exponent * log_rest
    by_width = _divergence(samples, even, log_tails[:-1] + np.log(-np.expm1(np.diff(log_tails))))
    by_probability = _divergence(
        samples, -np.expm1(log_rest / exponent), np.full(num_bins, -math.log(num_bins))
    )
    return Expressibility(**vars(by_width), equal_probability=by_probability)


def _divergence(samples: np.ndarray, edges: np.ndarray, log_haar: np.ndarray) -> Divergence:
    total, haar = len(samples), tuple(log_haar.tolist())
    counts, _ = np.histogram(samples.clip(0, 1), edges)
    value = float(_kl(counts, log_haar))
    floor, floor_spread = _floor(haar, total)
    stderr = 0.0
    if counts.max() < total:
        # Sampling noise has moved the histogram away from Haar by about the floor. A plain
        # bootstrap adds that noise again, and near the floor overstates the error by up to √3.
        # So resample from a histogram that is shrunk towards Haar until the excess is gone.
        kept = math.sqrt(1 - floor / value) if value > floor else 0.0
        shrunk = kept * counts / total + (1 - kept) * np.exp(log_haar)
        stderr = float(_resampled(shrunk, log_haar, total).std(ddof=1))
    histogram = tuple(edges.tolist()), tuple(counts.tolist())
    return Divergence(value, stderr, floor, floor_spread, total, *histogram, haar)


@lru_cache(maxsize=16)
def _floor(log_haar: tuple[float, ...], total: int) -> tuple[float, float]:
    values = _resampled(np.exp(log_haar), np.array(log_haar), total)
    return float(values.mean()), float(values.std(ddof=1))


def _resampled(probabilities: np.ndarray, log_haar: np.ndarray, total: int) -> np.ndarray:
    """Return the divergences of histograms of ``total`` draws from ``probabilities``."""
    # The last bin takes what rounding leaves over, so it must not be a nearly impossible one.
    order = probabilities.argsort()
    rng = np.random.default_rng(0)
    counts = rng.multinomial(total, probabilities[order] / probabilities.sum(), _RESAMPLES)
    return _kl(counts, log_haar[order])


def _kl(counts: np.ndarray, log_haar: np.ndarray) -> np.ndarray:
    shares = counts / counts.sum(axis=-1, keepdims=True)
    log_shares = np.log(shares, out=np.zeros_like(shares), where=counts > 0)
    return (shares * (log_shares - log_haar)).sum(axis=-1).clip(min=0)
