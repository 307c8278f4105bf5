"""Forecasts against what a simulated device then gives, and against closed forms."""

import json
import pickle

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from scipy.stats import norm

from qphead import QPHead, QuantumLayer
from qphead.backends import BudgetError, plan
from qphead.backends.gate_level import GateLevelHead
from tests.backends.device.stand_in import NAME, TOKEN

QUIET = GenericBackendV2(3, ["rz", "sx", "x", "cz"], noise_info=False, seed=0)
UNMITIGATED = {"readout_correction": False, "rescaling": False}
HEAD = QPHead(6, 5, num_qubits=2, num_heads=2, seed=0).requires_grad_(False)


def features(rows, width):
    return torch.randn(rows, width, generator=torch.Generator().manual_seed(0))


def cat_state(observables):
    """Return cos(x/2)|00⟩ + sin(x/2)|11⟩, whose two bits are always equal."""
    circuit, x = QuantumCircuit(2), Parameter("x")
    circuit.ry(x, 0)
    circuit.cx(0, 1)
    return QuantumLayer.from_circuit(circuit, [x], observables=observables)


def test_terms_that_share_their_shots_err_together():
    layer = cat_state([SparsePauliOp(["ZI", "IZ"])]).with_backend(QUIET, 100, **UNMITIGATED)
    found = plan(layer, torch.full((50, 1), 1.0)).forecast
    assert found.error == pytest.approx(2 * np.sin(1) / 10, rel=0.03)
    assert found.agreement is None


def test_the_fewest_shots_are_those_of_the_closed_form():
    layer = cat_state(["IZ"]).with_backend(QUIET, **UNMITIGATED)
    x = torch.full((200, 1), 1.5)
    found = plan(layer, x, agreement=0.9, predict=lambda outputs: outputs > 0)
    assert found.shots == pytest.approx((norm.ppf(0.9) * np.tan(1.5)) ** 2, rel=0.06)
    assert found.forecast.agreement == pytest.approx(0.9, abs=0.002)
    assert plan(layer, x, error=0.01).shots == pytest.approx((np.sin(1.5) / 0.01) ** 2, rel=0.03)


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ({"observables": "parities"}, {"shots": 64}),
        ({"observables": "probabilities"}, {"shots": 500}),
        ({"observables": [SparsePauliOp(["XY", "ZZ", "II"], [0.5, -1, 2]), "IY"]}, {}),
        ({}, {"shots": 10**5, "rescaling": False}),
        ({}, {"shots": 10**5} | UNMITIGATED),
    ],
)
def test_the_forecast_error_is_the_one_that_comes(design, options):
    exact = QuantumLayer(2, 2, 3, seed=0, **design).requires_grad_(False)
    layer, x = exact.with_backend("fake_manila", **options), features(40, exact.in_features)
    error = (layer(x) - exact(x)).square().mean().sqrt().item()
    assert plan(layer, x).forecast.error == pytest.approx(error, rel=0.2)


def test_a_head_reaches_the_agreement_that_it_asks_for():
    head, x = HEAD.with_backend("fake_manila"), features(400, 6)
    found = plan(head, x, agreement=0.85)
    chosen = head.with_backend(head.layer.backend, shots=found.shots)
    agreement = (chosen(x).argmax(1) == HEAD(x).argmax(1)).float().mean().item()
    assert agreement == pytest.approx(0.85, abs=0.05)
    assert plan(chosen, x).executions == found.executions == found.forecast.executions
    table = json.loads(json.dumps(found.as_dict()))["forecasts"]
    assert [row["agreement"] for row in table] == sorted(row["agreement"] for row in table)
    assert found.open_plan_share == found.qpu_seconds / 600


def test_a_forecast_fits_no_states(monkeypatch):
    monkeypatch.delattr(GateLevelHead, "with_ladder")
    found = plan(QuantumLayer(5, 2, 1, backend="fake_guadalupe"), features(2, 32))
    assert found.preparation_fidelity < 1
    assert 1 / 32 < found.forecast.error < 1 / 32 / found.least_signal * 1.3


def test_the_misfit_of_ladders_for_basis_states_is_forecast():
    exact, x = QuantumLayer(5, None, 1, ansatz=real_amplitudes(5, reps=1)), torch.eye(32)
    exact.requires_grad_(False).weight.fill_(0.05)
    layer = exact.with_backend("fake_manila", shots=10**5, seed=0)
    error = (layer(x) - exact(x)).square().mean().sqrt().item()
    assert plan(layer, x).forecast.error == pytest.approx(error, rel=0.25)


def test_a_plan_can_be_pickled_and_holds_no_token(service):
    found = plan(HEAD.with_backend(NAME), features(5, 6))
    stored = pickle.dumps(found)
    assert TOKEN.encode() not in stored
    assert pickle.loads(stored).forecast == found.forecast


def test_a_real_device_is_forecast_without_a_job_and_within_its_budget(service):
    head, x = HEAD.with_backend(NAME, max_qpu_seconds=30), features(100, 6)
    assert plan(head, x, agreement=0.7).qpu_seconds <= 30
    with pytest.raises(BudgetError, match=r"97% takes .* shots.* 30 of the budget.* cover \d"):
        plan(head, x, agreement=0.97)
    assert (service.jobs, head.layer.backend.spent_qpu_seconds) == ([], 0)


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"error": 1e-3}, "No number of shots reaches an error of 0.001.*bias.*rescaling"),
        ({"agreement": 0.9}, "needs a QPHead.*or predict="),
        ({"agreement": 0.9, "predict": torch.sigmoid}, "must return labels"),
        ({"agreement": 97}, "such as 0.97"),
        ({"agreement": 0}, "such as 0.97"),
        ({"error": float("nan")}, "above 0"),
    ],
)
def test_a_goal_that_cannot_be_met_is_refused(goal, message):
    with pytest.raises(ValueError, match=message):
        plan(HEAD.layer.with_backend("fake_manila", rescaling=False), features(5, 8), **goal)


def test_a_simulators_own_noise_has_no_forecast():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), "sx")
    head, x = HEAD.with_backend(AerSimulator(noise_model=noise)), features(1, 6)
    assert (plan(head, x).forecast, plan(head, x).forecasts) == (None, [])
    with pytest.raises(ValueError, match="noise model of its own"):
        plan(head, x, agreement=0.9)
