"""The networks of qiskit-machine-learning's tutorials, converted and compared with the originals.

A ``SamplerQNN`` gives each row the batch's average unless its register is named "meas", so the
autoencoders are compared a row at a time.
"""

import copy

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, z_feature_map
from qiskit.quantum_info import DensityMatrix, SparsePauliOp
from qiskit_machine_learning.algorithms import (
    VQC,
    NeuralNetworkClassifier,
    NeuralNetworkRegressor,
)
from qiskit_machine_learning.circuit.library import qnn_circuit, raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from qiskit_machine_learning.optimizers import COBYLA, L_BFGS_B
from torch import nn
from torch.testing import assert_close

from qphead import QuantumLayer
from tests.backends.qml.networks import assert_converts, assert_same_module, parity

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

POINTS = np.random.default_rng(0).uniform(-1, 1, (5, 2))
LABELS = (POINTS.sum(axis=1) > 0).astype(int)


def parts(encoding, ansatz):
    return {
        "circuit": encoding.compose(ansatz),
        "input_params": encoding.parameters,
        "weight_params": ansatz.parameters,
    }


def one_qubit():
    encoding, ansatz = QuantumCircuit(1), QuantumCircuit(1)
    encoding.ry(Parameter("x"), 0)
    ansatz.ry(Parameter("y"), 0)
    return EstimatorQNN(**parts(encoding, ansatz), default_precision=0, input_gradients=True)


def two_qubits(kind, **options):
    circuit, inputs, weights = qnn_circuit(ansatz=real_amplitudes(2, reps=1))
    return kind(circuit=circuit, input_params=inputs, weight_params=weights, **options)


def test_neural_networks():
    encoding, ansatz = QuantumCircuit(1), QuantumCircuit(1)
    encoding.h(0)
    encoding.ry(Parameter("input"), 0)
    ansatz.rx(Parameter("weight"), 0)
    for labels in (["Y"], ["Y", "Z"]):
        options = {"observables": list(map(SparsePauliOp, labels)), "default_precision": 0}
        assert_converts(EstimatorQNN(**parts(encoding, ansatz), **options, input_gradients=True))
    encoding, ansatz = QuantumCircuit(2), real_amplitudes(2, reps=1)
    for qubit, value in enumerate(ParameterVector("input", 2)):
        encoding.ry(value, qubit)
    encoding.cx(0, 1)
    for options in ({}, {"interpret": parity, "output_shape": 2}):
        assert_converts(SamplerQNN(**parts(encoding, ansatz), **options, input_gradients=True))


@pytest.mark.parametrize(
    ("model", "build", "x", "y", "options"),
    [
        (
            NeuralNetworkClassifier,
            lambda: two_qubits(EstimatorQNN, default_precision=0),
            POINTS,
            2 * LABELS - 1,
            {"optimizer": COBYLA(maxiter=10)},
        ),
        (
            NeuralNetworkClassifier,
            lambda: two_qubits(SamplerQNN, interpret=parity, output_shape=2),
            POINTS,
            LABELS,
            {},
        ),
        (
            NeuralNetworkClassifier,
            lambda: VQC(2, ansatz=real_amplitudes(2, reps=1), output_shape=3).neural_network,
            POINTS,
            np.array(list("abcab")),
            {"loss": "cross_entropy", "one_hot": True},
        ),
        (NeuralNetworkRegressor, one_qubit, POINTS[:, :1], np.sin(POINTS[:, 0]), {}),
    ],
)
def test_classifiers_and_regressors_fit_the_same(model, build, x, y, options, tmp_path):
    network, results = build(), []
    start = np.linspace(0.2, 1, network.num_weights)
    for each in (network, QuantumLayer.from_qnn(network).neural_network):
        settings = copy.deepcopy({"optimizer": L_BFGS_B(maxiter=2)} | options)
        fitted = model(each, initial_point=start, **settings).fit(x, y)
        results.append((fitted.weights, fitted.score(x, y), fitted.predict(x)))
    assert not np.allclose(fitted.weights, start)
    assert_close(results[1][:2], results[0][:2], atol=1e-6, rtol=0)
    fitted.to_dill(tmp_path / "model")
    for predicted in (results[1][2], model.from_dill(tmp_path / "model").predict(x)):
        assert predicted.ravel().tolist() == pytest.approx(results[0][2].ravel().tolist())


def test_the_torch_connector():
    assert_converts(one_qubit())
    assert_converts(two_qubits(SamplerQNN, interpret=parity, output_shape=2, input_gradients=True))
    network = two_qubits(EstimatorQNN, default_precision=0, input_gradients=True)

    def hybrid(quantum):
        before = nn.Conv2d(1, 2, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2)
        return nn.Sequential(*before, quantum, nn.Linear(1, 1))

    theirs, ours = hybrid(TorchConnector(network)), hybrid(QuantumLayer.from_qnn(network))
    ours.load_state_dict(theirs.state_dict())
    assert_same_module(theirs, ours, torch.rand(2, 1, 8, 8))


def test_the_qgan_generator():
    circuit = QuantumCircuit(6)
    circuit.h(range(6))
    circuit.compose(efficient_su2(6, reps=1), inplace=True)
    theirs = TorchConnector(SamplerQNN(circuit=circuit, weight_params=circuit.parameters))
    ours, scores = QuantumLayer.from_qnn(theirs), torch.rand(64).log()
    assert_same_module(theirs, ours, torch.tensor([]), lambda outputs: -outputs @ scores)
    assert_close(ours(), theirs())


def qcnn_block(angles, pools):
    block = QuantumCircuit(2)
    block.rz(-np.pi / 2, 1)
    block.cx(1, 0)
    block.rz(angles[0], 0)
    block.ry(angles[1], 1)
    block.cx(0, 1)
    block.ry(angles[2], 1)
    if not pools:
        block.cx(1, 0)
        block.rz(np.pi / 2, 0)
    return block


def qcnn_layer(name, width, pairs, pools):
    layer, angles = QuantumCircuit(width, name=name), ParameterVector(name, 3 * len(pairs))
    for index, pair in enumerate(pairs):
        layer.compose(qcnn_block(angles[3 * index : 3 * index + 3], pools), pair, inplace=True)
        layer.barrier()
    return layer.to_instruction()


def test_the_qcnn():
    ansatz = QuantumCircuit(8)
    for width in (8, 4, 2):
        ring = [(q, (q + 1) % width) for q in [*range(0, width, 2), *range(1, width, 2)]]
        halves = [(q, q + width // 2) for q in range(width // 2)]
        ansatz.append(qcnn_layer(f"c{width}", width, ring, False), range(8 - width, 8))
        ansatz.append(qcnn_layer(f"p{width}", width, halves, True), range(8 - width, 8))
    options = {"observables": SparsePauliOp("Z" + "I" * 7), "default_precision": 0}
    theirs = TorchConnector(EstimatorQNN(**parts(z_feature_map(8), ansatz), **options))
    assert len(theirs.weight) == 63
    assert_same_module(theirs, QuantumLayer.from_qnn(theirs), torch.rand(1, 8))


def swap_test(encoding, ansatz):
    """Compare the last two of five qubits with two fresh ones."""
    circuit = QuantumCircuit(8, 1).compose(encoding, range(5)).compose(ansatz, range(5))
    circuit.barrier()
    circuit.h(7)
    circuit.cswap([7, 7], [3, 4], [5, 6])
    circuit.h(7)
    circuit.measure(7, 0)
    options = {"input_params": encoding.parameters, "weight_params": ansatz.parameters}
    return SamplerQNN(circuit=circuit, **options, interpret=lambda k: k, output_shape=2)


def test_the_autoencoder_of_a_domain_wall():
    wall = QuantumCircuit(5)
    wall.x([2, 3, 4])
    theirs = TorchConnector(swap_test(wall, real_amplitudes(5, reps=1)))
    assert_same_module(theirs, QuantumLayer.from_qnn(theirs), torch.tensor([]))


def assert_slopes(function, layer, x):
    """Qiskit cannot differentiate these circuits, so take central differences of its outputs."""
    x, rng = x.clone().requires_grad_(), torch.Generator().manual_seed(0)
    outputs = layer(x)
    assert_close(outputs.detach().numpy(), function(x.detach(), layer.weight.detach()))
    gradients = torch.autograd.grad(outputs[-1], (x, layer.weight))
    for moved, gradient in enumerate(gradients):
        step, ends = 1e-4 * torch.randn(gradient.shape, generator=rng).double(), []
        for sign in (1, -1):
            point = [x.detach(), layer.weight.detach()]
            point[moved] = point[moved] + sign * step
            ends.append(function(*point)[-1])
        assert (ends[0] - ends[1]) / 2 == pytest.approx((gradient @ step).item(), abs=1e-9)


def digit():
    image = torch.zeros(8, 4, dtype=torch.float64)
    image[:, 2], image[1, 1], image[7, 1:] = 1, 0.5, 0.8
    return image.flatten()


def test_the_autoencoder_of_digits():
    network = swap_test(raw_feature_vector(32), real_amplitudes(5, reps=5))
    layer = QuantumLayer.from_qnn(network, seed=0).double()
    assert_slopes(lambda x, weight: network.forward(x.numpy(), weight.numpy())[0], layer, digit())


def test_the_autoencoders_reconstruction():
    encoding, ansatz = raw_feature_vector(32), real_amplitudes(5, reps=1)
    circuit = encoding.compose(ansatz)
    circuit.barrier()
    circuit.reset([4, 3])
    circuit.compose(ansatz.inverse(), inplace=True)
    network = SamplerQNN(
        circuit=circuit, input_params=encoding.parameters, weight_params=ansatz.parameters
    )

    def reconstructed(x, weight):
        bound = circuit.assign_parameters(x.tolist() + weight.tolist())
        return DensityMatrix(bound).probabilities()

    assert_slopes(reconstructed, QuantumLayer.from_qnn(network, seed=0).double(), digit())
