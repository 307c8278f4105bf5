"""The quantum Fisher information: in how many directions the parameters can move the state."""

from dataclasses import dataclass, field

import torch
from qiskit import QuantumCircuit
from torch import Tensor

from qphead.backends.exact.tangents import Tangents
from qphead.diagnostics.random_states import Ensemble, finite
from qphead.diagnostics.results import Result, mean_and_stderr

# Eigenvalues under this share of the largest, or of 1 if that is more, are rounding errors.
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class FisherInformation(Result):
    """The spectrum of the quantum Fisher information matrix at random parameters.

    Attributes:
        rank: The highest rank found, which is the rank almost everywhere.
        max_rank: The parameters or the 2ⁿ⁺¹ − 2 dimensions of pure states, whichever is fewer.
        eigenvalues: One for each parameter, largest first, each a mean over the samples.
        stderrs: The standard error of each.
    """

    title = "Quantum Fisher information"

    rank: int
    max_rank: int
    num_samples: int
    eigenvalues: tuple[float, ...] = field(repr=False)
    stderrs: tuple[float, ...] = field(repr=False)

    def summary(self) -> dict[str, str]:
        return {"Fisher rank": f"{self.rank} of {self.max_rank}"}


def fisher_information(
    circuit: QuantumCircuit, num_samples: int = 8, seed: int = 0
) -> FisherInformation:
    """Return the spectrum and rank of F_jk = 4 Re(⟨∂_jψ|∂_kψ⟩ − ⟨∂_jψ|ψ⟩⟨ψ|∂_kψ⟩).

    Args:
        circuit: Any unitary circuit; final measurements are ignored.
        num_samples: How many matrices are computed, each at parameters uniform in [0, 2π).
        seed: Fixes the parameters drawn.
    """
    ensemble = Ensemble(circuit, seed)
    count = len(ensemble.parameters)
    tangents = Tangents(ensemble.circuit, (), ensemble.parameters)
    spectra = ensemble.evaluate(
        lambda points: torch.stack([_spectrum(tangents, point) for point in points]), num_samples
    )
    eigenvalues, stderrs = mean_and_stderr(spectra)
    return FisherInformation(
        rank=int((spectra > 0).sum(axis=1).max()),
        max_rank=min(count, 2 ** (ensemble.num_qubits + 1) - 2),
        num_samples=len(spectra),
        eigenvalues=tuple(eigenvalues),
        stderrs=tuple(stderrs),
    )


def _spectrum(tangents: Tangents, point: Tensor) -> Tensor:
    """Return the eigenvalues at one point ``(P,)``, largest first."""
    count = len(point)
    if not count:
        return point
    real = finite(tangents(point.new_zeros(1, 0), point)[:, 0])
    # F = 4 T Tᵀ, and Tᵀ T has the same eigenvalues but for zeros.
    real = real if count <= real.shape[1] else real.T
    spectrum = torch.linalg.eigvalsh(4 * (real @ real.T)).flip(0)
    spectrum[spectrum < _NEGLIGIBLE * max(spectrum[0].item(), 1)] = 0
    return torch.nn.functional.pad(spectrum, (0, count - len(spectrum)))
