"""Entanglement of a circuit's states: Von Neumann entropy and the Meyer-Wallach measure."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from qiskit import QuantumCircuit
from torch import Tensor

from qphead.arguments import whole_number
from qphead.backends.exact.threads import run_all
from qphead.diagnostics.random_states import CPU, Ensemble
from qphead.diagnostics.results import Estimate, mean_and_stderr


@dataclass(frozen=True)
class Entropy(Estimate):
    """The mean Von Neumann entropy of ``subsystem``, in nats.

    Attributes:
        maximum: ln 2 times the qubits on the smaller side of the cut.
        page: The mean for Haar-random states.
    """

    title = "Entanglement entropy"

    subsystem: tuple[int, ...]
    maximum: float
    page: float
    num_samples: int

    @property
    def haar(self) -> float:
        """The value for Haar-random states."""
        return self.page

    def summary(self) -> dict[str, str]:
        return {
            "Entropy (nats)": str(self),
            "Entropy, Page's value": f"{self.page:.4f}",
            "Entropy, maximum": f"{self.maximum:.4f}",
            "Entropy, subsystem": " ".join(f"q{qubit}" for qubit in self.subsystem),
        }


@dataclass(frozen=True)
class MeyerWallach(Estimate):
    """The mean Meyer-Wallach measure, from 0 to 1. ``haar`` is that of Haar-random states."""

    title = "Meyer-Wallach entanglement"

    haar: float
    num_samples: int

    def summary(self) -> dict[str, str]:
        return {"Meyer-Wallach": str(self), "Meyer-Wallach, Haar": f"{self.haar:.4f}"}


def entanglement_entropy(
    circuit: QuantumCircuit,
    subsystem: Iterable[int] | None = None,
    num_samples: int = 5000,
    seed: int = 0,
) -> Entropy:
    """Return the mean of S_A = −Tr(ρ_A ln ρ_A) over parameters uniform in [0, 2π).

    Args:
        circuit: Any unitary circuit; final measurements are ignored.
        subsystem: The qubits of A, by index. By default, the first half, rounded down.
        num_samples: How many states are drawn.
        seed: Fixes the parameters drawn.
    """
    ensemble = Ensemble(circuit, seed)
    chosen = checked_subsystem(subsystem, ensemble.num_qubits)
    samples = ensemble.evaluate(
        lambda values: entropies(ensemble.states(values), chosen, ensemble.qubits), num_samples
    )
    return summarise_entropies(samples, chosen, ensemble.num_qubits)


def meyer_wallach(circuit: QuantumCircuit, num_samples: int = 5000, seed: int = 0) -> MeyerWallach:
    """Return the mean of Q = (2 / n) Σ_q (1 − Tr ρ_q²) over parameters uniform in [0, 2π).

    This is the entangling capability of Sim, Johnson and Aspuru-Guzik. Idle qubits count in n.
    """
    ensemble = Ensemble(circuit, seed)
    samples = ensemble.evaluate(lambda values: impurities(ensemble.states(values)), num_samples)
    return summarise_impurities(samples, ensemble.num_qubits)


def page_entropy(subsystem_qubits: int, num_qubits: int) -> float:
    """Return the mean entropy of part of a Haar-random state, in nats (Page, 1993).

    For sides of dimensions a ≤ b, it is 1/(b + 1) + … + 1/(ab) − (a − 1)/(2b).
    """
    whole_number("subsystem_qubits", subsystem_qubits, least=0, most=num_qubits)
    small, large = sorted([2.0**subsystem_qubits, 2.0 ** (num_qubits - subsystem_qubits)])
    ends = torch.tensor([large, small * large], dtype=torch.float64, device=CPU)
    return (ends + 1).digamma().diff().item() - (small - 1) / (2 * large)


def checked_subsystem(subsystem: Iterable[int] | None, num_qubits: int) -> tuple[int, ...]:
    """Return the subsystem's qubits in order, or refuse them."""
    if subsystem is None:
        return tuple(range(max(1, num_qubits // 2)))
    if not isinstance(subsystem, Iterable):
        raise ValueError(f"subsystem must list qubits, such as [0, 1], but it is {subsystem!r}.")
    qubits = [whole_number("A qubit of subsystem", q, 0, num_qubits - 1) for q in subsystem]
    if not qubits or len(set(qubits)) < len(qubits):
        raise ValueError(f"subsystem must list at least one qubit, each once, but it is {qubits}.")
    return tuple(sorted(qubits))


def entropies(states: Tensor, subsystem: Sequence[int], qubits: Sequence[int]) -> Tensor:
    """Map states ``(rows, 2**n)``, whose bit b is ``qubits[b]``, to entropies ``(rows,)``."""
    axes = list(enumerate(reversed(qubits), start=1))
    inside = [axis for axis, qubit in axes if qubit in subsystem]
    outside = [axis for axis, qubit in axes if qubit not in subsystem]
    # Both sides have the same spectrum, and the smaller matrix is far quicker to diagonalise.
    small, large = sorted([outside, inside], key=len)
    if not small:
        return states.real.new_zeros(len(states))

    def solve(part: Tensor, into: np.ndarray) -> None:
        torch.set_num_threads(1)
        into[:] = _entropies(part, small, large).numpy(force=True)

    # LAPACK takes a batch one matrix at a time, and its own threads gain little on matrices this
    # small. So each of PyTorch's threads is replaced by one that has a part of the batch to itself.
    threads, found = torch.get_num_threads(), np.empty(len(states))
    if threads == 1 or len(states) < threads:
        return _entropies(states, small, large)
    try:
        run_all(
            solve,
            list(zip(states.tensor_split(threads), np.array_split(found, threads), strict=True)),
        )
    finally:
        torch.set_num_threads(threads)
    return torch.from_numpy(found).to(states.real)


def _entropies(states: Tensor, small: list[int], large: list[int]) -> Tensor:
    grid = states.reshape(-1, *[2] * len(small + large)).permute(0, *small, *large)
    grid = grid.reshape(len(states), 2 ** len(small), -1)
    return torch.special.entr(torch.linalg.eigvalsh(grid @ grid.mH).clamp(0, 1)).sum(dim=1)


def impurities(states: Tensor) -> Tensor:
    """Map states ``(rows, 2**n)`` to Σ_q (1 − Tr ρ_q²), which is Σ_q 2 det ρ_q."""
    rows, size = states.shape
    weights = states.real.square() + states.imag.square()
    total = weights.new_zeros(rows)
    for bit in reversed(range(size.bit_length() - 1)):
        zero, one = states.reshape(rows, -1, 2, 2**bit).unbind(2)
        coherence = (zero.conj() * one).sum(dim=(1, 2))
        halves = weights.view(rows, 2, -1)
        total += 2 * (halves.sum(dim=2).prod(dim=1) - coherence.abs().square())
        weights = halves.sum(dim=1)
    return total.clamp(min=0)


def summarise_entropies(
    samples: np.ndarray, subsystem: tuple[int, ...], num_qubits: int
) -> Entropy:
    """Return the mean of independent ``entropies`` beside its reference values."""
    smaller = min(len(subsystem), num_qubits - len(subsystem))
    references = smaller * math.log(2), page_entropy(smaller, num_qubits)
    return Entropy(*mean_and_stderr(samples), subsystem, *references, len(samples))


def summarise_impurities(samples: np.ndarray, num_qubits: int) -> MeyerWallach:
    """Return the Meyer-Wallach measure of independent ``impurities``."""
    haar = (2**num_qubits - 2) / (2**num_qubits + 1)
    return MeyerWallach(*mean_and_stderr(2 * samples / num_qubits), haar, len(samples))
