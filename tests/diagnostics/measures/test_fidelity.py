import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.quantum_info import state_fidelity
from scipy import stats

from qphead.circuits import strongly_entangling_layers as sel
from qphead.diagnostics import expressibility
from qphead.diagnostics.measures.fidelity import summarise_fidelities
from tests.diagnostics.circuits import draws, sim_circuit, statevectors, tangled


@pytest.mark.parametrize(
    ("circuit", "pairs", "known", "rounding"),
    [
        (sim_circuit(1), 10_000, 0.30, 5e-3),
        (sim_circuit(2), 10_000, 0.29, 5e-3),
        (sel(4, 2), 5000, 0.006, 5e-4),
    ],
)
def test_known_values(circuit, pairs, known, rounding):
    result = expressibility(circuit, pairs)
    # The known value is a sample of the same size, so the difference has √2 standard errors.
    assert abs(result.value - known) < 2 * math.sqrt(2) * result.stderr + rounding


def test_against_qiskit_and_scipy():
    circuit = tangled()
    first, second = (statevectors(circuit, draws(circuit, 60, 7, stream)) for stream in (0, 1))
    fidelities = list(map(state_fidelity, first, second))
    result, haar = expressibility(circuit, 60, 10, seed=7), stats.beta(1, 31)
    even = np.linspace(0, 1, 11)
    for found, edges in ((result, even), (result.equal_probability, haar.ppf(even))):
        counts, _ = np.histogram(fidelities, edges)
        assert found.counts == tuple(counts)
        assert found.value == pytest.approx(stats.entropy(counts, -np.diff(haar.sf(edges))))


@pytest.mark.parametrize("num_qubits", [1, 4, 12, 20])
def test_an_idle_circuit_has_its_closed_form(num_qubits):
    result = expressibility(QuantumCircuit(num_qubits))
    assert result.value == pytest.approx((2**num_qubits - 1) * math.log(75))
    assert result.equal_probability.value == pytest.approx(math.log(75))
    assert result.stderr == result.equal_probability.stderr == 0
    json.dumps(result.to_dict(), allow_nan=False)


def test_haar_bins_stay_informative_at_twelve_qubits():
    shallow, deep = (expressibility(sel(12, layers), 300, 20) for layers in (1, 4))
    assert deep.value == pytest.approx(0, abs=1e-9)
    assert math.isfinite(shallow.value)
    assert shallow.equal_probability.value > 0.5
    found = deep.equal_probability
    assert 0 < found.value < found.floor + 3 * found.floor_spread


@pytest.mark.parametrize(
    ("num_qubits", "dimension"), [(1, 2), (4, 16), (4, 15), (4, 12), (8, 256), (8, 200), (12, 3900)]
)
def test_errors_match_the_spread_at_and_above_the_floor(num_qubits, dimension):
    """Haar-random states of a smaller dimension are a source at a known distance from Haar."""
    rng = np.random.default_rng(0)
    results = [
        summarise_fidelities(rng.beta(1, dimension - 1, 5000), num_qubits, 40) for _ in range(80)
    ]
    kinds = [[each.equal_probability for each in results], *[results] * (num_qubits < 8)]
    for found in kinds:
        values = [each.value for each in found]
        assert np.mean([each.stderr for each in found]) == pytest.approx(np.std(values), rel=0.3)
        if dimension == 2**num_qubits:
            assert found[0].floor == pytest.approx(np.mean(values), rel=0.1)
            assert found[0].floor_spread == pytest.approx(np.std(values), rel=0.3)


@given(
    st.lists(st.floats(0, 1 + 1e-12), min_size=2, max_size=30),
    st.integers(1, 30),
    st.integers(2, 200),
)
def test_any_fidelities_give_finite_figures(fidelities, num_qubits, num_bins):
    result = summarise_fidelities(np.array(fidelities), num_qubits, num_bins)
    json.dumps(result.to_dict(), allow_nan=False)
    for found in (result, result.equal_probability):
        assert sum(found.counts) == len(fidelities)
        assert np.exp(found.haar_log_probabilities).sum() == pytest.approx(1)
