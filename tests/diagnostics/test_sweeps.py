import pytest
from matplotlib.figure import Figure
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qphead.circuits import strongly_entangling_layers as sel
from qphead.diagnostics import plot_sweep, sweep


def parity(num_qubits, num_layers):
    """Z on qubit 0 ends as the parity of all qubits, so each gradient has variance 2⁻ⁿ."""
    circuit = QuantumCircuit(num_qubits)
    for index, angle in enumerate(ParameterVector("a", num_qubits * num_layers)):
        circuit.ry(angle, index % num_qubits)
    for qubit in range(1, num_qubits):
        circuit.cx(qubit, 0)
    return circuit


def test_a_barren_plateau_halves_the_variance_with_each_qubit():
    result = sweep(parity, [1, 2, 5], [1, 2], num_samples=1000)
    assert [decay.num_layers for decay in result.decays] == [1, 2]
    for decay in result.decays:
        assert abs(decay.value - 0.5) < 3 * decay.stderr < 0.05
    ax = plot_sweep(result, Figure().subplots())
    assert ax.lines[0].get_xdata().tolist() == [1, 2, 5]
    assert list(ax.lines[0].get_ydata()) == pytest.approx([1 / 2, 1 / 4, 1 / 32], rel=0.25)
    assert str(result.decays[0]) in result._repr_html_()


def test_no_decay_is_fitted_to_one_width_or_to_no_gradients():
    assert not sweep(sel, [2], [1, 2], num_samples=9).decays
    assert not sweep(lambda width, _: QuantumCircuit(width), [1, 2], [1]).decays


def test_a_size_that_cannot_fit_is_refused_before_any_work():
    with pytest.raises(MemoryError, match="60 qubits"):
        sweep(sel, [16, 60], [9], num_samples=10**7)
