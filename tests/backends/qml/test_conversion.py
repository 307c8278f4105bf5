import copy

import numpy as np
import pytest
import torch
from qiskit import ClassicalRegister, QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector
from qiskit.transpiler import CouplingMap
from qiskit_machine_learning.algorithms import VQC
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EffectiveDimension, EstimatorQNN, SamplerQNN
from torch import nn
from torch.testing import assert_close

from qphead import QPHead, QuantumLayer, backends
from tests.backends.qml.networks import assert_converts, assert_same_network, parity
from tests.backends.test_conformance import QUIET

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ENCODING, ANSATZ = zz_feature_map(3, reps=1), real_amplitudes(3, reps=1)
CIRCUIT = ENCODING.compose(ANSATZ)
# Neither list is in the circuit's order.
PARTS = {"input_params": ENCODING.parameters[::-1], "weight_params": ANSATZ.parameters[::-1]}
LINE = GenericBackendV2(5, coupling_map=CouplingMap.from_line(5), seed=0)
MANAGER = generate_preset_pass_manager(1, LINE, initial_layout=[4, 1, 2], seed_transpiler=0)
PAIRS = {"interpret": lambda k: (k & 1, (k >> 1).bit_count()), "output_shape": (2, 3)}


def estimator(circuit=CIRCUIT, **options):
    return EstimatorQNN(circuit=circuit, default_precision=0, **PARTS, **options)


def sampler(circuit=CIRCUIT, **options):
    return SamplerQNN(circuit=circuit, **PARTS, **options)


def measured(qubits, bits, name="meas", size=None):
    circuit = CIRCUIT.copy()
    circuit.add_register(ClassicalRegister(size or len(bits), name))
    circuit.measure(qubits, bits)
    return circuit


def outputs(network, weights=range(6)):
    return network.forward([[0.3, -0.5, 0.9], [1.0, 2.0, 0.0]], weights)


def converted(network, **options):
    return QuantumLayer.from_qnn(network, **options).neural_network


@pytest.mark.parametrize(
    "build",
    [
        lambda: estimator(input_gradients=True),
        lambda: estimator(observables=[Pauli("XIZ"), SparsePauliOp(["YYI", "IIZ"], [0.5, -2])]),
        lambda: sampler(input_gradients=True),
        lambda: sampler(interpret=lambda k: k % 3 - 1, output_shape=4),
        lambda: sampler(**PAIRS),
        lambda: sampler(measured([2, 0], [0, 1])),
        lambda: sampler(measured([1, 0], [0, 2], size=3), interpret=parity, output_shape=2),
    ],
)
def test_a_network_converts(build):
    assert_converts(build())


@pytest.mark.parametrize(
    ("backend", "options", "tolerance"),
    [
        ("exact", {"shots": 10**6}, 0.01),
        ("aer", {}, 1e-6),
        (QUIET[0], {"shots": 10**6}, 0.01),
        ("noisy_manila", {"shots": None}, 0.15),
    ],
)
def test_outputs_with_several_axes_on_every_backend(backend, options, tolerance):
    network = sampler(measured([2, 0, 1], [0, 1, 2]), input_gradients=True, **PAIRS)
    layer = QuantumLayer.from_qnn(network, backend, seed=0, **options)
    assert_same_network(network, layer.neural_network, rows=1, atol=5 * tolerance)
    x = torch.rand(2, 1, 3)
    assert_close(layer(x), layer.with_backend("exact")(x), atol=tolerance, rtol=0)
    assert layer(x).shape == (2, 1, 2, 3)
    assert layer(x[:0]).shape == (0, 1, 2, 3)
    assert QPHead(4, 5, layer=layer)(torch.rand(2, 4)).shape == (2, 5)


def test_outputs_with_several_axes_are_collected_and_decoded(tmp_path):
    layer = QuantumLayer.from_qnn(sampler(**PAIRS), seed=0)
    head, x = QPHead(4, 5, layer=layer, seed=0), torch.rand(2, 4)
    device = layer.with_backend(QUIET[0], shots=10**6)
    result = backends.collect(backends.submit(device, head.encode(x), out=tmp_path / "job"))
    assert_close(result.values, layer(head.encode(x)), atol=0.01, rtol=0)
    assert_close(head.decode(result.values), head(x), atol=0.1, rtol=0)


def test_a_transpiled_estimator_measures_what_qiskit_measures():
    placed, observable = MANAGER.run(CIRCUIT), SparsePauliOp(["XIZ", "IZI"], [1, 0.5])
    expected = outputs(estimator(observables=observable))
    laid_out = estimator(placed, observables=observable.apply_layout(placed.layout))
    assert_close(outputs(laid_out), expected)
    for network in (laid_out, estimator(observables=observable, pass_manager=MANAGER)):
        assert_close(outputs(converted(network)), expected)
    careless = estimator(pass_manager=MANAGER)
    with pytest.warns(UserWarning, match="device's qubit 0.*apply_layout"):
        assert_close(outputs(converted(careless)), outputs(careless))


@pytest.mark.parametrize("circuit", [CIRCUIT, measured([2, 0], [0, 1])])
def test_a_transpiled_sampler_gives_the_outputs_of_the_plain_one(circuit):
    plain, placed = sampler(circuit, **PAIRS), MANAGER.run(circuit)
    networks = [sampler(placed, **PAIRS), sampler(circuit, pass_manager=MANAGER, **PAIRS)]
    if not circuit.clbits:
        networks.append(sampler(placed.measure_all(inplace=False), **PAIRS))
        assert_close(outputs(networks[-1]), outputs(plain))
    for network in networks:
        assert_same_network(plain, converted(network), rows=1)


@pytest.mark.parametrize("seed", range(8))
def test_any_measurements_into_any_registers(seed):
    rng, circuit = np.random.default_rng(seed), CIRCUIT.copy()
    circuit.add_register(ClassicalRegister(1, "a"), ClassicalRegister(3, "b"))
    pairs = list(
        zip(rng.integers(3, size=4).tolist(), rng.integers(4, size=4).tolist(), strict=True)
    )
    for qubit, bit in pairs:
        circuit.measure(qubit, bit)
    state = Statevector(CIRCUIT.assign_parameters([0.9, -0.5, 0.3, *range(6)[::-1]]))
    expected, sources = np.zeros(16), {bit: qubit for qubit, bit in pairs}
    for outcome, probability in enumerate(state.probabilities()):
        expected[sum((outcome >> q & 1) << bit for bit, q in sources.items())] += probability
    assert_close(outputs(converted(sampler(circuit, interpret=int, output_shape=16)))[0], expected)


def test_a_connectors_weights_are_copied_and_its_checkpoint_loads(tmp_path):
    theirs = nn.Sequential(nn.Linear(2, 3), TorchConnector(estimator()))
    layer, x = QuantumLayer.from_qnn(theirs[1]), torch.rand(2, 2)
    assert_close(layer.weight, theirs[1].weight)
    assert layer.weight.data_ptr() != theirs[1].weight.data_ptr()
    torch.save(theirs.state_dict(), tmp_path / "model.pt")
    saved = torch.load(tmp_path / "model.pt")
    for assign in (False, True):
        ours = nn.Sequential(nn.Linear(2, 3), QuantumLayer.from_qnn(estimator()))
        ours.load_state_dict(saved, assign=assign)
        assert_close(ours(x), theirs(x))
    assert "1._weights" in saved
    assert list(layer.state_dict()) == ["weight"]
    frozen = QuantumLayer.from_qnn(theirs[1].double().requires_grad_(False))
    assert (frozen.weight.dtype, frozen.weight.requires_grad) == (torch.float64, False)


def test_our_own_layers_and_networks_convert():
    layer = QuantumLayer(2, 1, 3, backend="aer")
    x, connector = torch.rand(2, 12), TorchConnector(layer.neural_network, layer.weight.tolist())
    for given in (layer, connector):
        assert_close(QuantumLayer.from_qnn(given)(x), layer(x))
    pairs = QuantumLayer.from_qnn(sampler(**PAIRS))
    assert_close(QuantumLayer.from_qnn(pairs)(x[:, :3]), copy.deepcopy(pairs)(x[:, :3]))


@pytest.mark.parametrize("backend", ["exact", "aer"])
def test_probabilities_count_as_such_in_the_effective_dimension(backend):
    network, rng = sampler(interpret=parity, output_shape=2), np.random.default_rng(0)
    samples = rng.uniform(0, 3, (2, 6)), rng.normal(size=(2, 3))
    found, expected = (
        EffectiveDimension(each, *samples).get_effective_dimension(5000)
        for each in (converted(network, backend=backend), network)
    )
    assert found == pytest.approx(expected)


def test_refusals():
    with pytest.raises(TypeError, match=r"not VQC.*neural_network"):
        QuantumLayer.from_qnn(VQC(2))
    reused, unmeasured = measured([0], [0]), CIRCUIT.copy()
    reused.h(0)
    unmeasured.add_register(ClassicalRegister(1))
    inside = QuantumCircuit(3, 1).compose(measured([0], [0]), wrap=True)
    for network, message in [
        (sampler(reused), "bit 0 is used again"),
        (sampler(inside), "is measured in"),
        (sampler(unmeasured), "must measure some"),
        (sampler(interpret=int, output_shape=2), r"output_shape \(2,\).*outcome 2"),
        (sampler(interpret=parity, output_shape=(2, 2)), "output_shape"),
        (sampler(interpret=float, output_shape=8), "it gave 0.0"),
    ]:
        with pytest.raises(ValueError, match=message):
            QuantumLayer.from_qnn(network)
