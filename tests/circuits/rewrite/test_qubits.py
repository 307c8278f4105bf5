import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit.library import n_local
from qiskit.quantum_info import Pauli, Statevector

from qphead.circuits.rewrite.qubits import drop_idle_qubits, light_cones
from tests.random_circuits import random_circuit


def parity(circuit, qubits):
    return Statevector(circuit).expectation_value(Pauli("Z" * len(qubits)), qubits).real


@given(st.integers(0, 10**6), st.integers(2, 7), st.sampled_from([0, 7]))
def test_light_cones_keep_the_values(seed, width, max_qubits):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, width, 12)
    circuit.assign_parameters(rng.normal(size=circuit.num_parameters), inplace=True)
    supports = [rng.permutation(width)[: rng.integers(1, 3)].tolist() for _ in range(3)]
    found = [
        parity(cone.circuit, qubits)
        for cone in light_cones(circuit, supports, max_qubits)
        for qubits in cone.supports
    ]
    assert found == pytest.approx([parity(circuit, qubits) for qubits in supports])


def test_a_chain_of_commuting_gates_reaches_only_the_neighbours():
    (cone,) = light_cones(n_local(50, "ry", "cz", "linear", reps=1), [[20]], 10)
    assert (cone.circuit.num_qubits, cone.supports) == (3, [[1]])


@pytest.mark.parametrize(
    ("options", "left"),
    [({}, [1, 3]), ({"keep": [2]}, [1, 2, 3]), ({"first": [4, 3]}, [4, 3, 1])],
)
def test_idle_qubits_are_dropped_and_the_others_renumbered(options, left):
    circuit, expected = QuantumCircuit(5), QuantumCircuit(len(left))
    circuit.cx(3, 1)
    expected.cx(left.index(3), left.index(1))
    assert drop_idle_qubits(circuit, **options) == (expected, left)
