import time

import numpy as np
import pytest
import torch
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import Operator, Pauli, PauliList, Statevector, random_hermitian
from scipy.sparse import csr_array

from qphead import QuantumLayer
from qphead.circuits import Observables, Probabilities


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("backend", ["exact", "aer"])
def test_labels_and_matrices_are_observables(width, backend):
    circuit, label = efficient_su2(width, reps=1), "-YXZ"[: width + 1]
    matrix = random_hermitian(2**width, seed=width).data
    tiny, counting = 1e-20 * matrix, np.diag(np.arange(2**width))
    for given, operators in [
        (label, [Pauli(label)]),
        (matrix, [matrix]),
        (tiny, [tiny]),
        (Operator(matrix), [matrix]),
        (np.stack([matrix, counting]), [matrix, counting]),
        ([Operator(counting), label, 0 * matrix], [counting, Pauli(label), 0 * matrix]),
    ]:
        layer = QuantumLayer.from_circuit(circuit, observables=given, backend=backend, seed=0)
        state = Statevector(circuit.assign_parameters(layer.weight.tolist()))
        expected = [state.expectation_value(Operator(each)).real for each in operators]
        np.testing.assert_allclose(layer.double()().detach(), expected, rtol=1e-9)


def test_z_is_a_name_in_either_case_and_zz_is_a_label():
    assert [len(Observables(each, 2)) for each in ("z", "Z", " Z ", "ZZ")] == [2, 2, 2, 1]


def test_a_pauli_list_gives_an_output_for_each_pauli():
    labels = ["ZI", "XX", "-IY"]
    assert Observables(PauliList(labels), 2).operators == Observables(labels, 2).operators


def test_a_sparse_matrix_equals_the_dense_one():
    matrix = random_hermitian(4, seed=0).data
    assert Observables(csr_array(matrix), 2).operators == Observables(matrix, 2).operators


def test_a_matrix_gets_no_terms_from_rounding():
    turn = Operator(efficient_su2(2, reps=1).assign_parameters(np.arange(8))).data
    matrix = turn.conj().T @ (turn @ Pauli("ZX").to_matrix())
    assert Observables(matrix, 2).operators[0].paulis.to_labels() == ["ZX"]


@pytest.mark.parametrize(
    ("given", "width", "message"),
    [
        (np.array([[0, 1], [0, 0]]), 1, "Hermitian"),
        (np.full((2, 2), np.nan), 1, "finite"),
        (np.eye(3), 2, r"shape \(4, 4\)"),
        (np.eye(2), 11, "from 1 to 10"),
        (random_hermitian(2**7, seed=0), 7, "at most 4,096 Pauli terms"),
        (torch.eye(2), 1, "NumPy array"),
        ([[1, 0], [0, -1]], 1, "NumPy array"),
        ("ZZ", 3, "ZZ has 2"),
        ("zz", 2, "'probabilities'"),
        ([Probabilities()], 2, "alone"),
        ("probabilities", 100, "at most 24 qubits"),
        (Probabilities([2]), 2, "from 0 to 1"),
        (Probabilities(size=3), 2, "4 outcomes"),
        (Probabilities(interpret=lambda k: k, size=2), 2, r"interpret\(2\)"),
        (Probabilities(interpret=lambda k: k - 1), 2, r"interpret\(0\)"),
        (Probabilities(interpret=lambda k: k / 2), 2, "whole number"),
    ],
)
def test_refusals(given, width, message):
    with pytest.raises(ValueError, match=message):
        Observables(given, width)


@pytest.mark.parametrize("qubits", [[], [0, 0], {0, 1}, 2, [-1], [0.5]])
def test_measured_qubits_are_distinct_and_ordered(qubits):
    with pytest.raises(ValueError, match="qubit"):
        Probabilities(qubits)


def test_probabilities_are_built_without_their_operators():
    began = time.process_time()
    observables = Observables("probabilities", 20)
    assert len(observables) == 2**20
    with pytest.raises(ValueError, match="Pauli operators"):
        _ = observables.operators
    assert time.process_time() - began < 1


def test_the_operators_of_probabilities_are_projectors():
    operators = Observables(Probabilities([2, 0], lambda k: k > 1, 3), 3).operators
    found = [each.to_matrix() for each in operators]
    np.testing.assert_allclose(found, [np.diag(4 * on) for on in ([1, 0], [0, 1], [0, 0])])
