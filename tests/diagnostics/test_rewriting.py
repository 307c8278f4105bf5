from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Operator

from qphead.circuits import strongly_entangling_layers as sel
from qphead.diagnostics import with_free_angles, without_idle_qubits
from tests.diagnostics.circuits import draws, ghz


def test_freed_angles_take_their_old_values_back():
    (values,) = draws(sel(3, 2), 1)
    bound = sel(3, 2).assign_parameters(values)
    assert Operator(with_free_angles(bound).assign_parameters(values)).equiv(bound)
    assert not bound.parameters


def test_parameters_are_kept_and_their_names_avoided():
    circuit = QuantumCircuit(2)
    circuit.cu(Parameter("angle[0]"), 0.1, 0.2, 0.3, 0, 1)
    names = {parameter.name for parameter in with_free_angles(circuit).parameters}
    assert names == {"angle[0]", "angle_[0]", "angle_[1]", "angle_[2]"}


def test_a_qubit_that_is_only_measured_is_idle():
    assert without_idle_qubits(ghz(156, [3, 70, 99]).measure_all(inplace=False)) == ghz(3)
    assert without_idle_qubits(QuantumCircuit(5)).num_qubits == 1
