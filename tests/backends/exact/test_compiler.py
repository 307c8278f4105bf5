from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2

from qphead import QuantumLayer
from qphead.backends.exact import Simulator
from qphead.backends.exact.compile.plan import Diagonal, Rotations
from qphead.circuits import Observables


def count(plan, kind):
    return [len(step.angles) for step in plan.steps if isinstance(step, kind)]


def test_a_plan_can_be_printed():
    x, w, circuit = ParameterVector("x", 2), ParameterVector("w", 1), QuantumCircuit(2)
    circuit.h(0)
    circuit.rz(x[0] * x[1], 0)
    circuit.cx(0, 1)
    circuit.ry(w[0], 1)
    plan = Simulator(circuit, x, w, Observables(["ZZ", "XY"], 2)).plan
    assert str(plan).splitlines() == [
        "start       |0…0⟩ on 2 qubits",
        "formula     f2[0] = Mul(x[0], x[1])",
        "diagonal    Z0 by 3.142",
        "rotations   RY(1.571) on 0",
        "diagonal    Z0 by f2[0]",
        "permutation CX[0, 1]",
        "rotations   RY(w[0]) on 1",
        "output 0    += 1 · ⟨Z0 Z1⟩",
        "output 1    += 1 · ⟨Y0 X1⟩",
    ]


def test_a_layer_of_general_rotations_is_one_diagonal_and_one_rotation_for_each_qubit():
    plan = QuantumLayer(8, 4, 1)._runner._simulator.plan
    assert count(plan, Rotations) == [8] * 4
    assert len(count(plan, Diagonal)) == 4


def test_a_devices_gates_become_single_rotations_again():
    circuit = efficient_su2(4, reps=2)
    native = transpile(circuit, basis_gates=["rz", "sx", "cx"], optimization_level=0)
    for each in (circuit, native):
        assert count(Simulator(each, (), each.parameters).plan, Rotations) == [4] * 3


def test_a_reuploaded_amplitude_encoding_takes_two_rotations_for_each_qubit():
    plan = QuantumLayer(6, 2, 1, ansatz="bel", reupload=True)._runner._simulator.plan
    assert sum(count(plan, Rotations)) <= 2 * 6 * (2 + 1)
