import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import QFTGate
from qiskit.quantum_info import Statevector

from qphead import QuantumLayer
from qphead.backends.gate_level import GateLevelHead, gate_level_head, head
from qphead.backends.gate_level.preparation import preparation_angles, preparation_circuit
from qphead.circuits.rewrite.translation import in_basis
from tests.references import statevector_outputs


def hard_states(size):
    rng = np.random.default_rng(size)
    sparse = rng.integers(-1, 2, (30, size)) * (rng.random((30, size)) < 0.5)
    graded = rng.normal(size=(5, size)) * 10.0 ** rng.integers(-12, 1, (5, size))
    states = np.vstack(
        [np.eye(size), -np.eye(size)[:2], np.ones(size), sparse, graded, rng.normal(size=(9, size))]
    )
    states = states[states.any(axis=1)]
    return states / np.linalg.norm(states, axis=1, keepdims=True)


@pytest.mark.parametrize(("num_qubits", "gates"), [(1, 0), (2, 1), (3, 4), (4, 9), (5, 26)])
def test_preparation_reaches_every_real_state(num_qubits, gates):
    circuit = preparation_circuit(num_qubits, ParameterVector("a", 2**num_qubits - 1))
    assert circuit.num_nonlocal_gates() == gates
    states = hard_states(2**num_qubits)
    for state, angles in zip(states, preparation_angles(states), strict=True):
        prepared = Statevector(circuit.assign_parameters(angles)).reverse_qargs().data
        np.testing.assert_allclose(prepared * np.vdot(prepared, state), state, atol=1e-12)


def test_the_last_ring_and_the_last_rotations_are_gone():
    gate_head = gate_level_head(QuantumLayer().definition)
    assert gate_head.settings[0].circuit.num_nonlocal_gates() == 9 + 4
    assert sum(map(bool, gate_head.body_kinds)) == 24 - 4


@given(st.integers(0, 2**32))
def test_shortening_changes_no_output(seed):
    rng, circuit, weights = np.random.default_rng(seed), QuantumCircuit(3), ParameterVector("w", 14)
    for weight in weights:
        gate = rng.choice(["ry", "ry", "rz", "x", "h", "cx", "cx", "cz", "swap", "crz"])
        qubits = rng.permutation(3)[: 2 if gate[0] in "cs" else 1].tolist()
        getattr(circuit, gate)(*[weight] * ("r" in gate), *qubits)
    paulis = ["".join(rng.choice(list("IIIZZZXY"), 3)) for _ in range(2)]
    layer = QuantumLayer.from_circuit(circuit, observables=paulis, backend="aer", seed=0).double()
    x = torch.zeros(1, 0, dtype=torch.float64)
    torch.testing.assert_close(layer(x), statevector_outputs(layer, x))


def test_abstract_gates_do_not_change_what_identifies_a_job(monkeypatch):
    """Version 0.1.0 lowered every gate at once, and its unfinished jobs must be recognised."""
    circuit, x = QuantumCircuit(4), ParameterVector("x", 4)
    for qubit in (3, 1, 0, 2):
        circuit.ry(x[qubit], qubit)
    circuit.append(QFTGate(3), [2, 0, 1])
    circuit.mcx([0, 1, 2], 3)
    circuit.swap(0, 2)
    for qubit in range(4):
        circuit.ry(11 * x[qubit], qubit)
    definition = QuantumLayer.from_circuit(circuit, x).definition
    found = GateLevelHead(definition)
    monkeypatch.setattr(head, "around_abstract_gates", in_basis)
    plain, row = GateLevelHead(definition), (torch.tensor([[2.0, 3, 5, 7]]), torch.zeros(1, 0))
    np.testing.assert_array_equal(found.angles(*row), plain.angles(*row))
    found_gates, plain_gates = (
        [(gate.name, gate.qubits, str(gate.params)) for gate in each.settings[0].circuit]
        for each in (found, plain)
    )
    assert found_gates == plain_gates
