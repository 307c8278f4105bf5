import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit.quantum_info import entropy, partial_trace, purity

from qphead.circuits import strongly_entangling_layers as sel
from qphead.diagnostics import entanglement_entropy, meyer_wallach, page_entropy
from tests.diagnostics.circuits import draws, ghz, sim_circuit, statevectors, tangled


def reduced(state, kept):
    return partial_trace(state, [q for q in range(state.num_qubits) if q not in kept])


@pytest.mark.parametrize(
    ("circuit", "known"),
    [(sim_circuit(1), (0, 0)), (sim_circuit(2), (0.435, 0.620)), (sel(4, 2), (0.929, 0.840))],
)
def test_known_values(circuit, known):
    for result, value in zip(
        (entanglement_entropy(circuit), meyer_wallach(circuit)), known, strict=True
    ):
        rounding = 5e-4 if value else 1e-12
        assert abs(result.value - value) < 2 * math.sqrt(2) * result.stderr + rounding


@pytest.mark.parametrize(
    ("circuit", "nats", "measure"),
    [
        (ghz(1), 0, 0),
        (ghz(2), math.log(2), 1),
        (ghz(5), math.log(2), 1),
        (ghz(4, [0, 1]), 0, 0.5),
        (ghz(20, [19, 3]), math.log(2), 0.1),
    ],
)
def test_closed_forms(circuit, nats, measure):
    circuit = circuit.measure_all(inplace=False)
    for result, value in ((entanglement_entropy(circuit), nats), (meyer_wallach(circuit), measure)):
        assert (result.value, result.stderr) == (pytest.approx(value, abs=1e-12), 0)


def test_pages_value():
    assert page_entropy(1, 2) == pytest.approx(1 / 3)
    assert page_entropy(2, 4) == pytest.approx(0.922, abs=5e-4)
    assert page_entropy(4, 8) == pytest.approx(2.275, abs=5e-4)
    assert page_entropy(0, 3) == page_entropy(3, 3) == 0


def test_a_deep_circuit_reaches_the_values_of_random_states():
    circuit = sel(5, 12)
    result, measure = entanglement_entropy(circuit, [0, 2, 4]), meyer_wallach(circuit)
    assert abs(result.value - result.page) < 3 * result.stderr
    assert abs(measure.value - measure.haar) < 3 * measure.stderr
    assert result.maximum == pytest.approx(math.log(4))


@given(st.sets(st.integers(0, 4), min_size=1))
def test_any_subsystem_against_qiskit(subsystem):
    circuit = tangled()
    states = statevectors(circuit, draws(circuit, 3))
    expected = [entropy(reduced(state, subsystem), math.e) for state in states]
    result = entanglement_entropy(circuit, subsystem, 3)
    assert result.value == pytest.approx(np.mean(expected), abs=1e-10)
    assert result.stderr == pytest.approx(np.std(expected, ddof=1) / math.sqrt(3), abs=1e-10)


def test_meyer_wallach_against_qiskit():
    circuit = tangled()
    states = statevectors(circuit, draws(circuit, 5))
    purities = [purity(reduced(state, [q])).real for state in states for q in range(5)]
    assert meyer_wallach(circuit, 5).value == pytest.approx(2 * (1 - np.mean(purities)))


@pytest.mark.parametrize("subsystem", [[], [4], [-1], [0, 0], [0.5], 2, "01"])
def test_a_bad_subsystem_is_refused(subsystem):
    with pytest.raises(ValueError, match="subsystem"):
        entanglement_entropy(sel(4, 1), subsystem)
