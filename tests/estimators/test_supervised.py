import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from sklearn.base import clone
from sklearn.datasets import load_iris, make_friedman1, make_moons
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from torch.nn.utils import prune

from qphead import FrozenCircuitHead, QuantumLayer, UnentangledHead, backends
from qphead.backends import BudgetError
from qphead.estimators import QPClassifier, QPRegressor
from qphead.estimators.heads import HEADS
from tests.backends.device.stand_in import NAME, TOKEN, StandIn

IRIS = load_iris(return_X_y=True)


def parity_layer(width, seed, **options):
    encoding = zz_feature_map(width)
    circuit = encoding.compose(real_amplitudes(width, reps=2))
    return QuantumLayer.from_circuit(
        circuit, encoding.parameters, observables=["Z" * width], seed=seed, **options
    )


# No check is expected to fail. scikit-learn itself skips check_array_api_input, which is for
# estimators that compute in other array libraries, unless SCIPY_ARRAY_API is set.
@parametrize_with_checks([QPClassifier(max_steps=60), QPRegressor(max_steps=60)])
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [QPClassifier, QPRegressor])
def test_the_columns_of_a_data_frame_are_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind(max_steps=5))


@pytest.mark.parametrize("head", HEADS)
def test_each_head_learns_unscaled_features_and_text_labels(head):
    x, y = IRIS[0] * [1e6, 1e-4, 1, 30] + 1e3, np.array(["b", "c", "a"])[IRIS[1]]
    model = QPClassifier(head=head, random_state=0).fit(pd.DataFrame(x[::2]), pd.Series(y[::2]))
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.score(pd.DataFrame(x[1::2]), y[1::2]) > 0.88


@pytest.mark.parametrize("head", ["linear", "mlp"])
def test_a_plain_control_may_standardise_what_a_circuit_takes_as_it_is(head):
    x, y = 1e-3 * IRIS[0] + 3, IRIS[1]
    model = QPClassifier(head=head, projection=False, max_steps=200, random_state=0)
    assert model.fit(x, y).score(x, y) > 0.85


def test_targets_may_be_numbers_held_as_objects_but_not_missing():
    x, y, model = *IRIS, QPClassifier(max_steps=5, random_state=0)
    assert (clone(model).fit(x, y.astype(object)).predict(x) == model.fit(x, y).predict(x)).all()
    with pytest.raises(ValueError, match="y contains NaN"):
        QPRegressor().fit(x, np.array([None, *y[1:]]))


def test_the_defaults_fit_curved_boundaries_and_several_targets():
    x, y = make_moons(600, noise=0.1, random_state=3)
    assert QPClassifier(random_state=0).fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.97
    x, y = make_friedman1(800, 5, noise=0.3, random_state=3)
    targets = np.stack([1e5 * y + 1e7, 1e-6 * x[:, 0]], axis=1)
    model = QPRegressor(random_state=0).fit(x[:400], targets[:400])
    assert model.score(x[400:], targets[400:]) > 0.95


def test_noise_is_not_fitted():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1200, 10)), rng.normal(size=1200)
    assert QPRegressor(random_state=0).fit(x[:200], y[:200]).score(x[200:], y[200:]) > -0.15


def test_a_users_circuit_takes_angles_as_they_are_and_other_features_through_a_projection():
    x = np.random.default_rng(0).uniform(0, 2 * np.pi, (500, 3))
    y, layer = parity_layer(3, 5)(torch.tensor(x)).detach().numpy()[:, 0], parity_layer(3, 1)
    before = layer.weight.detach().clone()
    model = QPRegressor(layer, random_state=0).fit(x[:250], y[:250])
    assert not model.settings_["projection"]
    assert model.score(x[250:], y[250:]) > 0.95
    assert torch.equal(model.head_inputs(x), torch.tensor(x))
    assert torch.equal(layer.weight, before)
    model = QPClassifier(layer, random_state=0).fit(100 * IRIS[0][:, 1:], IRIS[1])
    assert model.settings_["projection"]
    assert model.score(100 * IRIS[0][:, 1:], IRIS[1]) > 0.9


def test_a_steep_feature_map_learns_a_plain_boundary():
    x = np.random.default_rng(1).normal(size=(400, 5))
    y = x @ [1, -2, 0.5, 1, 1] > 0
    model = QPClassifier(parity_layer(6, 0), max_steps=150, random_state=0).fit(x[:150], y[:150])
    assert model.score(x[150:], y[150:]) > 0.93


def test_a_frozen_layer_keeps_its_weights_and_a_pruned_one_its_zeros():
    x, y, options = IRIS[0][:, :3], IRIS[1], {"projection": False, "max_steps": 10, "n_init": 2}
    layer = parity_layer(3, 1).requires_grad_(False)
    assert torch.equal(QPClassifier(layer, **options).fit(x, y).head_.layer.weight, layer.weight)
    layer = prune.l1_unstructured(parity_layer(3, 1), "weight", 4)
    model = QPClassifier(layer, **options).fit(x, y)
    assert model.predict(x).shape == (150,)
    assert torch.equal(model.head_.layer.weight == 0, layer.weight == 0)


def test_it_is_tuned_in_a_pipeline():
    grid = {"qpclassifier__num_qubits": [2, 3], "qpclassifier__max_steps": [1, 80]}
    search = GridSearchCV(make_pipeline(PCA(3), QPClassifier(random_state=0)), grid, cv=2)
    best = search.fit(*IRIS).best_estimator_[-1]
    assert best.max_steps == 80
    assert best.head_.layer.num_qubits == best.num_qubits


def test_the_held_out_rows_choose_among_settings():
    model = QPClassifier(learning_rate=[1e-6, 0.01], alpha=(1e6, 1), max_steps=50, random_state=0)
    assert model.fit(*IRIS).settings_ == {"projection": True, "learning_rate": 0.01, "alpha": 1}


def test_balanced_classes_find_more_of_the_rare_one():
    rng = np.random.default_rng(0)
    y = rng.random(1000) < 0.05
    x = rng.normal(size=(1000, 2)) + y[:, None]
    rare = rng.normal(size=(2000, 2)) + 1
    plain, balanced = (
        QPClassifier(class_weight=weight, max_steps=60, random_state=0).fit(x, y).predict(rare)
        for weight in (None, "balanced")
    )
    assert plain.mean() < 0.3 < 0.6 < balanced.mean()


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(2, 70), st.integers(2, 40), st.integers(1, 5), st.integers(0, 2**32 - 1))
def test_any_table_gives_probabilities_that_the_seed_fixes(rows, classes, columns, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(rows, columns)), np.r_[-1, rng.integers(classes, size=rows - 1)]
    x[:, 0] = 7
    state, model = torch.get_rng_state(), QPClassifier(max_steps=5, random_state=seed)
    found = model.fit(x, y).predict_proba(x)
    assert torch.equal(torch.get_rng_state(), state)
    with torch.inference_mode():
        np.testing.assert_array_equal(clone(model).fit(x, y).predict_proba(x), found)
    assert found.shape == (rows, len(set(y)))
    np.testing.assert_allclose(found.sum(1), 1)


@pytest.fixture(scope="module")
def fitted():
    return QPClassifier(num_qubits=2, num_heads=2, random_state=0).fit(*IRIS)


@pytest.mark.parametrize(
    ("backend", "options", "error"),
    [
        ("aer", {}, 1e-6),
        ("exact", {"shots": 20_000}, 0.05),
        ("noisy_manila", {"shots": 20_000}, 0.1),
        ("fake_manila", {"shots": 4096}, 0.15),
    ],
)
def test_a_fitted_estimator_predicts_on_any_backend(fitted, backend, options, error):
    x = IRIS[0][::25]
    exact = fitted.predict_proba(x)
    found = fitted.with_backend(backend, **options).predict_proba(x)
    assert np.abs(found - exact).max() < error
    assert backend == "aer" or (found != exact).any()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(x), exact)


def test_its_work_on_a_device_can_be_planned(fitted):
    head = fitted.with_backend("fake_manila", shots=100).head_
    assert backends.plan(head, fitted.head_inputs(IRIS[0])).executions >= 150 * 100


def test_a_prediction_on_ibm_is_within_the_budget_or_refused_whole(fitted, tmp_path, monkeypatch):
    service, x = StandIn(tmp_path / "service", monkeypatch), IRIS[0][::50]
    options = {"shots": 1024, "jobs_dir": tmp_path / "jobs"}
    with pytest.raises(BudgetError):
        fitted.with_backend(NAME, max_qpu_seconds=1e-3, **options).predict(x)
    assert not service.jobs
    model = fitted.with_backend(NAME, max_qpu_seconds=60, **options)
    assert (model.predict(x) == fitted.predict(x)).all()
    sent = len(service.jobs)
    clone(model).set_params(max_steps=2).fit(*IRIS).predict(x)
    assert len(service.jobs) == sent > 0
    backend = model.head_.layer.backend
    for kind in (FrozenCircuitHead, UnentangledHead):
        spent = backend.spent_qpu_seconds
        with torch.no_grad():
            kind(1, 2, layer=model.head_.layer).double()(torch.tensor([[spent]]).double())
        assert backend.spent_qpu_seconds > spent
    assert TOKEN.encode() not in pickle.dumps(model)


def test_it_trains_with_shots_reproducibly():
    model = QPClassifier(QuantumLayer(2, shots=500), max_steps=60, random_state=1)
    first, second = (clone(model).fit(*IRIS).predict_proba(IRIS[0]) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert (first.argmax(1) == IRIS[1]).mean() > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": QuantumLayer(2).with_backend("fake_manila")}, "hundreds of steps"),
        ({"layer": QuantumLayer(2), "num_qubits": 3}, "either a layer or its options"),
        ({"projection": False}, "takes 64 and there are 4"),
        ({"projection": "yes"}, "projection must be"),
        ({"head": "svm"}, "Choose from 'quantum'"),
        ({"learning_rate": []}, "learning_rate must be"),
        ({"learning_rate": 0}, "learning_rate == 0"),
        ({"learning_rate": 1e37, "head": "mlp", "validation_fraction": 0}, "not finite"),
        ({"class_weight": {0: -1}}, "none negative"),
        ({"validation_fraction": 0.9}, "validation_fraction"),
    ],
)
def test_bad_settings_are_refused(options, message):
    model = QPClassifier(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(*IRIS)
    with pytest.raises(NotFittedError):
        model.predict(IRIS[0])
