from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import Parameter
from qiskit.quantum_info import Operator

from qphead.circuits import strongly_entangling_layers as sel
from qphead.diagnostics import device_cost, with_free_angles, without_idle_qubits
from tests.backends.impostors import impostors
from tests.diagnostics.circuits import draws, ghz


def test_freed_angles_take_their_old_values_back():
    (values,) = draws(sel(3, 2), 1)
    bound = sel(3, 2).assign_parameters(values)
    assert Operator(with_free_angles(bound).assign_parameters(values)).equiv(bound)
    assert not bound.parameters


def test_a_gate_that_a_file_defines_under_a_standard_name_is_freed():
    circuit = QuantumCircuit(2)
    circuit.rzz(0.3, 0, 1)
    freed = with_free_angles(qasm3.loads(qasm3.dumps(circuit))).assign_parameters([2.0])
    circuit.rzz(1.7, 0, 1)
    assert Operator(freed).equiv(circuit)


def test_a_users_gate_costs_what_it_does_on_a_device():
    assert device_cost(impostors(), "fake_manila").transpiled.two_qubit_gates == 2


def test_parameters_are_kept_and_their_names_avoided():
    circuit = QuantumCircuit(2)
    circuit.cu(Parameter("angle[0]"), 0.1, 0.2, 0.3, 0, 1)
    names = {parameter.name for parameter in with_free_angles(circuit).parameters}
    assert names == {"angle[0]", "angle_[0]", "angle_[1]", "angle_[2]"}


def test_a_qubit_that_is_only_measured_is_idle():
    assert without_idle_qubits(ghz(156, [3, 70, 99]).measure_all(inplace=False)) == ghz(3)
    assert without_idle_qubits(QuantumCircuit(5)).num_qubits == 1
