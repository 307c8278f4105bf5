import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers.fake_provider import GenericBackendV2

from qphead import QuantumLayer
from qphead.diagnostics import device_cost
from tests.diagnostics.circuits import ghz


def test_routing_adds_gates_only_where_a_coupler_is_missing():
    circuit = QuantumCircuit(3)
    for qubit in range(3):
        circuit.rx(Parameter(f"a{qubit}"), qubit)
        circuit.cx(qubit, (qubit + 1) % 3)
    line = GenericBackendV2(3, coupling_map=[[0, 1], [1, 0], [1, 2], [2, 1]], seed=0)
    assert device_cost(circuit, GenericBackendV2(3, seed=0)).transpiled.two_qubit_gates == 3
    assert device_cost(circuit, line).transpiled.two_qubit_gates > 3


def test_a_layer_runs_with_fewer_gates_than_its_transpiled_circuit():
    cost = device_cost(QuantumLayer(), " Fake_Manila")
    assert cost.backend == "fake_manila"
    assert 0 < cost.planned_two_qubit_gates < cost.transpiled.two_qubit_gates


@pytest.mark.parametrize(
    ("backend", "reason"),
    [("aer", "simulated device"), ("fake_fes", "closest names"), ("fake_manila", "6 qubits")],
)
def test_a_device_that_will_not_do_is_refused(backend, reason):
    with pytest.raises(ValueError, match=reason):
        device_cost(ghz(6), backend)
