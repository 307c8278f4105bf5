"""Padded amplitudes and ``raw_feature_vector``, against ``Statevector`` on the bound circuit."""

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes
from qiskit.quantum_info import DensityMatrix, Statevector
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_machine_learning.circuit.library import raw_feature_vector
from torch.testing import assert_close

from qphead import QPHead, QuantumLayer, backends
from qphead.backends.exact import without_kernels
from qphead.controls import BottleneckHead, FrozenCircuitHead, TwinHead, UnentangledHead
from qphead.diagnostics import diagnose_layer
from tests.backends.test_conformance import QUIET
from tests.references import as_function, statevector_outputs, with_gradients


def z_values(circuit):
    state = Statevector(circuit)
    return [np.dot(state.probabilities([qubit]), [1, -1]) for qubit in range(circuit.num_qubits)]


def vector_case(seed):
    """A vector on some of the qubits, in any order, with shuffled inputs and fixed zeros."""
    rng = np.random.default_rng(seed)
    size = seed % 4 + 1
    vector, circuit = raw_feature_vector(2**size), QuantumCircuit(max(size, rng.integers(2, 6)))
    if seed % 3 == 2:
        vector.assign_parameters({vector.parameters[0]: 0}, inplace=True)
    order = rng.permutation(circuit.num_qubits).tolist()
    circuit.reset(order)
    for qubit in order[size:]:
        circuit.h(qubit)
    circuit.compose(vector, order[:size], inplace=True, wrap=seed % 2)
    circuit.compose(efficient_su2(circuit.num_qubits, reps=1), inplace=True)
    inputs = [vector.parameters[int(k)] for k in rng.permutation(vector.num_parameters)]
    layer = QuantumLayer.from_circuit(circuit, inputs, num_heads=2, seed=seed).double()
    x = torch.from_numpy(rng.normal(size=(2, 2, len(inputs)))).relu()
    x[..., -1] = -0.5

    def expected(x):
        parameters = [*inputs, *layer.definition.weight_params]
        rows = torch.cat([x.view(2, 2, -1), layer.weight.view(2, -1).expand(2, 2, -1)], dim=2)
        bindings = [dict(zip(parameters, row, strict=True)) for row in rows.flatten(0, 1).tolist()]
        return torch.tensor([z_values(circuit.assign_parameters(b)) for b in bindings]).view(2, -1)

    return layer, x.flatten(1), expected


@pytest.mark.parametrize("backend", ["exact", "aer"])
def test_a_feature_vector_has_qiskits_order(backend):
    vector, ansatz = raw_feature_vector(4), real_amplitudes(2, reps=1)
    for layer in (
        QuantumLayer.from_circuit(vector.compose(ansatz), vector.parameters, backend=backend),
        QuantumLayer(num_heads=1, encoding=vector, ansatz=ansatz, backend=backend),
    ):
        layer.load_state_dict({"weight": torch.tensor([0.2, 0.4, 0.6, 0.8])})
        assert layer.definition.loads_amplitudes
        found = layer(torch.tensor([0.1, 0.7, -0.5, 0.5]))
        assert found.tolist() == pytest.approx([-0.0577, -0.5995], abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_feature_vectors_on_simulators_with_gradients_where_features_are_zero(seed):
    layer, x, expected = vector_case(seed)
    found = with_gradients(as_function(layer), x, layer.weight)
    assert_close(found[0], expected(x))
    assert_close(statevector_outputs(layer, x), expected(x))
    assert torch.autograd.gradcheck(layer, x.clone().requires_grad_(), fast_mode=True)
    with without_kernels():
        assert_close(with_gradients(as_function(layer), x, layer.weight), found)
    on_aer = with_gradients(as_function(layer.with_backend("aer")), x, layer.weight)
    assert_close(on_aer, found, atol=1e-6, rtol=0)
    assert_close(layer(x.float()), found[0].float())


@pytest.mark.parametrize("backend", ["exact", "aer"])
@pytest.mark.parametrize("seed", [0, 5])
def test_density_matrices_load_the_same_amplitudes(seed, backend):
    (layer, x, _), model = vector_case(seed), NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(1e-8, 1), ["ry"])
    found, expected = (
        with_gradients(as_function(each), x[:1], layer.weight)
        for each in (layer.with_backend(backend, noise_model=model), layer)
    )
    assert_close(found, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("seed", [2, 3, None])
def test_devices_export_and_diagnostics(seed):
    if seed is None:
        layer = QuantumLayer(3, 1, 2, num_features=5, seed=0).double()
        x = torch.linspace(-1, 2, 20).double().view(2, 10).relu()
    else:
        layer, x, _ = vector_case(seed)
    exact = layer(x)
    for other, tolerance in (
        (layer.with_backend("exact", shots=10**6), 0.01),
        (layer.with_backend(QUIET[0], shots=10**6), 0.01),
        (layer.with_backend("noisy_guadalupe", shots=None, corrected=True), 1e-6),
        (layer.with_backend("fake_guadalupe", shots=10**4), 0.15),
    ):
        assert_close(other(x), exact, atol=tolerance, rtol=0)
    exported = backends.trained_circuits(layer, x[0])[0].remove_final_measurements(inplace=False)
    assert z_values(exported) == pytest.approx(exact[0, : layer.num_qubits].tolist(), abs=1e-6)
    assert len(diagnose_layer(layer, torch.randn(40, layer.in_features)).heads) == 2


@pytest.mark.parametrize("backend", ["exact", "aer"])
def test_padding_is_pennylanes(backend):
    @qml.qnode(qml.device("default.qubit", wires=3))
    def theirs(x, weight):
        qml.AmplitudeEmbedding(x / x.norm(dim=-1, keepdim=True), range(3), pad_with=0.0)
        qml.BasicEntanglerLayers(weight.view(2, 3), range(3))
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    layer = QuantumLayer(num_heads=1, ansatz="bel", num_features=5, backend=backend).double()
    x = torch.tensor([[0, 0, 1, -2, 0], [0, 0, 0, 0, 3]]).double()
    expected = with_gradients(lambda *given: torch.stack(theirs(*given), -1), x, layer.weight)
    assert_close(with_gradients(as_function(layer), x, layer.weight), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("ansatz", [real_amplitudes, efficient_su2(5, reps=1)])
@pytest.mark.parametrize("reupload", [False, True])
def test_padding_before_any_ansatz(ansatz, reupload):
    options = {"num_layers": 1, "ansatz": ansatz, "seed": 0}
    if reupload:
        options |= {"num_layers": 2, "ansatz": "bel", "reupload": True}
    layer, full = QuantumLayer(5, num_features=30, **options), QuantumLayer(5, **options)
    assert layer.definition.loads_amplitudes != reupload
    x = torch.randn(3, 4, 30)
    x[0] = 0
    assert_close(layer(x.flatten(1)), full(torch.nn.functional.pad(x, (0, 2)).flatten(1)))


@pytest.mark.parametrize(
    "kind", [QPHead, FrozenCircuitHead, UnentangledHead, BottleneckHead, TwinHead]
)
def test_heads_take_num_features(kind):
    head = kind(7, 3, num_qubits=3, num_features=5)
    assert head.projection.out_features == 20
    assert head(torch.randn(2, 7)).shape == (2, 3)
    assert [kind(7, 3, num_features=size).readout.in_features for size in (5, 30)] == [12, 20]


@pytest.mark.parametrize("backend", ["exact", "aer"])
def test_ancillas_do_not_count_towards_the_limit_on_amplitudes(backend):
    vector, rest = raw_feature_vector(4), QuantumCircuit(2)
    for _ in range(70):
        rest.reset(0)
        rest.crx(0.1, 1, 0)
        rest.ry(0.01, 1)
    layer = QuantumLayer.from_circuit(vector.compose(rest), vector.parameters, backend=backend)
    x = torch.tensor([0.1, 0.7, -0.5, 0.5], dtype=torch.float64)
    state = DensityMatrix(x.numpy()).evolve(rest)
    assert layer(x).tolist() == pytest.approx([state.probabilities([q]) @ [1, -1] for q in (0, 1)])


def test_a_feature_vector_compiles_and_exports():
    torch.compiler.reset()
    layer, x, expected = vector_case(1)
    assert_close(torch.compile(layer, backend="eager", fullgraph=True)(x), expected(x))
    assert_close(torch.export.export(layer, (x,)).module()(x), expected(x))


def test_weights_may_be_named_as_the_trees_angles():
    vector = raw_feature_vector(4).assign_parameters(ParameterVector("f", 4))
    circuit = vector.compose(real_amplitudes(2, reps=1, parameter_prefix="x"))
    layer, x = QuantumLayer.from_circuit(circuit, vector.parameters).double(), torch.randn(1, 4)
    expected = z_values(circuit.assign_parameters(x[0].tolist() + layer.weight.tolist()))
    assert statevector_outputs(layer, x)[0].tolist() == pytest.approx(expected)


def test_refusals():
    vector, ansatz = raw_feature_vector(4), real_amplitudes(2, reps=1)
    x, other = vector.parameters, vector.assign_parameters(ParameterVector("y", 4))
    for circuit, inputs, message in [
        (ansatz.compose(vector), x, "uses qubit 0 before it"),
        (vector.tensor(other), x, "has two"),
        (vector.compose(ansatz), x[:3], r"exactly the circuit's inputs.*x\[3\]"),
        (vector.compose(ansatz), [*x, ansatz.parameters[0]], r"θ\[0\]"),
        (vector.compose(ansatz.assign_parameters(x)), x, "no gate may use them"),
        (vector.assign_parameters({x[0]: 0.5}), x[1:], "amplitude 0 is 0.5"),
        (vector.assign_parameters({x[0]: 2 * x[1]}), x[1:], "of its own"),
    ]:
        with pytest.raises(ValueError, match=message):
            QuantumLayer.from_circuit(circuit, inputs)
    with pytest.raises(ValueError, match=r"num_features .* from 1 to 8, but it is 9"):
        QuantumLayer(3, num_features=9)
    with pytest.raises(ValueError, match="pads with zeros"):
        QuantumLayer(3, encoding="angle", num_features=2)
