import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit.library import n_local, z_feature_map, zz_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from torch.testing import assert_close

from qphead import QPHead, QuantumLayer
from qphead.backends.exact import tuning
from qphead.backends.exact.light_cones import LightCones
from qphead.circuits import Probabilities
from tests.random_circuits import X, random_circuit
from tests.references import as_function, with_gradients

ALWAYS = {"MIN_LIGHT_CONE_QUBITS": 0, "LIGHT_CONE_SHAPE_COST": -(10**9)}
NEVER = {"MIN_LIGHT_CONE_QUBITS": 99}


def built_with(constants, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in constants.items():
            patch.setattr(tuning, name, value)
        return QuantumLayer.from_circuit(*arguments, seed=0, **options).double()


def chain(width, gate="cx", entanglement="pairwise", feature_map=z_feature_map, **options):
    encoding = feature_map(width, reps=1, entanglement="linear")
    circuit = encoding.compose(n_local(width, "ry", gate, entanglement, reps=2))
    return QuantumLayer.from_circuit(circuit, encoding.parameters, seed=0, **options).double()


def sample(layer, batch=2):
    return torch.from_numpy(np.random.default_rng(0).uniform(-2, 2, (batch, layer.in_features)))


@given(st.integers(0, 10**6), st.integers(2, 9), st.sampled_from(["z", "paulis", "probabilities"]))
def test_cones_give_what_the_whole_circuit_does(seed, width, kind):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, width, rng.integers(25), max_matrix_qubits=2)

    def term():
        qubits = rng.permutation(width)[: rng.integers(3)].tolist()
        return "".join(rng.choice(list("XYZ"), len(qubits))), qubits, rng.normal()

    observables = {
        "z": "z",
        "paulis": [SparsePauliOp.from_sparse_list([term(), term()], width) for _ in range(3)],
        "probabilities": Probabilities(rng.permutation(width)[:2].tolist()),
    }[kind]
    inputs = [each for each in circuit.parameters if each in X]
    cones, whole = (
        built_with(constants, circuit, inputs, observables=observables, num_heads=2)
        for constants in (ALWAYS, NEVER)
    )
    assert isinstance(cones._runner._simulator, LightCones)
    found, expected = (
        with_gradients(as_function(each), sample(each), each.weight) for each in (cones, whole)
    )
    assert_close(found, expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    "options",
    [{}, {"gate": "cz", "entanglement": "linear", "feature_map": zz_feature_map}],
    ids=["bricks", "formulas"],
)
def test_a_hundred_qubits_agree_with_the_matrix_product_method(options):
    layer = chain(100, **options)
    x, head = sample(layer, 1), layer.definition
    values = zip(
        (*head.input_params, *head.weight_params),
        x[0].tolist() + layer.weight.tolist(),
        strict=True,
    )
    circuit = layer.circuit.assign_parameters(dict(values))
    for qubit in range(100):
        circuit.save_expectation_value(SparsePauliOp("Z"), [qubit], label=str(qubit))
    simulator = AerSimulator(method="matrix_product_state", enable_truncation=False)
    data = simulator.run(circuit).result().data()
    expected = torch.tensor([[data[str(qubit)] for qubit in range(100)]], dtype=torch.float64)
    assert_close(layer(x), expected, atol=1e-6, rtol=0)
    assert len(layer._runner._simulator.simulators) < 15


def test_cones_are_used_only_where_they_are_cheaper():
    assert isinstance(chain(20)._runner._simulator, LightCones)
    for layer in (chain(8), QuantumLayer(14, 4, 1, "angle")):
        assert not isinstance(layer._runner._simulator, LightCones)


def test_a_refusal_names_the_observable_whose_cone_is_too_wide():
    observables = [SparsePauliOp.from_sparse_list([("Z", [q], 1)], 60) for q in (0, 59)]
    with pytest.raises(MemoryError, match=r"60 qubits.*Observable 1 has the term Z59"):
        chain(60, entanglement="linear", observables=observables)
    with pytest.raises(MemoryError, match="Without shots"):
        chain(60, shots=100)
    with pytest.raises(MemoryError, match="60 qubits"):
        chain(60).states(torch.zeros(60))


def test_a_wide_layer_works_with_the_rest_of_pytorch():
    layer = chain(40, num_heads=2)
    x = sample(layer)
    expected = with_gradients(layer, x)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for other in (compiled, copy.deepcopy(layer), torch.func.vmap(layer)):
        assert_close(with_gradients(other, x), expected)
    assert_close(layer(x.float()).double(), expected[0], atol=1e-5, rtol=0)
    assert QPHead(5, 3, layer=layer).double()(x[:, :5]).abs().max() < 10


def test_a_circuit_with_no_gates_or_parameters():
    layer = QuantumLayer.from_circuit(QuantumCircuit(50))
    assert torch.equal(layer(), torch.ones(50))
