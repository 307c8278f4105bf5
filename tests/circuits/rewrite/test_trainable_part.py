import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import pauli_feature_map, real_amplitudes
from qiskit.converters import circuit_to_dag

from qphead.circuits.rewrite.trainable_part import reuploads, trainable_part


@pytest.mark.parametrize("seed", range(8))
def test_the_cut_is_the_same_in_any_order_of_parallel_gates(seed):
    rng = np.random.default_rng(seed)
    paulis = [str(rng.choice(["Z", "Y"])), str(rng.choice(["ZZ", "YZ", "YY"]))]
    encoding = pauli_feature_map(4, 1 + seed % 2, "linear", paulis=paulis)
    ansatz = QuantumCircuit(4)
    ansatz.h(range(4))
    ansatz.compose(real_amplitudes(4, reps=1), inplace=True)
    dag, shuffled = circuit_to_dag(encoding.compose(ansatz)), QuantumCircuit(4)
    while nodes := dag.front_layer():
        node = nodes[rng.integers(len(nodes))]
        shuffled.append(node.op, [dag.find_bit(qubit).index for qubit in node.qargs])
        dag.remove_op_node(node)
    assert trainable_part(shuffled, encoding.parameters) == ansatz
    assert not reuploads(shuffled, encoding.parameters)


def test_later_inputs_neither_cancel_a_weight_nor_leave_their_domain():
    x, w = ParameterVector("x", 1)[0], ParameterVector("w", 1)[0]
    circuit, expected = QuantumCircuit(1), QuantumCircuit(1)
    circuit.ry(w * x, 0)
    circuit.rx(x, 0)
    circuit.rz(x + 0.5, 0)
    circuit.rx(2 / x, 0)
    expected.ry(w, 0)
    expected.rz(0.5, 0)
    expected.rx(2, 0)
    found = trainable_part(circuit, [x])
    assert found.assign_parameters([0.7]) == expected.assign_parameters([0.7])
    assert reuploads(circuit, [x])
    circuit.rx(1 / (x * x - x), 0)
    with pytest.raises(ValueError, match="held at 0 or 1"):
        trainable_part(circuit, [x])


def test_an_encoding_is_found_inside_a_composite_gate():
    encoding, ansatz, circuit = pauli_feature_map(2), real_amplitudes(2), QuantumCircuit(2)
    circuit.append(encoding.compose(ansatz).to_gate(), [0, 1])
    assert trainable_part(circuit, encoding.parameters) == ansatz
