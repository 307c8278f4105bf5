import copy
import io
import itertools

import pytest
import safetensors.torch
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit_machine_learning.connectors import TorchConnector
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

from qphead import QPHead, QuantumLayer
from qphead.circuits import ANSATZE, ENCODINGS
from tests.references import as_function, pennylane_outputs, statevector_outputs, with_gradients

TEMPLATES = list(itertools.product(ENCODINGS, ANSATZE))


def sample(layer, *leading, dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    return torch.randn(*leading, layer.in_features, generator=generator).to(dtype)


@pytest.mark.parametrize("num_qubits", range(1, 9))
@pytest.mark.parametrize(("encoding", "ansatz"), TEMPLATES)
def test_agrees_with_pennylane_and_statevector(num_qubits, encoding, ansatz):
    layer = QuantumLayer(num_qubits, 3, 2, encoding, ansatz, seed=num_qubits)
    x, weight = sample(layer, 3), layer.weight
    expected = with_gradients(
        lambda x, weight: pennylane_outputs(x, weight, num_qubits, 2, encoding, ansatz),
        x.double(),
        weight.double(),
    )
    assert_close(with_gradients(as_function(layer), x, weight), expected, atol=1e-5, rtol=0)
    found = with_gradients(as_function(layer), x.double(), weight.double())
    assert_close(found, expected, atol=1e-10, rtol=0)
    assert_close(found[0][:1], statevector_outputs(layer, x[:1]), atol=1e-10, rtol=0)


@pytest.mark.parametrize("num_qubits", [1, 3, 6])
@pytest.mark.parametrize(("encoding", "ansatz"), TEMPLATES)
def test_reuploading_repeats_the_encoding(num_qubits, encoding, ansatz):
    layer = QuantumLayer(num_qubits, 3, 2, encoding, ansatz, seed=0, reupload=True).double()
    x = sample(layer, 2, dtype=torch.float64)
    assert_close(layer(x), statevector_outputs(layer, x), atol=1e-10, rtol=0)
    once = QuantumLayer(num_qubits, 3, 2, encoding, ansatz)
    assert len(layer.circuit) - len(once.circuit) == 2 * len(layer.definition.encoding.circuit)
    if encoding == "angle":
        expected = pennylane_outputs(x, layer.weight, num_qubits, 2, encoding, ansatz, True)
        assert_close(layer(x), expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "observables",
    ["parities", [SparsePauliOp(["XYZIX", "ZZIII", "IIIII"], [0.5, -2, 3]), "YYYYY", "IXIZI"]],
)
def test_other_observables(encoding, observables):
    layer = QuantumLayer(5, 2, 2, encoding, observables=observables, seed=0).double()
    x = sample(layer, 2, dtype=torch.float64)
    assert layer.out_features == 2 * (31 if observables == "parities" else 3)
    assert_close(layer(x), statevector_outputs(layer, x), atol=1e-10, rtol=0)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("leading", [(), (0,), (2, 0), (1,), (2, 3, 2)])
def test_leading_dimensions(encoding, leading):
    layer = QuantumLayer(encoding=encoding)
    x = sample(layer, *leading).requires_grad_()
    outputs = layer(x)
    outputs.sum().backward()
    assert outputs.shape == (*leading, 16)
    assert x.grad.shape == x.shape
    assert layer.weight.grad.isfinite().all()
    for row, output in zip(x.reshape(-1, layer.in_features), outputs.reshape(-1, 16), strict=True):
        assert_close(layer(row), output)


@pytest.mark.parametrize("reupload", [False, True])
def test_an_all_zero_row_is_the_first_basis_state(reupload):
    layer = QuantumLayer(num_heads=1, seed=0, reupload=reupload)
    outputs, *gradients = with_gradients(as_function(layer), torch.zeros(1, 16), layer.weight)
    assert_close(outputs.float(), layer(torch.eye(16)[:1]))
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("scale", [1e-30, 5e37])
def test_amplitudes_do_not_depend_on_the_scale(scale):
    layer = QuantumLayer(seed=0)
    x = sample(layer, 3)
    assert_close(layer(x * scale), layer(x))


def test_a_bad_row_spoils_only_itself():
    layer = QuantumLayer(seed=0)
    x = sample(layer, 3)
    clean, x[0, 0] = layer(x), torch.nan
    assert layer(x)[0, :4].isnan().all()
    assert_close(layer(x)[1:], clean[1:])


def test_copies_and_saved_states_are_independent_and_equal():
    layer = QuantumLayer(seed=0)
    x = sample(layer, 3)
    expected = layer(x)
    buffer = io.BytesIO()
    torch.save(layer, buffer)
    buffer.seek(0)
    state = safetensors.torch.load(safetensors.torch.save(layer.state_dict()))
    loaded = QuantumLayer(seed=1)
    loaded.load_state_dict(state, assign=True)
    copies = [copy.deepcopy(layer), torch.load(buffer, weights_only=False), loaded]
    layer.weight.data.add_(1)
    assert list(state) == ["weight"]
    assert not torch.allclose(layer(x), expected)
    for other in copies:
        assert_close(other(x), expected)


@pytest.mark.parametrize(("encoding", "ansatz"), TEMPLATES)
def test_neural_network_in_a_plain_connector(encoding, ansatz):
    layer = QuantumLayer(encoding=encoding, ansatz=ansatz, seed=0)
    plain = TorchConnector(layer.neural_network, layer.weight.detach().numpy())
    results = []
    for module in (layer, plain):
        x = sample(layer, 3).requires_grad_()
        outputs = module(x)
        (outputs * torch.linspace(-1, 1, 16)).sum().backward()
        results.append((outputs, x.grad, module.weight.grad))
    assert isinstance(layer, TorchConnector)
    assert_close(*results)


def test_the_seed_fixes_weights_and_a_stream_of_samples():
    first, second = (QuantumLayer(shots=100, seed=3) for _ in range(2))
    x = sample(first, 2)
    outputs = first(x)
    assert torch.equal(outputs, second(x))
    assert not torch.equal(outputs, first(x))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_shot_noise_has_the_binomial_variance_and_exact_gradients(encoding):
    exact = QuantumLayer(num_heads=1, encoding=encoding, seed=0)
    noisy = exact.with_backend("exact", shots=64)
    x = sample(exact, 1).expand(4000, -1)
    mean = exact(x[0])
    assert noisy.weight is exact.weight
    assert_close(noisy(x).mean(0), mean, atol=0.008, rtol=0)
    assert_close(noisy(x).var(0), (1 - mean**2) / 64, atol=0, rtol=0.1)
    gradients = [with_gradients(as_function(each), x[:2], exact.weight) for each in (noisy, exact)]
    assert_close(gradients[0][2], gradients[1][2], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_qubits": 0}, "num_qubits"),
        ({"num_layers": 1.5}, "num_layers"),
        ({"num_heads": -1}, "num_heads"),
        ({"shots": 0}, "shots"),
        ({"encoding": "basis"}, "'angle', 'amplitude'"),
        ({"ansatz": "qaoa"}, "'bel', 'sel'"),
        ({"observables": "x"}, "'z', 'parities'"),
        ({"observables": []}, "empty"),
        ({"observables": None}, "must be a SparsePauliOp"),
        ({"observables": {}}, "must be a SparsePauliOp"),
        ({"observables": {"ZZZZ", "XXXX"}}, "no order"),
        ({"observables": ["ZZ"]}, "4 qubits"),
        ({"observables": [SparsePauliOp("ZZZZ", 1j)]}, "real"),
        ({"backend": "quantum"}, "exact"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        QuantumLayer(**options)


def test_a_wrong_width_says_what_to_do():
    with pytest.raises(ValueError, match=r"takes 64 features.*nn.Linear\(10, 64\)"):
        QuantumLayer()(torch.zeros(2, 10))


def test_a_layer_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"40 qubits.*GiB"):
        QuantumLayer(num_qubits=40, encoding="angle")


class Scaled(QuantumLayer):
    def __init__(self):
        super().__init__(2, 1, 2, seed=0)
        self.scale = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return self.scale * super().forward(x)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: None,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        lambda layer: parametrize.register_parametrization(layer, "weight", torch.nn.Tanh()),
        lambda layer: layer.register_forward_hook(lambda module, x, outputs: -outputs),
    ],
    ids=["subclassed", "pruned", "parametrised", "hooked"],
)
def test_another_backend_computes_the_same_module_as_training_goes_on(change):
    layer = Scaled()
    change(layer)
    other, x = layer.with_backend("aer"), sample(layer, 3)
    other(x).sum().backward()
    torch.optim.SGD(other.parameters(), lr=0.1).step()
    assert list(map(id, other.parameters())) == list(map(id, layer.parameters()))
    assert_close(other(x), layer(x))


def test_another_backend_is_neither_bypassed_by_compiling_nor_shares_later_hooks():
    layer = QuantumLayer(2, 1, 1, seed=0)
    layer.compile(backend="eager")
    other = layer.with_backend("exact", shots=1)
    layer.register_forward_hook(lambda module, x, outputs: 0 * outputs)
    assert_close(other(sample(layer, 3)).abs(), torch.ones(3, 2))


@pytest.mark.parametrize(
    "observable",
    [{"IZ": 0.5, "II": 0.5, "XX": -2}, SparseObservable.from_list([("I0", 1), ("XX", -2)])],
)
def test_the_estimators_other_forms_are_one_observable_each(observable):
    operator = SparsePauliOp(["IZ", "II", "XX"], [0.5, 0.5, -2])
    expected = QuantumLayer(2, observables=[operator], seed=0)
    x = sample(expected, 3)
    for given in (observable, [observable]):
        assert_close(QuantumLayer(2, observables=given, seed=0)(x), expected(x))


def rotations(count):
    circuit = QuantumCircuit(1)
    for index in range(count):
        circuit.ry(Parameter(f"p{index:02}"), 0)
    return circuit


def test_a_set_of_parameters_has_the_circuits_order():
    circuit = rotations(24)
    inputs = set(circuit.parameters[:12])
    head = QuantumLayer.from_circuit(circuit, inputs, set(circuit.parameters) - inputs).definition
    assert [*head.input_params, *head.weight_params] == list(circuit.parameters)


def test_inputs_may_be_one_parameter_or_none_but_not_names():
    circuit = rotations(2)
    first, second = circuit.parameters
    assert QuantumLayer.from_circuit(circuit, second).definition.weight_params == (first,)
    assert QuantumLayer.from_circuit(circuit, None).definition.weight_params == (first, second)
    for names in ("p00", ["p00"]):
        with pytest.raises(TypeError, match=r"input_params must list .* has 'p00'"):
            QuantumLayer.from_circuit(circuit, names)


def test_forgotten_inputs_are_named():
    layer = QuantumLayer.from_circuit(rotations(2))
    with pytest.raises(ValueError, match="input_params"):
        layer(torch.zeros(3, 1))
    with pytest.raises(ValueError, match="input_params"):
        QPHead(8, 3, layer=layer)
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 64\)"):
        QuantumLayer()()
