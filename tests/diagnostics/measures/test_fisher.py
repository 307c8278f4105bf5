import numpy as np
import pytest

from qphead.circuits import basic_entangler_layers as bel
from qphead.circuits import strongly_entangling_layers as sel
from qphead.diagnostics import fisher_information
from tests.diagnostics.circuits import draws, statevectors, tangled


def curvature_of_fidelity(circuit, point, step=1e-4):
    """The Fisher information is −2 times the Hessian of |⟨ψ(θ)|ψ(θ + δ)⟩|² at δ = 0."""
    (state,), shifts = statevectors(circuit, [point]), step * np.eye(len(point))

    def entry(a, b):
        moved = statevectors(circuit, point + np.array([a + b, a - b, b - a, -a - b]))
        return np.dot([1, -1, -1, 1], [abs(state.inner(each)) ** 2 for each in moved])

    return np.array([[entry(a, b) for a in shifts] for b in shifts]) / (-2 * step**2)


@pytest.mark.parametrize("circuit", [tangled(), sel(1, 2)])
def test_the_spectrum_against_qiskit(circuit):
    spectra = [np.linalg.eigvalsh(curvature_of_fidelity(circuit, p)) for p in draws(circuit, 2)]
    found = fisher_information(circuit, 2).eigenvalues
    assert found == pytest.approx(np.mean(spectra, axis=0)[::-1], abs=1e-5)


@pytest.mark.parametrize(
    ("circuit", "rank", "max_rank"),
    [(sel(1, 5), 2, 2), (sel(3, 6), 14, 14), (sel(6, 1), 12, 18), (bel(1, 4), 1, 2)],
)
def test_known_ranks(circuit, rank, max_rank):
    result = fisher_information(circuit)
    assert (result.rank, result.max_rank) == (rank, max_rank)
