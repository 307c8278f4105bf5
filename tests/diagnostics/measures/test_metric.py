import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import qaoa_ansatz, real_amplitudes
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_machine_learning.circuit.library import raw_feature_vector

from qphead import QPHead, QuantumLayer
from qphead.backends.exact import tangents
from qphead.diagnostics import metric_tensor
from qphead.diagnostics.measures import metric
from tests.random_circuits import W, X, random_circuit


def points(layer, *leading):
    return torch.from_numpy(np.random.default_rng(0).normal(size=(*leading, layer.in_features)))


def by_autograd(layer, x):
    """One sample's metric from the Jacobian of the state, with every weight against every head."""

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self):
            return torch.view_as_real(self.layer.states(x))

    def states(weight):
        return torch.func.functional_call(States(), {"layer.weight": weight}, ())

    weight = layer.weight.detach()
    slopes = torch.func.jacfwd(states)(weight).movedim(-1, 0).contiguous()
    slopes, state = torch.view_as_complex(slopes), torch.view_as_complex(states(weight))
    along = torch.einsum("hi,jhi->jh", state.conj(), slopes)
    return (torch.einsum("jhi,khi->jk", slopes.conj(), slopes) - along.conj() @ along.T).real


@pytest.mark.parametrize("encoding", ["angle", "amplitude"])
def test_it_is_pennylanes_full_metric(encoding):
    layer = QuantumLayer(3, 2, 2, encoding, seed=0).double()
    x = points(layer, 2)

    def theirs(features, weights):
        @qml.qnode(qml.device("default.qubit"))
        def circuit(weights):
            if encoding == "angle":
                for wire, angle in enumerate(features):
                    qml.RX(angle, wire)
            else:
                qml.AmplitudeEmbedding(features, range(3), normalize=True)
            qml.StronglyEntanglingLayers(weights, range(3))
            return qml.expval(qml.Z(0))

        found = qml.adjoint_metric_tensor(circuit)(qml.numpy.array(weights.reshape(2, 3, 3)))
        return torch.from_numpy(np.array(found).reshape(18, 18))

    weights = layer.weight.detach().numpy().reshape(2, -1)
    expected = [torch.block_diag(*map(theirs, row.numpy().reshape(2, -1), weights)) for row in x]
    torch.testing.assert_close(metric_tensor(layer, x[0]), expected[0], atol=1e-13, rtol=0)
    torch.testing.assert_close(metric_tensor(layer, x), sum(expected) / 2, atol=1e-13, rtol=0)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 2))
@settings(max_examples=10)
def test_shared_parameters_and_expressions_in_any_gates(seed, num_qubits, heads):
    circuit = random_circuit(np.random.default_rng(seed), num_qubits, 8, 2)
    circuit.rx(X[0] * W[0] + W[1] ** 2, 0)
    inputs = [each for each in circuit.parameters if each in X]
    layer = QuantumLayer.from_circuit(circuit, inputs, num_heads=heads, seed=seed).double()
    x = points(layer, 2)
    expected = torch.stack([by_autograd(layer, row) for row in x])
    torch.testing.assert_close(metric_tensor(layer, x, per_sample=True), expected)


def raw_vector():
    vector = raw_feature_vector(4)
    circuit = QuantumCircuit(3).compose(vector, [2, 0]).compose(real_amplitudes(3, reps=1))
    return QuantumLayer.from_circuit(circuit, vector.parameters[::-1], seed=0)


def qaoa():
    cost = SparsePauliOp(["IZZ", "ZZI", "ZIZ"], [1, -2, 0.5])
    return QuantumLayer.from_circuit(qaoa_ansatz(cost, 2), seed=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: QuantumLayer(2, 2, 2, "angle", reupload=True, seed=0),
        lambda: QuantumLayer(2, 2, 1, "amplitude", "bel", reupload=True, seed=0),
        lambda: QuantumLayer(3, 1, 1, num_features=5, seed=0),
        lambda: QuantumLayer(10, 1, 1, "angle", "bel", seed=0),
        raw_vector,
        qaoa,
    ],
)
def test_encodings_in_small_chunks(make, monkeypatch):
    monkeypatch.setattr(tangents, "_CHUNK", 24)
    monkeypatch.setattr(metric, "_CHUNK", 300)
    layer = make().double()
    x = points(layer, 3, 1)
    found = metric_tensor(layer, x, per_sample=True)
    torch.testing.assert_close(found[2, 0], by_autograd(layer, x[2, 0]))
    torch.testing.assert_close(metric_tensor(layer, x), found.mean((0, 1)))


@pytest.mark.parametrize("scale", [1e-4, 1, 1e3])
def test_a_weight_in_many_gates_takes_six_states(scale):
    circuit, rng = QuantumCircuit(3), np.random.default_rng(0)
    for _ in range(10):
        circuit.rx(scale * rng.normal() * W[0] + X[0], range(3))
        circuit.rzz(scale * W[1] + W[2] * X[0], 0, 1)
        circuit.cx(1, 2)
    layer = QuantumLayer.from_circuit(circuit, X[0], seed=0).double()
    x = points(layer, 2)
    found = metric_tensor(layer, x, per_sample=True)[1]
    sizes = found.diagonal().sqrt()
    assert ((found - by_autograd(layer, x[1])) / sizes.outer(sizes)).abs().max() < 1e-8
    # ψ itself, six states for each of the first two weights, and one for each use of the third.
    assert len(metric._tangents(layer.definition)._moved) == 1 + 2 * 6 + 10


def test_a_fast_rotation_is_exact():
    circuit, x, w = QuantumCircuit(1), Parameter("x"), Parameter("w")
    circuit.ry(x * w, 0)
    layer = QuantumLayer.from_circuit(circuit, x).double()
    assert metric_tensor(layer, [1e6]).item() == pytest.approx(1e12 / 4, rel=1e-8)


def test_the_result_fits_the_layers_gradient():
    layer = QuantumLayer(2, 1, 2, "angle", shots=10, seed=0)
    x = points(layer, 5)
    found = metric_tensor(layer, x.numpy())
    assert (found.dtype, found.shape, found.requires_grad) == (torch.float32, (12, 12), False)
    assert torch.equal(found, found.T)
    torch.testing.assert_close(metric_tensor(layer.with_backend("aer"), x.float()), found)
    assert metric_tensor(layer, x).dtype == torch.float64
    with torch.no_grad():
        layer.weight += 1
    assert not torch.allclose(metric_tensor(layer, x.float()), found)


def test_layers_without_inputs_or_weights():
    circuit = QuantumCircuit(1)
    circuit.rx(Parameter("a"), 0)
    assert metric_tensor(QuantumLayer.from_circuit(circuit)).item() == pytest.approx(0.25)
    assert metric_tensor(QuantumLayer.from_circuit(circuit, circuit.parameters), [1]).shape == (
        0,
        0,
    )


def test_refusals():
    layer, model = QuantumLayer(2, 1, 1, "angle"), NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), "cx")
    mixed = real_amplitudes(2, reps=1)
    mixed.reset(0)
    for arguments, words in [
        ((QuantumLayer.from_circuit(mixed),), "metric_tensor needs a pure state.*reset"),
        ((layer.with_backend("exact", noise_model=model), [0, 1]), "noise model"),
        ((layer.with_backend("noisy_manila"), [0, 1]), "device"),
        ((layer,), "2 real features"),
        ((layer, torch.zeros(0, 2)), "at least one sample"),
        ((layer, [0, np.nan]), "finite"),
    ]:
        with pytest.raises(ValueError, match=words):
            metric_tensor(*arguments)
    with pytest.raises(TypeError, match=r"head\.layer"):
        metric_tensor(QPHead(8, 2), torch.zeros(8))
    with pytest.raises(MemoryError, match="per_sample"):
        metric_tensor(layer, torch.zeros(1, 2).expand(10**11, 2), per_sample=True)
