import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

from qphead import QPHead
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
