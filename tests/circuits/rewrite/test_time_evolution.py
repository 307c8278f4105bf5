import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, ControlModifier, InverseModifier, Parameter
from qiskit.circuit.library import HamiltonianGate, PauliEvolutionGate
from qiskit.quantum_info import (
    Operator,
    SparseObservable,
    SparsePauliOp,
    random_hermitian,
    random_pauli_list,
)
from qiskit.synthesis import SuzukiTrotter

from qphead import QuantumLayer, backends, diagnostics
from qphead.circuits.rewrite.definitions import expanded
from tests.references import statevector_outputs

T = Parameter("t")
MIXED = SparsePauliOp(["XI", "ZZ", "IY"])
BACKENDS = [("exact", 1e-4), ("aer", 1e-4), ("fake_manila", 0.12), ("noisy_manila", 0.2)]


def circuit_of(gate):
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate, circuit.qubits)
    return circuit


def layer_of(circuit):
    return QuantumLayer.from_circuit(circuit, [T], seed=0).double()


def ising(width):
    fields = [("X", [qubit], 0.7) for qubit in range(width)]
    bonds = [("ZZ", [qubit, qubit + 1], 1) for qubit in range(width - 1)]
    return circuit_of(PauliEvolutionGate(SparsePauliOp.from_sparse_list(fields + bonds, width), T))


@pytest.mark.parametrize(("backend", "tolerance"), BACKENDS)
def test_the_right_values_on_every_backend(backend, tolerance):
    pauli = layer_of(circuit_of(PauliEvolutionGate(MIXED, T))).with_backend(backend)
    assert pauli(torch.tensor([1.0]))[0].item() == pytest.approx(-0.037, abs=tolerance + 5e-4)
    matrix = layer_of(circuit_of(HamiltonianGate([[0, 1], [1, 0]], T))).with_backend(backend)
    assert matrix(torch.tensor([0.3])).item() == pytest.approx(0.8253, abs=tolerance)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 6))
def test_the_gates_have_the_exact_matrix_with_its_phase(seed, width, terms):
    rng = np.random.default_rng(seed)
    paulis = random_pauli_list(width, terms, seed=rng, phase=False)
    for gate in (
        PauliEvolutionGate(SparsePauliOp(paulis, rng.normal(size=terms)), T),
        HamiltonianGate(random_hermitian(2**width, seed=rng), T),
    ):
        found, expected = (
            Operator(each.assign_parameters([0.8])).data
            for each in (expanded(circuit_of(gate)), circuit_of(gate))
        )
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    "gate",
    [
        PauliEvolutionGate(MIXED, T, synthesis=SuzukiTrotter(2)),
        PauliEvolutionGate([SparsePauliOp("XI"), SparsePauliOp(["ZZ", "IY"])], 2 * T),
        PauliEvolutionGate(SparseObservable.from_list([("+1", 1), ("Z0", 0.5)]), T),
        PauliEvolutionGate(MIXED, T).control(1),
        circuit_of(PauliEvolutionGate(MIXED, T)).to_gate(),
        AnnotatedOperation(PauliEvolutionGate(MIXED, T), [InverseModifier(), ControlModifier(1)]),
    ],
    ids=["own synthesis", "list", "projectors", "controlled", "nested", "annotated"],
)
@pytest.mark.parametrize("backend", ["exact", "aer"])
def test_every_form_matches_statevector_with_its_gradient(gate, backend):
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.ry(0.9, circuit.qubits)
    circuit.append(gate, circuit.qubits)
    layer = layer_of(circuit).with_backend(backend)
    x = torch.tensor([[1.0]], dtype=torch.float64, requires_grad=True)
    found = layer(x)
    torch.testing.assert_close(found, statevector_outputs(layer, x, circuit), atol=1e-6, rtol=0)
    above, below = (statevector_outputs(layer, x + step, circuit).sum() for step in (1e-4, -1e-4))
    (slope,) = torch.autograd.grad(found.sum(), x)
    assert slope.item() == pytest.approx((above - below).item() / 2e-4, abs=1e-5)


def test_a_wide_evolution_is_exact_or_refused_with_the_way_to_the_product_formula():
    x, layer = torch.tensor([[0.6]], dtype=torch.float64), layer_of(ising(7))
    torch.testing.assert_close(layer(x), statevector_outputs(layer, x, ising(7)))
    advice = r'product formula.*decompose\("PauliEvolution"\)'
    with pytest.raises(ValueError, match=advice):
        layer.with_backend("aer")(x)
    with pytest.raises(ValueError, match=advice):
        layer_of(ising(11))
    trotterised = ising(11).decompose("PauliEvolution")
    layer = layer_of(trotterised).with_backend("aer")
    torch.testing.assert_close(layer(x), statevector_outputs(layer, x, trotterised))


def test_commuting_terms_stay_rotations_at_any_width():
    bonds = SparsePauliOp.from_sparse_list([("ZZ", [q, q + 1], 1) for q in range(39)], 40)
    assert expanded(circuit_of(PauliEvolutionGate(bonds, T))).count_ops() == {"rzz": 39}


def test_a_hamiltonian_gate_is_counted_and_exported(tmp_path):
    layer = layer_of(circuit_of(HamiltonianGate(MIXED.to_matrix(), T)))
    assert diagnostics.device_cost(layer, "fake_manila").transpiled.two_qubit_gates > 0
    assert "rz(" in backends.export(layer, tmp_path)[0].read_text()
