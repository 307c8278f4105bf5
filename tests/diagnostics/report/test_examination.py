import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes
from qiskit.quantum_info import DensityMatrix, Kraus, Pauli
from qiskit.transpiler import CouplingMap

from qphead import QuantumLayer
from qphead.circuits import Probabilities
from qphead.diagnostics import diagnose, gradient_variance

DAMPING = Kraus([np.diag([1, 0.8]), np.array([[0, 0.6], [0, 0]])])


def open_ansatz(kind):
    circuit, w = QuantumCircuit(3), ParameterVector("w", 4)
    circuit.ry(w[0], 0)
    circuit.ry(w[1], 1)
    for _ in range(9 if kind == "many resets" else 1):
        circuit.cx(1, 0)
        if kind == "channel":
            circuit.append(DAMPING, [0])
        else:
            circuit.reset(1)
        circuit.rx(0.3, 1)
    circuit.ry(w[2], 0)
    circuit.rz(w[3], 2)
    return circuit


@pytest.mark.parametrize("kind", ["reset", "many resets", "channel"])
def test_a_mixed_state_has_qiskits_gradient_variance_and_no_state_figures(kind, tmp_path):
    ansatz, circuit = open_ansatz(kind), QuantumCircuit(3)
    for qubit, feature in enumerate(ParameterVector("x", 2)):
        circuit.h(qubit)
        circuit.rz(feature, qubit)
    report = diagnose(circuit.compose(ansatz), np.ones((8, 2)), num_samples=6)
    found = report.findings[0]

    def z(values):
        return DensityMatrix(ansatz.assign_parameters(values)).expectation_value(Pauli("IIZ")).real

    points, shifts = np.random.default_rng([0, 0]).uniform(0, 2 * np.pi, (6, 4)), np.eye(4) * np.pi
    slopes = [[(z(p + s / 2) - z(p - s / 2)) / 2 for s in shifts] for p in points]
    assert found.ansatz.gradient_variance.variances == pytest.approx(np.var(slopes, 0, ddof=1))
    assert (found.ansatz.num_qubits, found.ansatz.inert_parameters.names) == (3, ("w[3]",))
    assert found.ansatz.expressibility is found.trained is found.cost.ansatz is None
    report.write_html(tmp_path / "page.html")
    assert "they need a pure state" in (tmp_path / "page.html").read_text("utf-8")


def test_a_layout_does_not_change_which_qubit_is_measured():
    ansatz = open_ansatz("reset")
    routed = transpile(ansatz, coupling_map=CouplingMap.from_line(5), initial_layout=[4, 3, 1])
    plain, placed = diagnose([ansatz, routed], num_samples=6).findings
    assert placed.ansatz.summary() == plain.ansatz.summary()


def test_light_cones_give_the_gradient_variance_of_the_whole_state():
    ansatz = efficient_su2(12, reps=1, entanglement="pairwise")
    (found,) = diagnose(ansatz, num_samples=9, max_qubits=6).findings
    expected = gradient_variance(ansatz, num_samples=9)
    assert found.ansatz.gradient_variance.variances == pytest.approx(expected.variances)
    assert "12 qubits, over the limit of 6" in found.notes[0]


def test_a_wide_layer_stands_beside_a_narrow_one():
    def layer(width):
        ansatz = real_amplitudes(width, reps=1, entanglement="pairwise")
        return QuantumLayer(None, None, 1, "angle", ansatz, Probabilities(qubits=[0]))

    report = diagnose({"wide": layer(60), "narrow": layer(6)}, num_samples=9, timed=False)
    wide, narrow = (each.ansatz.inert_parameters for each in report.findings)
    assert 120 - len(wide.names) == 12 - len(narrow.names) > 0
    rows = {label: cells for label, *cells in report.tables()[0].rows}
    assert rows["KL from Haar"] == ["left out", str(report.findings[1].ansatz.expressibility)]
    assert "does not fit in memory" in report.notes()[0]
    assert "of 120 parameters reach" in report.notes()[1]


def test_a_wide_and_deep_circuit_is_only_counted():
    (found,) = diagnose(real_amplitudes(40, entanglement="circular")).findings
    assert (found.cost.ansatz.two_qubit_gates, found.ansatz.gradient_variance) == (120, None)
    assert "light cone of qubit 0 has 40 qubits" in found.notes[1]
