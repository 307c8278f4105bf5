"""Noise models and channels, on the exact backend and on "aer", against Aer's own attachment."""

import copy
import pickle

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import library as gates
from qiskit.quantum_info import DensityMatrix, Kraus, SparsePauliOp, random_pauli_list
from qiskit_aer import AerSimulator
from qiskit_aer.noise import (
    NoiseModel,
    QuantumError,
    ReadoutError,
    amplitude_damping_error,
    depolarizing_error,
)
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_machine_learning.circuit.library import raw_feature_vector
from torch.testing import assert_close

from qphead import QuantumLayer, backends
from qphead.backends.exact.density import evolution, runner
from qphead.circuits import Probabilities
from tests.dynamic_circuits import W, X, bound, channel, dynamic_circuit, final_state

NAMES = {1: ["u", "rx", "ry", "rz", "p", "h", "reset"], 2: ["cx", "rzz", "rxx", "cp", "swap"]}


def random_model(rng, width, names=NAMES):
    model = NoiseModel()
    for size, listed in names.items():
        for name in listed if size <= width else ():
            if name == "u" or rng.random() < 0.6:
                model.add_all_qubit_quantum_error(weak_error(rng, size), name)
            if rng.random() < 0.5:
                on = rng.permutation(width)[:size].tolist()
                model.add_quantum_error(weak_error(rng, size), name, on, warnings=False)
    return model


def weak_error(rng, size):
    return QuantumError([(channel(rng, size).to_instruction(), 0.1), (Kraus(np.eye(2**size)), 0.9)])


def simple_model(one="ry", two="cx"):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(amplitude_damping_error(0.1), one)
    model.add_all_qubit_quantum_error(depolarizing_error(0.05, 2), two)
    return model


def aer_state(circuit, model, start=None):
    whole = QuantumCircuit(circuit.num_qubits, circuit.num_clbits)
    if start is not None:
        whole.set_density_matrix(DensityMatrix(start))
    whole.compose(circuit, inplace=True)
    whole.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", noise_model=model, enable_truncation=False)
    return simulator.run(whole, shots=1).result().data()["density_matrix"]


def random_inputs(rng, *shape):
    return torch.from_numpy(rng.uniform(-2, 2, shape)).requires_grad_()


@pytest.mark.parametrize("seed", range(16))
def test_random_circuits_and_channels(seed):
    rng = np.random.default_rng(seed)
    width, heads = int(rng.integers(1, 6)), 1 + seed % 2
    circuit = dynamic_circuit(rng, width, 12, ["gate"] * 6 + ["channel", "reset"])
    model = random_model(rng, width)
    paulis = [
        SparsePauliOp(random_pauli_list(width, 2, seed=rng, phase=False), rng.normal(size=2))
        for _ in range(2)
    ]
    qubits = rng.permutation(width)[:2].tolist()
    observables = paulis if seed % 3 else Probabilities(qubits)
    plain = QuantumLayer.from_circuit(circuit, X, W, observables, heads, seed=seed).double()
    layer, x = plain.with_backend("exact", noise_model=model), random_inputs(rng, 8, 2 * heads)
    state = aer_state(bound(circuit, layer, x.detach()[0, -2:], heads - 1), model)
    expected = [state.expectation_value(each).real for each in paulis]
    expected = expected if seed % 3 else state.probabilities(qubits).tolist()
    # A batch that outnumbers the outputs evolves the observables, and one row evolves its state.
    for found in (layer(x)[0], layer(x[0])):
        assert found[-len(expected) :].tolist() == pytest.approx(expected, abs=1e-10)
    assert_close(layer(x.float()), layer(x).float(), atol=1e-5, rtol=0)
    if seed < 6:
        results = []
        for each in (layer, plain.with_backend("aer", noise_model=model)):
            outputs = each(x[:1])
            slopes = torch.autograd.grad(outputs.sin().sum(), [x, layer.weight])
            results.append((outputs, slopes))
        assert_close(results[0][0], results[1][0], atol=1e-10, rtol=0)
        assert_close(results[0][1], results[1][1], atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", range(10))
def test_conditions_with_channels(seed):
    rng = np.random.default_rng(seed)
    circuit = dynamic_circuit(rng, 2, 8, ["gate", "reset", "measure", "if", "if", "channel"])
    circuit.append(depolarizing_error(0.1, 1), [0])
    layer = QuantumLayer.from_circuit(circuit, X, W, ["XY", "ZI"], seed=seed).double()
    x = random_inputs(rng, 4, 2).detach()
    state = final_state(bound(circuit, layer, x[0]))
    expected = [state.expectation_value(SparsePauliOp(each)).real for each in ("XY", "ZI")]
    for found in (layer(x)[0], layer(x[0])):
        assert found.tolist() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("conditioned", [False, True])
def test_errors_of_measurements_against_aers_counts(conditioned):
    circuit = QuantumCircuit(2, 3)
    circuit.ry(1.0, [0, 1])
    circuit.measure(0, 2)
    if conditioned:
        with circuit.if_test((2, 1)):
            circuit.ry(2.0, 1)
    circuit.ry(0.5, 0)
    model = simple_model()
    model.add_all_qubit_quantum_error(amplitude_damping_error(0.2), "measure")
    model.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.3, 0.7]]))
    model.add_readout_error(ReadoutError([[0.75, 0.25], [0.05, 0.95]]), [1], warnings=False)

    def sampled(basis):
        measured = circuit.copy()
        if basis == "X":
            measured.h(1)
        measured.measure([0, 1], [0, 1])
        result = AerSimulator(noise_model=model).run(measured, shots=20_000, seed_simulator=0)
        counts = result.result().get_counts()
        return np.bincount([int(key, 2) % 4 for key in counts], list(counts.values())) / 20_000

    of_z, of_x = sampled("Z"), sampled("X")
    means = [of_z @ [1, -1, 1, -1], of_z @ [1, -1, -1, 1], of_x @ [1, -1, -1, 1]]
    for observables, expected in (("probabilities", of_z), (["IZ", "ZZ", "XZ"], means)):
        layer = QuantumLayer.from_circuit(circuit, observables=observables, seed=0)
        for name in ("exact",) if conditioned else ("exact", "aer"):
            exact = layer.with_backend(name, noise_model=model)()
            assert exact.tolist() == pytest.approx(expected, abs=0.02)
            estimate = layer.with_backend(name, noise_model=model, shots=10**6)()
            assert 0 < (estimate - exact).abs().max() < 0.005
    if conditioned:
        with pytest.raises(ValueError, match="if_else"):
            layer.with_backend("aer", noise_model=model)


def test_labels_composites_and_initialize():
    inner = QuantumCircuit(2)
    inner.ry(W[0], 0)
    inner.cx(0, 1)
    circuit = QuantumCircuit(2)
    circuit.append(gates.RYGate(0.7, label="quiet"), [0])
    circuit.append(gates.RYGate(0.4, label="loud"), [1])
    circuit.unitary(gates.ECRGate().to_matrix(), [0, 1])
    flat = circuit.compose(inner)
    circuit.append(inner.to_gate(), [0, 1])
    circuit.compose(gates.Initialize([0.6, 0.8]), [1], front=True, inplace=True)
    model = simple_model(["ry", "u"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.3, 1), ["loud", "reset"])
    layer = QuantumLayer.from_circuit(circuit, observables="probabilities").double()
    expected = aer_state(bound(flat, layer, []), model, [0.6, 0, 0.8, 0]).probabilities()
    for name in ("exact", "aer"):
        found = layer.with_backend(name, noise_model=model)()
        assert found.tolist() == pytest.approx(expected, abs=1e-10)


def test_a_depolarising_error_on_four_qubits():
    circuit, model = QuantumCircuit(4), NoiseModel()
    circuit.ry(2.0, range(4))
    circuit.mcx([0, 1, 2], 3)
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 4), "mcx")
    layer = QuantumLayer.from_circuit(circuit).double()
    assert_close(layer.with_backend("exact", noise_model=model)(), 0.9 * layer())


def test_a_transpiled_circuit_gets_the_errors_of_its_physical_qubits():
    device = FakeManilaV2()
    circuit = dynamic_circuit(np.random.default_rng(0), 3, 5, ["gate"])
    routed = transpile(circuit, device, initial_layout=[4, 2, 3], seed_transpiler=0)
    routed.delay(16000, 3)
    model = NoiseModel.from_backend(device, readout_error=False)
    layer = QuantumLayer.from_circuit(routed, X, observables="probabilities").double()
    x = torch.tensor([0.3, 1.2], dtype=torch.float64)
    state = aer_state(bound(routed, layer, x), model)
    expected = state.probabilities(routed.layout.final_index_layout())
    for name in ("exact", "aer"):
        found = layer.with_backend(name, noise_model=model)(x)
        assert found.tolist() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("whole", [False, True])
def test_amplitudes_are_loaded_without_noise(whole):
    ansatz, rng = gates.efficient_su2(3, reps=1), np.random.default_rng(0)
    if whole:
        loader = QuantumCircuit(3).compose(raw_feature_vector(4), [2, 0])
        layer = QuantumLayer.from_circuit(loader.compose(ansatz), loader.parameters).double()
    else:
        layer = QuantumLayer(3, num_heads=1, ansatz=ansatz, num_features=4).double()
    x, start = random_inputs(rng, 6, 4), np.zeros(8)
    start[[0, 4, 1, 5] if whole else [0, 4, 2, 6]] = (x[0] / x[0].norm()).tolist()
    state = aer_state(ansatz.assign_parameters(layer.weight.tolist()), simple_model(), start)
    expected = [state.probabilities([qubit]) @ [1, -1] for qubit in range(3)]
    for name in ("aer", "exact"):
        noisy = layer.with_backend(name, noise_model=simple_model())
        assert noisy(x)[0].tolist() == pytest.approx(expected, abs=1e-10)
        assert_close(pickle.loads(pickle.dumps(noisy))(x[0]), noisy(x)[0])
    assert torch.autograd.gradcheck(noisy, x)


@pytest.mark.parametrize("batch", [2, 6])
def test_gradients_in_chunks_that_are_computed_again(batch, monkeypatch):
    layer = (
        QuantumLayer(3, 2, 2, "angle").double().with_backend("exact", noise_model=simple_model())
    )
    x = random_inputs(np.random.default_rng(0), batch, 6)

    def function(x, weight):
        return torch.func.functional_call(layer, {"weight": weight}, x)

    expected = layer(x)
    assert torch.autograd.gradgradcheck(function, (x, layer.weight), fast_mode=True)
    for module, name in (
        (runner, "_CHUNK_SIZE"),
        (runner, "KEPT_BYTES"),
        (evolution, "KEPT_BYTES"),
    ):
        monkeypatch.setattr(module, name, 1)
    assert_close(copy.deepcopy(layer)(x), expected)
    assert torch.autograd.gradcheck(function, (x, layer.weight), fast_mode=True)
    _, of_weights = layer.neural_network.backward(x.detach().numpy(), layer.weight.detach().numpy())
    (summed,) = torch.autograd.grad(expected.sum(), layer.weight)
    assert of_weights.sum((0, 1)) == pytest.approx(summed.numpy())


@pytest.mark.parametrize("name", ["exact", "aer"])
def test_many_resets_run_as_a_density_matrix(name):
    circuit = QuantumCircuit(2)
    for _ in range(60):
        circuit.reset(0)
        circuit.ry(X[0], 0)
        circuit.rxx(W[0], 0, 1)
    layer, x = QuantumLayer.from_circuit(circuit, X[:1], backend=name), torch.tensor([0.8])
    state = DensityMatrix(bound(circuit, layer, x))
    expected = [state.probabilities([qubit]) @ [1, -1] for qubit in range(2)]
    assert layer(x).tolist() == pytest.approx(expected, abs=1e-4)


def test_an_output_that_nothing_changes_has_zero_gradients():
    circuit = QuantumCircuit(2)
    circuit.ry(X[0] + W[0], 0)
    layer = QuantumLayer.from_circuit(circuit, X[:1], observables=["ZI", "II"])
    x = torch.ones(4, 1, requires_grad=True)
    outputs = layer.with_backend("exact", noise_model=simple_model())(x)
    assert outputs.tolist() == [[1, 1]] * 4
    assert not any(each.any() for each in torch.autograd.grad(outputs.sum(), [x, layer.weight]))


@pytest.mark.parametrize("name", ["exact", "aer"])
def test_refusals(name):
    layer, elsewhere = QuantumLayer(2, encoding="angle"), NoiseModel()
    elsewhere.add_quantum_error(depolarizing_error(0.1, 1), "ry", [5])
    elsewhere.add_all_qubit_readout_error([[0.9, 0.1], [0.1, 0.9]])
    for model in (simple_model("sx", "cz"), elsewhere):
        with pytest.raises(ValueError, match="matches no gate"):
            layer.with_backend(name, noise_model=model)
    with pytest.raises(TypeError, match="NoiseModel"):
        layer.with_backend(name, noise_model=depolarizing_error(0.1, 1))
    with pytest.raises(ValueError, match="12 qubits"):
        QuantumLayer(14, encoding="angle").with_backend(name, noise_model=simple_model())
    with pytest.raises(ValueError, match="without noise"):
        layer.with_backend(name, noise_model=simple_model()).states(torch.ones(8))


def test_channels_are_refused_where_only_gates_run():
    circuit = QuantumCircuit(1)
    circuit.ry(W[0], 0)
    circuit.append(amplitude_damping_error(0.1), [0])
    layer = QuantumLayer.from_circuit(circuit)
    for use in (
        lambda: layer.with_backend("fake_manila")(),
        lambda: layer.with_backend("noisy_manila")(),
        lambda: backends.trained_circuits(layer),
        lambda: layer.ansatz,
        layer.states,
    ):
        with pytest.raises(ValueError, match="noise channel"):
            use()


def test_compiles_without_a_graph_break():
    layer, x = QuantumLayer(2).with_backend("exact", noise_model=simple_model()), torch.rand(4, 16)
    assert_close(torch.compile(layer, backend="eager", fullgraph=True)(x), layer(x))


def test_binding_the_circuit_later_changes_nothing():
    inner = QuantumCircuit(1)
    inner.ry(W[0], 0)
    circuit = dynamic_circuit(np.random.default_rng(0), 2, 4, ["if"])
    circuit.append(inner.to_gate(), [0])
    layer, x = QuantumLayer.from_circuit(circuit, X), torch.ones(2)
    expected = layer.with_backend("exact", noise_model=simple_model())(x)
    circuit.assign_parameters([0.0] * 5, inplace=True)
    assert_close(layer.with_backend("exact", noise_model=simple_model())(x), expected)
