"""Aer's values and shifted gradients, against backpropagation through the exact backend."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.connectors import TorchConnector

from qphead import QuantumLayer
from qphead.circuits import ANSATZE, ENCODINGS
from tests.backends.impostors import impostors
from tests.references import as_function, statevector_outputs, with_gradients


def features(rows, layer):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(rows, layer.in_features, generator=generator, dtype=torch.float64)


def assert_agree(exact, x):
    found = with_gradients(as_function(exact.with_backend("aer")), x, exact.weight)
    torch.testing.assert_close(found[0], statevector_outputs(exact, x), atol=1e-12, rtol=0)
    expected = with_gradients(as_function(exact), x, exact.weight)
    torch.testing.assert_close(found, expected, atol=2e-6, rtol=1e-5)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("ansatz", ANSATZE)
@pytest.mark.parametrize(
    ("num_qubits", "reupload"), [(1, False), (2, True), (3, False), (4, False)]
)
def test_templates(encoding, ansatz, num_qubits, reupload):
    exact = QuantumLayer(num_qubits, 2, 2, encoding, ansatz, seed=0, reupload=reupload).double()
    assert_agree(exact, features(2, exact))


def test_input_gradients_at_zeros_basis_states_and_uniform_rows():
    x = torch.zeros(5, 16, dtype=torch.float64)
    x[1, 0], x[2, 9], x[3], x[4, 8:] = -2, 3, 1, torch.arange(8)
    assert_agree(QuantumLayer(num_heads=1, seed=0).double(), x)


def test_shared_parameters_expressions_and_controlled_rotations():
    x, w = ParameterVector("x", 2), ParameterVector("w", 3)
    circuit = QuantumCircuit(3)
    circuit.h(range(3))
    circuit.cry(w[0], 0, 1)
    circuit.rzz(x[0] * x[1] + w[0], 1, 2)
    circuit.rx(2 * w[1].sin() - x[0] ** 2, 2)
    circuit.crx(w[2] * x[1].abs(), 2, 0)
    circuit.u(w[0], -w[1], (x[0] / 9).arctan().exp(), 1)
    observables = [SparsePauliOp(["XYI", "ZIZ", "III"], [0.5, -1, 2]), SparsePauliOp("IYX")]
    exact = QuantumLayer.from_circuit(circuit, x, w, observables, num_heads=2, seed=0).double()
    assert_agree(exact, features(3, exact))


def test_a_users_gate_is_not_taken_for_the_standard_one_of_its_name():
    circuit = impostors()
    exact = QuantumLayer.from_circuit(circuit, circuit.parameters[:1], seed=0).double()
    x = features(3, exact)
    found, expected = (
        with_gradients(as_function(layer), x, exact.weight)
        for layer in (exact.with_backend("aer"), exact)
    )
    torch.testing.assert_close(found, expected, atol=2e-6, rtol=1e-5)


def test_a_parameter_that_cancels_out_is_not_used():
    w, circuit = ParameterVector("w", 16), QuantumCircuit(1)
    circuit.h(0)
    for cancelled in w[1:]:
        circuit.rz(0 * cancelled + w[0], 0)
    layer = QuantumLayer.from_circuit(circuit, observables=[SparsePauliOp("X")], backend="aer")
    layer = layer.double()
    assert layer().item() == pytest.approx((15 * layer.weight[0]).cos().item())


def submissions(layer, monkeypatch):
    sizes, evaluate = [], layer._runner.evaluate
    monkeypatch.setattr(layer._runner, "evaluate", lambda a: sizes.append(len(a)) or evaluate(a))
    return sizes


@pytest.mark.parametrize(
    ("gradient", "of_inputs", "circuits"),
    [("parameter-shift", False, 2 * 20), ("parameter-shift", True, 2 * 35), ("spsa", True, 2)],
)
def test_a_backward_pass_is_one_submission_of_what_is_needed(
    gradient, of_inputs, circuits, monkeypatch
):
    layer = QuantumLayer(num_heads=2).with_backend("aer", gradient=gradient)
    sizes = submissions(layer, monkeypatch)
    layer(features(1, layer).requires_grad_(of_inputs)).sum().backward()
    assert sizes == [2, 2 * circuits]


def test_going_back_through_a_pass_again_runs_nothing(monkeypatch):
    exact = QuantumLayer(2, 1, 1, seed=0).double()
    layer, x = exact.with_backend("aer"), features(2, exact)
    sizes = submissions(layer, monkeypatch)
    found, expected = (torch.autograd.functional.jacobian(each, x) for each in (layer, exact))
    torch.testing.assert_close(found, expected, atol=2e-6, rtol=0)
    assert len(sizes) == 2


def test_second_derivatives_are_refused_before_any_circuit_runs(monkeypatch):
    layer = QuantumLayer(2, 1, 1, backend="aer")
    loss = layer(features(1, layer)).square().sum()
    sizes = submissions(layer, monkeypatch)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(loss, layer.weight, create_graph=True)
    assert not sizes


def test_spsa_is_right_on_average():
    exact = QuantumLayer(2, 1, 1, seed=0).double()
    x = features(1, exact).expand(1500, -1).clone().requires_grad_()
    found, expected = (
        [
            each.reshape(-1, each.shape[-1]).sum(0) / len(x)
            for each in torch.autograd.grad(layer(x).sum(), (x, exact.weight))
        ]
        for layer in (exact.with_backend("aer", gradient="spsa"), exact)
    )
    found, expected = torch.cat(found), torch.cat(expected)
    assert (found - expected).norm() < 0.15 * expected.norm()


def test_shots_give_the_binomial_spread():
    exact = QuantumLayer(3, 2, 2, seed=0)
    x = features(40, exact).float()
    values = exact(x)
    misses = (exact.with_backend("aer", shots=400)(x) - values) / ((1 - values**2) / 400).sqrt()
    assert 0.85 < misses.square().mean().sqrt() < 1.15


def test_the_network_serves_a_plain_torch_connector():
    exact = QuantumLayer(2, 1, 2, seed=0)
    network, x = exact.with_backend("aer").neural_network, features(2, exact).float()
    weights = exact.weight.detach().numpy()
    torch.testing.assert_close(TorchConnector(network, weights)(x), exact(x))
    x = x.numpy()
    pairs = zip(
        network.backward(x, weights), exact.neural_network.backward(x, weights), strict=True
    )
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, atol=1e-9)
