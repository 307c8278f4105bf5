"""States and probabilities of a layer, against ``Statevector``."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import library as gates
from qiskit.quantum_info import SparsePauliOp, Statevector, random_clifford, random_unitary
from qiskit.transpiler import CouplingMap
from torch.testing import assert_close

from qphead import QuantumLayer
from qphead.circuits import Probabilities
from tests.random_circuits import STANDARD, W, X, random_circuit
from tests.references import as_function

pytestmark = pytest.mark.usefixtures("executor")


def layer_of(circuit, **options):
    inputs = [each for each in circuit.parameters if each in X]
    return QuantumLayer.from_circuit(circuit, inputs, seed=0, **options).double()


def sample(layer, batch=2):
    return torch.from_numpy(np.random.default_rng(0).uniform(-9, 9, (batch, layer.in_features)))


def statevectors(layer, x, circuit):
    head = layer.definition
    parameters = (*head.input_params, *head.weight_params)
    weights = layer.weight.view(layer.num_heads, len(head.weight_params)).tolist()
    features = head.input_values(x.view(len(x), layer.num_heads, head.num_features)).tolist()
    return [
        [
            Statevector(circuit.assign_parameters(dict(zip(parameters, own + shared, strict=True))))
            for own, shared in zip(row, weights, strict=True)
        ]
        for row in features
    ]


def check_states(layer, circuit):
    x = sample(layer)
    expected = np.array([[each.data for each in row] for row in statevectors(layer, x, circuit)])
    assert_close(layer.states(x), torch.from_numpy(expected), atol=1e-10, rtol=0)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 10))
def test_random_circuits_with_their_global_phase(seed, width):
    circuit = random_circuit(np.random.default_rng(seed), width, 20, max_matrix_qubits=4)
    circuit.global_phase = 0.3 + X[0] * W[0]
    check_states(layer_of(circuit, num_heads=2), circuit)


def composite():
    circuit = QuantumCircuit(2, global_phase=W[1])
    circuit.crx(W[0], 0, 1)
    return circuit.to_gate()


@pytest.mark.parametrize(
    "gate",
    [
        *(g.base_class(*[X[0], *W][: len(g.params)]) if g.params else g for g in STANDARD.values()),
        composite(),
        composite().control(1, annotated=True),
        gates.RZGate(2 * np.pi),
        gates.GlobalPhaseGate(X[1]),
        gates.UnitaryGate(random_unitary(64, seed=0)),
        gates.HamiltonianGate(SparsePauliOp(["XY", "II"], [0.3, 1]).to_matrix(), X[0]),
        gates.PauliEvolutionGate(SparsePauliOp(["XI", "ZZ", "II"]), W[0]),
        gates.StatePreparation([0.6, 0, 0, -0.8j]),
        gates.DiagonalGate(np.exp(1j * np.arange(1, 9))),
    ],
    ids=lambda gate: gate.name,
)
def test_every_gate_keeps_its_phase(gate):
    circuit = QuantumCircuit(gate.num_qubits + 1)
    circuit.u(0.4, 1.1, 2.3, circuit.qubits)
    circuit.append(gate, range(gate.num_qubits))
    check_states(layer_of(circuit), circuit)


def test_a_clifford_has_the_phase_of_its_circuit():
    circuit = random_clifford(3, seed=0).to_circuit()
    check_states(layer_of(circuit), circuit)


@pytest.mark.parametrize("encoding", ["amplitude", "angle"])
@pytest.mark.parametrize("reupload", [False, True])
def test_templates_and_their_gradients(encoding, reupload):
    layer = QuantumLayer(3, 2, 2, encoding, reupload=reupload, seed=0).double()
    check_states(layer, layer.circuit)
    x = sample(layer).requires_grad_()
    assert torch.autograd.gradcheck(lambda x, _: layer.states(x), (x, layer.weight), fast_mode=True)


def test_shapes_precisions_and_refusals():
    layer = QuantumLayer(2, 1, 3)
    assert layer.states(torch.ones(4, 5, 12)).shape == (4, 5, 3, 4)
    assert layer.states(torch.ones(0, 12)).shape == (0, 3, 4)
    assert layer.states(torch.ones(12).half()).dtype == torch.complex64
    assert layer.states(torch.ones(12).double()).dtype == torch.complex128
    for name in ("aer", "noisy_manila", "fake_manila"):
        with pytest.raises(ValueError, match="States exist only"):
            layer.with_backend(name).states(torch.ones(12))


def test_a_transpiled_circuit_has_the_state_of_the_original():
    circuit = random_circuit(np.random.default_rng(3), 4, 12, max_matrix_qubits=1)
    line, basis = CouplingMap.from_line(4), ["rz", "sx", "cx"]
    placed = transpile(circuit, coupling_map=line, basis_gates=basis, seed_transpiler=0)
    x = sample(layer_of(circuit))
    assert_close(layer_of(placed).states(x), layer_of(circuit).states(x), atol=1e-7, rtol=0)


@given(st.integers(0, 10**6), st.integers(1, 11), st.sampled_from([1, 3, 19]), st.booleans())
def test_probabilities(seed, width, batch, parity):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, width, 20, max_matrix_qubits=2)
    qubits = rng.permutation(width)[: rng.integers(1, width + 1)].tolist()
    wanted = (
        Probabilities(qubits, lambda k: k.bit_count() % 2, 3) if parity else Probabilities(qubits)
    )
    layer = layer_of(circuit, observables=wanted)
    x = sample(layer, batch).requires_grad_(layer.in_features > 0)
    expected = statevectors(layer, x[-1:], circuit)[0][0].probabilities(qubits)
    if parity:
        expected = np.bincount(np.bitwise_count(np.arange(len(expected))) % 2, expected, 3)
    assert_close(layer(x)[-1], torch.from_numpy(expected), atol=1e-10, rtol=0)
    assert (layer(x.float()) >= 0).all()
    assert torch.autograd.gradcheck(as_function(layer), (x, layer.weight), fast_mode=True)


def test_sampled_probabilities_are_frequencies():
    exact = QuantumLayer(3, 2, 2, observables="probabilities", seed=0)
    x = sample(exact, 200).float()
    found, expected = exact.with_backend("exact", shots=500)(x), exact(x)
    assert_close(found * 500, (found * 500).round(), atol=1e-3, rtol=0)
    misses = (found - expected) / (expected * (1 - expected) / 500).sqrt()
    assert 0.9 < misses.std() < 1.1
