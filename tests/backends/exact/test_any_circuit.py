import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Gate, Parameter
from qiskit.circuit import library as gates
from qiskit.quantum_info import (
    SparsePauliOp,
    random_clifford,
    random_pauli_list,
    random_unitary,
)
from qiskit.transpiler import CouplingMap
from qiskit_machine_learning.circuit.library import raw_feature_vector
from torch.testing import assert_close

from qphead import QuantumLayer
from tests.random_circuits import STANDARD, W, X, random_circuit
from tests.references import as_function, statevector_outputs

pytestmark = pytest.mark.usefixtures("executor")


def layer_of(circuit, **options):
    inputs = [each for each in circuit.parameters if each.name.startswith("x")]
    return QuantumLayer.from_circuit(circuit, inputs, seed=0, **options).double()


def sample(layer, batch=2):
    x = torch.empty(batch, layer.in_features, dtype=torch.float64)
    return x.uniform_(0.1, 0.9, generator=torch.Generator().manual_seed(1))


def check(circuit, **options):
    """Compare with Statevector on the circuit as it was given, and with finite differences."""
    layer = layer_of(circuit, **options)
    x = sample(layer).requires_grad_()
    assert_close(layer(x), statevector_outputs(layer, x, circuit), atol=1e-10, rtol=0)
    assert torch.autograd.gradcheck(as_function(layer), (x, layer.weight), fast_mode=True)


def surrounded(gate, num_qubits=None):
    """Put a gate between generic states, on qubits that are out of order."""
    num_qubits = num_qubits or gate.num_qubits + 1
    rng = np.random.default_rng(0)
    circuit = QuantumCircuit(num_qubits)
    for turn in range(2):
        for qubit in range(num_qubits):
            circuit.u(*rng.uniform(0, 6, 3), qubit)
        if turn == 0:
            circuit.append(gate, rng.permutation(num_qubits)[: gate.num_qubits].tolist())
    return circuit


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(0, 40), st.booleans())
def test_random_circuits(seed, num_qubits, length, own_observables):
    rng = np.random.default_rng(seed)
    observables = [
        SparsePauliOp(random_pauli_list(num_qubits, 2, seed=rng, phase=False), rng.normal(size=2))
        for _ in range(2)
    ]
    circuit = random_circuit(rng, num_qubits, length)
    check(circuit, num_heads=2, observables=observables if own_observables else "z")


@pytest.mark.parametrize("name", STANDARD)
def test_every_standard_gate(name):
    gate = STANDARD[name]
    if gate.params:
        gate = gate.base_class(*[X[0], W[0], W[1], X[1]][: len(gate.params)])
    check(surrounded(gate))


def composite(name):
    circuit = QuantumCircuit(2, name=name, global_phase=W[1])
    circuit.ry(X[0], 0)
    circuit.crx(W[0], 0, 1)
    return circuit


@pytest.mark.parametrize(
    "gate",
    [
        composite("mine").to_gate(),
        composite("mine").to_instruction(),
        *(composite(name).to_gate() for name in ("rzz", "cs", "cu")),
        gates.HamiltonianGate(SparsePauliOp(["XY", "ZI"], [0.3, 1]).to_matrix(), X[0] * W[0]),
        composite("mine").to_gate().control(2, ctrl_state=1, annotated=False),
        composite("mine").to_gate().control(1, annotated=True),
        gates.CXGate(ctrl_state=0),
        gates.MCXGate(4),
        gates.MCPhaseGate(W[0], 3),
        gates.QFTGate(3),
        gates.PermutationGate([2, 0, 1]),
        gates.DiagonalGate(np.exp(1j * np.arange(16))),
        gates.StatePreparation([0.6, 0, 0, -0.8j]),
        gates.PauliEvolutionGate(SparsePauliOp(["XYZ", "IYI"], [0.3, 1]), W[0]),
        gates.UnitaryGate(random_unitary(64, seed=0)),
        random_clifford(3, seed=0),
    ],
    ids=lambda gate: gate.name,
)
def test_composite_gates(gate):
    check(surrounded(gate, 6))


@pytest.mark.parametrize(
    "angle",
    [
        X[0] * W[0] + W[1],
        X[0] / (W[0] + 1) - 1 / X[1],
        (X[0] - 2) ** 2 + X[1] ** W[0] + 2 ** X[0],
        X[0].arccos() * X[1].arcsin() + W[0].arctan(),
        X[0].exp().log() + X[1].tan() * W[0].cos(),
        abs(X[0] - 2) * (X[1] - 2).sign() + W[0].conjugate(),
        abs(W[0].exp()),
        0 * W[0] + 0 * W[1] + 0 * W[2] + X[0],
        Parameter("x with spaces, and a comma") * Parameter("pi"),
    ],
    ids=str,
)
def test_parameter_expressions(angle):
    check(surrounded(gates.RYGate(angle)))


@pytest.mark.parametrize("num_qubits", [2, 6])
def test_library_circuits(num_qubits):
    check(gates.zz_feature_map(num_qubits).compose(gates.efficient_su2(num_qubits)))


def test_the_order_of_the_lists_is_the_order_of_the_values():
    circuit = QuantumCircuit(2)
    circuit.ry(X[0] + W[0], 0)
    circuit.ry(X[1] + W[1], 1)
    layer = QuantumLayer.from_circuit(circuit, [X[1], X[0]], [W[1], W[0]])
    layer.load_state_dict({"weight": torch.tensor([0.1, 0.2])})
    assert_close(layer(torch.tensor([1.0, 2.0])), torch.tensor([2.2, 1.1]).cos())


def test_final_measurements_and_barriers_are_ignored():
    circuit = gates.zz_feature_map(3, insert_barriers=True)
    plain = layer_of(circuit)
    circuit.measure_all()
    assert_close(layer_of(circuit)(sample(plain)), plain(sample(plain)))


def test_a_transpiled_circuit_keeps_its_meaning_on_a_wide_device():
    circuit = gates.zz_feature_map(3).compose(gates.real_amplitudes(3))
    line = CouplingMap.from_line(100)
    placed = transpile(circuit, coupling_map=line, initial_layout=[52, 50, 49], seed_transpiler=0)
    x, operator = sample(layer_of(circuit)), SparsePauliOp("XYZ")
    assert_close(layer_of(placed)(x), layer_of(circuit)(x))
    assert_close(
        layer_of(placed, observables=operator.apply_layout(placed.layout))(x),
        layer_of(circuit, observables=operator)(x),
    )


def test_later_changes_to_the_circuit_do_not_reach_the_layer():
    circuit = gates.z_feature_map(2)
    layer = layer_of(circuit)
    circuit.x(0)
    assert len(layer.circuit) == len(circuit) - 1


def test_a_layer_without_inputs_takes_none():
    layer = layer_of(gates.real_amplitudes(2))
    assert_close(layer(), statevector_outputs(layer, torch.zeros(1, 0))[0])


def test_the_ansatz_is_what_follows_the_encoding():
    ansatz = gates.real_amplitudes(3)
    assert layer_of(gates.z_feature_map(3).compose(ansatz)).ansatz == ansatz


def defined_as(gate):
    outer = Gate("outer", 1, [])
    outer.definition = QuantumCircuit(gate.num_qubits)
    outer.definition.append(gate, outer.definition.qubits, copy=False)
    return outer


def endless():
    gate = defined_as(gates.XGate())
    gate.definition.append(gate, [0], copy=False)
    return gate


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda circuit: circuit.for_loop([1], None, QuantumCircuit(1), [0], []), "for_loop"),
        (lambda circuit: circuit.append(Gate("mystery", 1, []), [0]), "mystery"),
        (lambda circuit: circuit.compose(raw_feature_vector(2), inplace=True), "amplitude"),
        (lambda circuit: circuit.append(Gate("x", 1, []), [0]), "no definition"),
        (lambda circuit: circuit.append(endless(), [0]), "nested 50 deep"),
        (lambda circuit: circuit.append(defined_as(gates.CXGate()), [0]), "takes 2 qubits"),
        (lambda circuit: circuit.append(defined_as(gates.RXGate(W[0])), [0]), "not among its"),
        (
            lambda circuit: circuit.append(gates.UnitaryGate([[1, 1], [0, 1]], None, False), [0]),
            "not unitary",
        ),
        (lambda circuit: circuit.rx(np.nan, 0), "finite"),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(add, message):
    circuit = QuantumCircuit(1, 1)
    circuit.h(0)
    add(circuit)
    circuit.h(0)
    with pytest.raises(ValueError, match=message):
        QuantumLayer.from_circuit(circuit)


@pytest.mark.parametrize(
    ("inputs", "weights", "message"),
    [([X[0]], [], "neither"), ([X[0]], [X[0], W[0]], "twice"), ([X[1]], None, "not in")],
)
def test_parameter_lists_must_cover_the_circuit(inputs, weights, message):
    with pytest.raises(ValueError, match=message):
        QuantumLayer.from_circuit(composite("mine"), inputs, weights)


@pytest.mark.parametrize("digits", [7, 10, 13, 15])
def test_gates_that_nearly_cancel(digits):
    matrix, circuit = random_unitary(2, seed=1).data, QuantumCircuit(2)
    circuit.h(0)
    circuit.cx(0, 1)
    circuit.append(gates.UnitaryGate(matrix.round(digits), check_input=False), [0])
    circuit.unitary(matrix.conj().T, 0)
    circuit.t(0)
    layer = layer_of(circuit, observables=["XX", "XY"])
    assert_close(
        layer(), torch.full((2,), 0.5**0.5).double(), atol=10.0 ** (2 - digits) + 1e-7, rtol=0
    )
