import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import qaoa_ansatz
from qiskit.quantum_info import SparsePauliOp

from qphead import QuantumLayer
from qphead.circuits import strongly_entangling_layers as sel
from qphead.diagnostics import gradient_variance, inert_parameters
from tests.diagnostics.circuits import draws, sim_circuit, statevectors, tangled


def test_a_global_cost_on_a_product_state_has_variance_two_to_the_minus_n():
    result = gradient_variance(sim_circuit(1), "ZZZZ", 4000)
    assert np.all(
        np.abs(np.subtract(result.variances, 1 / 16)[::2]) < 3 * np.array(result.stderrs[::2])
    )
    assert result.variances[1::2] == pytest.approx([0] * 4, abs=1e-20)
    assert abs(result.value - 1 / 32) < 3 * result.stderr


def test_against_finite_differences_in_qiskit():
    circuit = tangled()
    observable = SparsePauliOp(["IXIZY", "ZIZII", "IIIXZ"], [0.5, -2, 1])

    def outputs(values):
        return np.array(
            [s.expectation_value(observable).real for s in statevectors(circuit, values)]
        )

    points = draws(circuit, 6)
    slopes = [(outputs(points + step) - outputs(points - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    result = gradient_variance(circuit, observable, 6)
    assert result.variances == pytest.approx(np.var(slopes, axis=1, ddof=1), abs=1e-7)
    assert result.parameters == ("p[0]", "p[1]", "p[2]", "p[3]")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_are_taken_in_any_mode(mode):
    expected = gradient_variance(sel(2, 1), num_samples=9), inert_parameters(sel(2, 1))
    with mode():
        assert (
            gradient_variance(sel(2, 1), num_samples=9),
            inert_parameters(sel(2, 1)),
        ) == expected


def test_the_last_rz_layer_of_sel_is_inert_and_the_first_only_without_an_encoding():
    layer, first, last = QuantumLayer(), (0, 3, 6, 9), (14, 17, 20, 23)
    assert inert_parameters(layer.definition).indices == last
    assert inert_parameters(layer.ansatz).indices == first + last
    assert inert_parameters(layer.ansatz, ["IIIX", "IIYI", "XIII", "IYII"]).indices == first


def test_a_circuits_outputs_are_all_its_probabilities():
    circuit = qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"]))
    assert not inert_parameters(circuit).names
    # By symmetry, every ⟨Z⟩ is 0.
    assert inert_parameters(circuit, "z").indices == (0, 1)


def test_cancelling_gates_are_inert_but_a_small_observable_is_not():
    circuit, undone, used = QuantumCircuit(1), Parameter("undone"), Parameter("used")
    circuit.rx(undone, 0)
    circuit.rx(used, 0)
    circuit.rx(-undone, 0)
    assert inert_parameters(circuit, SparsePauliOp("Z", 1e-20)).names == ("undone",)
