import inspect

import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import (
    efficient_su2,
    n_local,
    real_amplitudes,
    z_feature_map,
    zz_feature_map,
)
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_machine_learning.circuit.library import raw_feature_vector
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

from qphead import QPHead, QuantumLayer
from qphead.circuits import Probabilities
from qphead.controls import BottleneckHead, FrozenCircuitHead, TwinHead, UnentangledHead

CONTROLS = [FrozenCircuitHead, UnentangledHead, BottleneckHead, TwinHead]


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("kind", CONTROLS)
def test_a_control_learns_xor_and_keeps_any_leading_shape(kind):
    torch.manual_seed(0)
    x = torch.randn(256, 2)
    target = (x.prod(dim=1) > 0).long()
    head = kind(2, 2)
    optimiser = torch.optim.Adam(head.parameters(), lr=0.03)
    for _ in range(80):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(head(x), target).backward()
        optimiser.step()
    assert (head(x).argmax(dim=1) == target).float().mean() > 0.9
    assert_close(head(x.view(4, 64, 2)).flatten(0, 1), head(x))
    assert head(x[:0]).shape == (0, 2)
    with pytest.raises(ValueError, match="takes 2 features"):
        head(torch.zeros(3, 5))
    fresh = kind(2, 2)
    fresh.load_state_dict(head.state_dict())
    assert_close(fresh(x), head(x))


@pytest.mark.parametrize("kind", CONTROLS)
@pytest.mark.parametrize("num_qubits", [3, 4, 5])
def test_a_control_gives_the_readout_features_as_large_as_the_circuit_does(kind, num_qubits):
    torch.manual_seed(0)
    x, sizes = torch.randn(256, 32), []
    for each in (QPHead, kind):
        head = each(32, 2, num_qubits=num_qubits, observables="parities")
        head.readout.register_forward_pre_hook(lambda _, given: sizes.append(given[0].std()))
        head(x)
    assert 0.6 < sizes[1] / sizes[0] < 2.5


def test_the_frozen_circuit_starts_as_the_trained_one_and_gets_no_gradient():
    head, x = FrozenCircuitHead(5, 3, seed=1), torch.randn(7, 5)
    assert_close(head(x), QPHead(5, 3, seed=1)(x))
    head(x).sum().backward()
    assert head.layer.weight.grad is None
    assert head.projection.weight.grad.abs().sum() > 0


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        lambda layer: parametrize.register_parametrization(layer, "weight", torch.nn.Tanh()),
    ],
)
def test_freezing_a_given_layer_leaves_it_trainable_and_does_not_follow_it(change):
    head, x = QPHead(13, 3, seed=0), torch.randn(4, 64)
    change(head.layer)
    frozen, before = FrozenCircuitHead(13, 3, layer=head.layer), head.layer(x).detach()
    head.layer(x).sum().backward()
    torch.optim.SGD(head.parameters(), lr=0.5).step()
    assert (head.layer(x) - before).abs().max() > 0.1
    assert_close(frozen.layer(x), before)
    assert not any(each.requires_grad for each in frozen.layer.parameters())


@pytest.mark.parametrize("reupload", [False, True])
def test_the_unentangled_circuit_loses_the_cnots_of_its_ansatz_alone(reupload):
    whole, bare = (kind(5, 3, reupload=reupload, seed=0) for kind in (QPHead, UnentangledHead))
    assert whole.layer.circuit.count_ops()["cx"] - bare.layer.circuit.count_ops()["cx"] == 2 * 4
    assert_close(bare.state_dict(), whole.state_dict())


def test_without_entanglers_an_angle_encoded_qubit_sees_its_own_feature_alone():
    layer = UnentangledHead(5, 3, encoding="angle", num_heads=1, seed=0).layer
    jacobian = torch.autograd.functional.jacobian(layer, torch.randn(4))
    assert_close(jacobian, jacobian.diag().diag())
    assert jacobian.diag().abs().min() > 0


@pytest.mark.parametrize(
    "options",
    [{}, {"observables": "parities", "num_heads": 8}, {"encoding": "angle", "ansatz": "bel"}],
)
def test_the_bottleneck_has_the_circuits_widths_and_parameter_count(options):
    quantum, control = QPHead(9, 5, **options), BottleneckHead(9, 5, **options)
    assert count(control) == count(quantum)
    assert control.projection.weight.shape == quantum.projection.weight.shape
    assert control.readout.weight.shape == quantum.readout.weight.shape
    control(torch.randn(6, 9)).square().sum().backward()
    assert control.weight.grad.count_nonzero() == quantum.layer.weight.numel()


@pytest.mark.parametrize("observables", ["z", "parities"])
def test_the_twin_is_a_circuit_whose_unitary_is_real(observables):
    options = {"num_qubits": 3, "num_heads": 1, "observables": observables}
    twin, x = TwinHead(4, 2, gain=1, **options).double(), torch.randn(8, dtype=torch.float64)
    circuit = QuantumCircuit(3)
    circuit.unitary(twin.rotations()[0].detach().numpy(), range(3))
    state = Statevector((x / x.norm()).numpy()).evolve(circuit).reverse_qargs()
    expected = [state.expectation_value(o).real for o in QPHead(4, 2, **options).layer.observables]
    assert twin.mix(x[None, None]).flatten().tolist() == pytest.approx(expected)


def test_a_device_runs_the_unentangled_circuit_and_not_its_template():
    whole, bare = (kind(5, 3, num_heads=1, seed=0).layer for kind in (QPHead, UnentangledHead))
    x = torch.randn(4, 16, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        found = bare.with_backend("fake_manila", shots=4096)(x)
        assert (found - bare(x)).abs().max() < 0.15 < (found - whole(x)).abs().max()


def whole(observables="z", device=None, **options):
    encoding = zz_feature_map(3)
    circuit = encoding.compose(real_amplitudes(3, reps=2))
    if device:
        circuit = transpile(circuit, device, seed_transpiler=0)
    return QuantumLayer.from_circuit(circuit, encoding.parameters, None, observables, **options)


def pooling(entangle=True):
    x, w = ParameterVector("x", 3), ParameterVector("w", 4)
    circuit = QuantumCircuit(3, 1)
    for qubit in range(3):
        circuit.ry(x[qubit], qubit)
    circuit.cx(0, 1)
    circuit.ry(w[0], 0)
    if entangle:
        circuit.crx(w[1], 0, 1)
    circuit.measure(0, 0)
    with circuit.if_test((circuit.clbits[0], 1)):
        circuit.rx(w[2], 1)
        if entangle:
            circuit.cz(1, 2)
    circuit.reset(0)
    circuit.ry(w[3], 2)
    circuit.rzz(x[0], 1, 2)
    return QuantumLayer.from_circuit(circuit, x, observables=["IZI", "XXI"])


def amplitudes():
    vector = raw_feature_vector(8)
    circuit = vector.compose(efficient_su2(3, reps=1))
    return QuantumLayer.from_circuit(circuit, vector.parameters, observables=["XYZ", "ZII"])


def only_couplings():
    x, w = ParameterVector("x", 3), ParameterVector("w", 2)
    circuit = QuantumCircuit(2)
    circuit.ry(x[0], 0)
    circuit.ry(x[1], 1)
    circuit.rxx(w[0] * x[2] + w[1], 0, 1)
    return QuantumLayer.from_circuit(circuit, x)


def noisy():
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), "cx")
    model.add_all_qubit_readout_error([[0.9, 0.1], [0.1, 0.9]])
    return QuantumLayer(3, encoding="angle").with_backend("exact", noise_model=model)


def chain():
    encoding = z_feature_map(40, reps=1)
    bricks = n_local(40, "ry", "cx", "pairwise", reps=1)
    return QuantumLayer.from_circuit(encoding.compose(bricks), encoding.parameters)


LAYERS = {
    "whole": whole,
    "probabilities": lambda: whole(Probabilities([2, 0], lambda k: k % 3), num_heads=2),
    "transpiled": lambda: whole("parities", FakeManilaV2()),
    "pooling": pooling,
    "amplitudes": amplitudes,
    "only couplings": only_couplings,
    "no weights": lambda: QuantumLayer(encoding="angle", ansatz=QuantumCircuit(2)),
    "noisy": noisy,
    "chain": chain,
    "reuploaded": lambda: QuantumLayer(2, reupload=True, num_features=3),
}


@pytest.mark.parametrize("kind", CONTROLS)
@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_a_control_is_made_from_any_layer(kind, make):
    layer, x = make(), torch.randn(6, 5)
    before, state = layer.weight.detach().clone(), torch.get_rng_state()
    head, again = (kind(5, 3, layer=layer, gain=2.0, seed=3) for _ in range(2))
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(head(x), again(x))
    assert head.projection.out_features == layer.in_features
    assert head.readout.in_features == layer.out_features
    head(x).square().sum().backward()
    assert head.projection.weight.grad.abs().max() > 1e-4
    torch.optim.SGD(head.parameters(), lr=1).step()
    assert torch.equal(layer.weight, before)
    direct = kind(layer.in_features, 3, layer=layer, projection=False)
    assert direct(torch.rand(2, layer.in_features)).shape == (2, 3)


@pytest.mark.parametrize("kind", [QPHead, *CONTROLS])
def test_all_heads_take_the_same_arguments(kind):
    assert inspect.signature(kind) == inspect.signature(QPHead)
    assert kind(5, 3, encoding="angle", reupload=True, num_layers=3, shots=10)(torch.ones(5)).any()
    with pytest.raises(ValueError, match="takes 3 and there are 5"):
        kind(5, 3, layer=whole(), projection=False)
    with pytest.raises(TypeError, match="from_circuit"):
        kind(5, 3, layer=real_amplitudes(2))


@pytest.mark.parametrize("observables", ["parities", "probabilities", ["XIY", "ZZI"]])
def test_a_whole_circuit_loses_the_entanglers_of_its_ansatz_alone(observables):
    layer, x = whole(observables), torch.rand(4, 3)
    bare = real_amplitudes(3, reps=2, entanglement=[])
    expected = QuantumLayer(3, None, 1, zz_feature_map(3), bare, observables)
    expected.load_state_dict(layer.state_dict())
    assert_close(UnentangledHead(3, 2, layer=layer).layer(x), expected(x))


def test_entanglers_go_from_conditions_too_and_take_their_weights_along():
    layer, expected, x = pooling(), pooling(entangle=False), torch.rand(4, 3)
    expected.load_state_dict({"weight": layer.weight[[0, 2, 3]]})
    assert_close(UnentangledHead(3, 2, layer=layer).layer(x), expected(x))


def test_without_its_noisy_entanglers_a_circuit_keeps_its_readout_errors():
    bare, x = UnentangledHead(5, 2, layer=noisy()).layer, torch.rand(4, 12)
    assert_close(bare(x), 0.8 * bare.with_backend("exact")(x))


def test_the_twin_of_an_angle_encoding_sees_the_norm_of_the_features():
    twin, x = TwinHead(3, 2, layer=whole(), projection=False, seed=0), torch.ones(3)
    assert (twin(x) - twin(2 * x)).abs().max() > 0.01


def test_the_twin_weights_the_terms_of_a_diagonal_observable():
    observables = [SparsePauliOp(["ZIZ", "IZI", "III"], [0.5, -2, 1]), "IIZ"]
    layer = QuantumLayer(num_heads=1, ansatz=QuantumCircuit(3), observables=observables)
    twin, x = TwinHead(8, 2, layer=layer), torch.randn(1, 5, 8)
    twin.weight.data.zero_()
    assert_close(twin.mix(x), layer(x))
