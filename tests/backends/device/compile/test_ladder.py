"""The fitted ladder, alone and on a device."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import n_local, real_amplitudes
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_machine_learning.circuit.library import raw_feature_vector

from qphead import QuantumLayer
from qphead.backends import BudgetError, collect, plan, submit
from qphead.backends.device.compile.verification import check_compiled
from qphead.backends.device.submission import dispatcher_of
from qphead.backends.gate_level import gate_level_head, head, ladder, ladder_kernels
from qphead.backends.gate_level.ladder import fit_ladder, ladder_circuit
from qphead.backends.protocols import layer_rows
from tests.backends.gate_level.test_head import hard_states

FIVE = QuantumLayer(5, num_heads=1, seed=0)


def features(rows, layer):
    return torch.randn(rows, layer.in_features, generator=torch.Generator().manual_seed(0))


def noiseless(layer, **options):
    plain = {"readout_correction": False, "rescaling": False}
    return layer.with_backend(AerSimulator(), **plain, **options)


@pytest.mark.parametrize(("num_qubits", "step"), [(5, 1), (6, 5), (7, 32), (8, 128)])
def test_every_state_has_the_fidelity_that_is_stated(num_qubits, step):
    size = 2**num_qubits
    states = hard_states(size)
    states = np.vstack([states[::step], states[size + 2 : size + 4], states[-1]])
    angles, fidelities = fit_ladder(states)
    circuit = ladder_circuit(num_qubits, ParameterVector("a", angles.shape[1])).reverse_bits()
    for state, own, stated in list(zip(states, angles, fidelities, strict=True))[-12:]:
        prepared = Statevector(circuit.assign_parameters(own)).data
        assert abs(np.vdot(prepared, state)) ** 2 == pytest.approx(stated, abs=1e-10)
    assert fidelities.min() >= 0.9999


def test_a_state_gets_the_same_angles_in_any_batch_and_with_any_threads(monkeypatch):
    states = hard_states(32)[::-1]
    together, _ = fit_ladder(states)
    np.testing.assert_array_equal(fit_ladder(states[5:6])[0], together[5:6])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(ladder, "_BATCH_WORK", 4 * 8**5)
    np.testing.assert_array_equal(fit_ladder(states)[0], together)


def test_a_terminal_shows_the_progress_of_several_batches(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    fit_ladder(hard_states(32))
    assert "Fitting" not in capsys.readouterr().err
    monkeypatch.setattr(ladder, "_BATCH_WORK", 4 * 8**5)
    fit_ladder(hard_states(32))
    shown = capsys.readouterr()
    assert "Fitting states" in shown.err
    assert not shown.out


def test_a_fit_that_falls_short_sends_nothing(service, monkeypatch, tmp_path):
    monkeypatch.setattr(ladder, "_STEPS", 1)
    device = FIVE.with_backend("ibm_stand_in", max_qpu_seconds=100)
    with pytest.raises(ValueError, match=r"fidelity of 0\.999, but one reached 0\.\d+ in 30 fits"):
        submit(device, features(1, FIVE), out=tmp_path / "job")
    assert not service.jobs
    assert not (tmp_path / "job").exists()
    assert device.backend.spent_qpu_seconds == 0


def test_spending_is_settled_once_and_before_the_fits(service, monkeypatch, tmp_path):
    events, x = [], features(1, FIVE)
    monkeypatch.setattr(head, "fit_ladder", lambda s: events.append(len(s)) or fit_ladder(s))
    with pytest.raises(BudgetError):
        submit(FIVE.with_backend("ibm_stand_in", max_qpu_seconds=1), x, out=tmp_path)
    # The check of the compiled circuit fits four probes.
    assert events == [4]
    device = FIVE.with_backend("ibm_stand_in")
    submit(device, x, out=tmp_path, confirm=lambda _: events.append("asked") or True)
    assert events == [4, 4, "asked", 1]
    assert device.backend.spent_qpu_seconds == plan(device, x).qpu_seconds
    torch.testing.assert_close(collect(tmp_path).values, FIVE(x), atol=0.3, rtol=0)


def test_only_a_new_submission_fits(monkeypatch, tmp_path):
    device, x = FIVE.with_backend("fake_manila", shots=50_000), features(3, FIVE)
    submit(device, x, out=tmp_path)
    monkeypatch.delattr(ladder_kernels, "descend")
    assert plan(device, x).preparation_fidelity == 0.999
    result = collect(submit(device, x, out=tmp_path))
    assert 0.9999 <= result.preparation_fidelity < 1
    assert ((result.values - FIVE(x)).abs() < 4 * result.errors).all()
    torch.testing.assert_close(FIVE.with_backend("aer")(x), FIVE(x), atol=1e-6, rtol=0)
    assert not torch.equal(FIVE.with_backend("noisy_manila", shots=None)(x), FIVE(x))


def some_qubits():
    circuit, vector = QuantumCircuit(6), raw_feature_vector(32)
    circuit.compose(vector, [4, 0, 5, 2, 1], inplace=True)
    circuit.compose(real_amplitudes(6, reps=1), inplace=True)
    return QuantumLayer.from_circuit(circuit, list(vector.parameters)[::-1], seed=0)


@pytest.mark.parametrize(
    "make",
    [
        some_qubits,
        lambda: QuantumLayer(6, 1, 1, num_features=19, observables=["XIIIIZ", "IZIYII"], seed=0),
        lambda: QuantumLayer(5, 1, 1, observables="probabilities", seed=0),
    ],
)
def test_values_and_gradients_of_other_heads(make):
    def results(layer):
        x = features(1, layer).requires_grad_()
        outputs = layer(x)
        loss = (outputs * torch.arange(layer.out_features).cos()).sum()
        of_x, of_weights = torch.autograd.grad(loss, (x, layer.weight))
        return torch.cat([outputs[0], of_x[0] * x.norm() / 2, of_weights])

    layer = make()
    device = noiseless(layer, shots=10_000)
    assert dispatcher_of(device).fits_states
    torch.testing.assert_close(results(device), results(layer), atol=0.04, rtol=0)


def test_the_check_before_spending_sees_a_ladder_for_the_wrong_state(monkeypatch):
    definition = FIVE.definition
    angles = gate_level_head(definition).angles(*layer_rows(FIVE, features(1, FIVE))[:2])
    experiments, _ = dispatcher_of(FIVE.with_backend("fake_manila")).workload(angles)
    check_compiled(definition, experiments)
    monkeypatch.setattr(head, "fit_ladder", lambda states: fit_ladder(states[:, ::-1]))
    with pytest.raises(ValueError, match="does not give the layer's values"):
        check_compiled(definition, experiments)


def test_an_exact_circuit_is_kept_where_it_is_shorter():
    # The tree's later levels do not change ⟨Z⟩ of its first qubit.
    one_qubit = QuantumLayer(
        6, None, 1, ansatz=n_local(6, "rz", [], reps=0), observables=["IIIIIZ"]
    )
    for layer, most in ((one_qubit, 0), (QuantumLayer(8, 1, 1, num_features=4), 1)):
        found = plan(layer.with_backend("fake_guadalupe"), features(1, layer))
        assert found.preparation_fidelity == 1
        assert found.two_qubit_gates_per_head <= most
