import json
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_digits, load_iris
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, RepeatedKFold, cross_val_score
from sklearn.preprocessing import OneHotEncoder

from qphead import QuantumLayer
from qphead.diagnostics.statistics import PairedDifference
from qphead.estimators import compare_controls
from qphead.estimators.comparison.folds import folds_of, is_classification

IRIS = load_iris(return_X_y=True)
QUICK = {"learning_rate": 0.03, "max_steps": 40, "progress": False}
TINY = QUICK | {"max_steps": 5, "cv": 2, "repeats": 1, "n_init": 1}


def zz_layer(seed):
    encoding = zz_feature_map(2)
    circuit = encoding.compose(real_amplitudes(2, reps=1))
    return QuantumLayer.from_circuit(circuit, encoding.parameters, observables=["ZZ"], seed=seed)


@pytest.fixture(scope="module")
def angles():
    x = np.random.default_rng(0).uniform(0, 2 * np.pi, (300, 2))
    return x, zz_layer(3)(torch.tensor(x)).detach().numpy()[:, 0]


@pytest.fixture(scope="module")
def won(angles):
    x, values = angles
    baselines = {"<b>$\\x$</b>\x1b": LogisticRegression()}
    labels = values > np.median(values)
    return compare_controls(
        x, labels, zz_layer(0), baselines=baselines, repeats=1, n_init=3, **QUICK
    )


def test_the_circuit_wins_on_labels_that_such_a_circuit_made(won):
    assert won.outcome == "better"
    assert won.verdict.startswith("The circuit helps")
    assert len(won.models) == 9
    assert won.models["quantum"].score.mean > 0.9 > 0.7 > won.models["mlp"].score.mean


def test_the_circuit_loses_where_it_cannot_represent_the_target(angles):
    x, options = angles[0], QUICK | {"n_init": 1, "projection": False, "max_steps": 100}
    result = compare_controls(x, x[:, 0] - x[:, 1], zz_layer(0), controls=["linear"], **options)
    assert (result.task, result.outcome) == ("regression", "worse")
    assert "behind the linear model" in result.verdict


def test_the_linear_control_fits_a_linear_target_of_correlated_features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1)) + 0.15 * rng.normal(size=(200, 2))
    options = {"cv": 2, "repeats": 1, "num_qubits": 2, "num_heads": 1, "progress": False}
    result = compare_controls(x, x[:, 0] - x[:, 1], controls="linear", max_steps=500, **options)
    assert min(result.models["linear"].scores) > 0.98


def test_nothing_is_claimed_on_random_labels(angles):
    labels = np.random.default_rng(1).integers(2, size=300)
    result = compare_controls(angles[0], labels, controls=["mlp", "constant"], **QUICK)
    assert result.outcome == "unclear"
    assert "may have learned nothing" in result.verdict


def test_weights_that_were_trained_on_the_data_do_not_leak_into_the_folds(angles):
    first, second = (
        compare_controls(*angles, zz_layer(seed), controls=["frozen"], **TINY) for seed in (3, 4)
    )
    assert first.models["frozen"].scores == second.models["frozen"].scores
    assert first.models["quantum"].scores == second.models["quantum"].scores


def test_the_result_is_frozen_plain_data_and_a_page_whose_names_stay_text(won, tmp_path):
    with pytest.raises(FrozenInstanceError):
        won.task = "regression"
    plain = json.loads(json.dumps(won.to_dict(), allow_nan=False))
    ours, theirs = (plain["models"][name] for name in ("quantum", "mlp"))
    assert theirs["lead"]["difference"] == pytest.approx(ours["mean"] - theirs["mean"])
    won.write_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "The circuit helps" in page
    assert "Meyer-Wallach" in page
    for text in (page, won._repr_html_()):
        assert "&lt;b&gt;" in text
        assert "<b>" not in text
    assert "\x1b" not in str(won)


@pytest.mark.parametrize(
    ("changed", "outcome", "words"),
    [
        ({"twin": 0}, "unclear", "0.0 points ahead of the twin"),
        ({"twin": 0, "mlp": -0.2}, "worse", "20.0 points behind the MLP"),
        ({"frozen": 0}, "better", "angles is not shown to help"),
        ({"unentangled": -0.2}, "better", "entangling gates hurt"),
        ({"frozen": 0.2}, "better", "angles helps"),
    ],
)
def test_the_classical_controls_decide_and_the_others_explain(won, changed, outcome, words):
    models = dict(won.models)
    for name, gap in changed.items():
        lead = PairedDifference(gap, gap - 0.1, gap + 0.1, bool(gap))
        models[name] = replace(models[name], lead=lead)
    result = replace(won, models=models)
    assert result.outcome == outcome
    assert words in result.verdict


def test_the_intervals_are_corrected_for_overlap_and_for_the_number_of_controls():
    folds, baselines = KFold(4, shuffle=True, random_state=0), {"own": LogisticRegression(C=0.01)}
    options = TINY | {"cv": folds, "scoring": "neg_log_loss"}
    result = compare_controls(*IRIS, controls=["constant"], baselines=baselines, **options)
    expected = cross_val_score(baselines["own"], *IRIS, cv=folds, scoring="neg_log_loss")
    assert result.models["own"].scores == pytest.approx(expected)
    gaps = np.subtract(result.models["quantum"].scores, expected)
    row = np.abs([*result.models["quantum"].scores, *expected]).max() * 4 / 150
    error = max(gaps.std(ddof=1), row) * np.sqrt(1 / 4 + 1 / 3)
    lead = result.models["own"].lead
    assert (lead.low, lead.high) == pytest.approx(stats.t.interval(0.975, 3, gaps.mean(), error))


def test_two_equally_good_models_are_told_apart_in_about_five_percent_of_data_sets():
    """Each sees its own half of the features, so a data set favours one of them in every fold."""
    rng, claims, naive = np.random.default_rng(0), [], []
    folds = list(RepeatedKFold(n_splits=5, n_repeats=2, random_state=0).split(range(150)))
    for _ in range(600):
        y = rng.choice([-1, 1], 150)
        x = rng.normal(size=(2, 150, 4)) + 0.4 * y[:, None]
        gaps = []
        for train, test in folds:
            direction = y[train] @ x[:, train]
            right = np.einsum("mnf,mf->mn", x[:, test], direction) * y[test] > 0
            gaps.append(float(np.subtract(*right.mean(1))))
        claims.append(PairedDifference.over_folds(gaps, 1 / 4, 0.95, 1 / 30).clear)
        naive.append(PairedDifference.over_folds(gaps, 0, 0.95).clear)
    assert np.mean(claims) < 0.06 < 0.1 < np.mean(naive)


def test_one_row_of_difference_in_every_fold_is_not_clear():
    assert not PairedDifference.over_folds([1 / 30] * 10, 1 / 4, 0.95, 1 / 30).clear


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (["a", "b"], True),
        ([1.0, 2.0], True),
        (load_digits().target, True),
        (np.arange(500) % 100, True),
        (load_diabetes().target, False),
        ([0.5, 1.0], False),
        (np.full((4, 2), 3), False),
        (np.array([0.5, 1], object), False),
        (np.array([2, 1], object), True),
        (pd.Series(range(40), dtype="category"), True),
    ],
)
def test_the_task_follows_from_the_targets(y, expected):
    assert is_classification(y, "auto") is expected
    assert is_classification(y, "classification")


def test_a_score_for_regression_makes_whole_numbers_quantities():
    for scoring in ("r2", "neg_mean_squared_error", "neg_mean_poisson_deviance"):
        assert not is_classification(IRIS[1], "auto", scoring)
    for scoring in ("neg_log_loss", "neg_brier_score", "d2_log_loss_score", "f1_macro"):
        assert is_classification(IRIS[1], "auto", scoring)


def test_one_hot_labels_are_not_taken_for_quantities():
    with pytest.raises(ValueError, match="argmax"):
        compare_controls(IRIS[0], np.eye(3)[IRIS[1]], **TINY)


def test_a_scorers_units_do_not_change_the_answer():
    """Each fold has the same gap, so the interval rests on what one row is worth."""
    leads, options = [], TINY | {"controls": "constant", "cv": 5}
    for unit in (1e-3, 100):

        def f1(model, x, y, unit=unit):
            return unit * (0.98 if isinstance(model[-1], DummyClassifier) else 1)

        result = compare_controls(IRIS[0], IRIS[1].astype(object), scoring=f1, **options)
        assert result.units[0] == 1
        leads.append(result.models["constant"].lead.low / unit)
    assert leads[0] == pytest.approx(leads[1])
    assert leads[0] < 0


@pytest.mark.parametrize("kept", [["constant"], ["frozen", "unentangled"]])
def test_without_a_trained_classical_control_nothing_is_claimed(won, kept):
    clear = PairedDifference(0.3, 0.2, 0.4, True)
    models = {name: replace(won.models[name], lead=clear) for name in kept}
    result = replace(won, models={"quantum": won.models["quantum"]} | models)
    assert result.outcome == "unclear"
    assert result.verdict.startswith("No classical model was trained")


@pytest.mark.parametrize("stratified", [False, True])
def test_a_group_stays_in_one_fold_and_repeats_differ(stratified):
    groups = np.arange(150) % 25
    folds = folds_of(*IRIS, groups, 5, 2, stratified, np.random.RandomState(0))
    assert len({tuple(test) for _, test in folds}) == 10
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in folds)


def test_a_preprocessor_takes_a_frame_with_text_and_a_bar_shows_progress(capsys):
    frame = pd.DataFrame({"kind": np.array(["a", "b", "c"])[IRIS[1]], "size": 1.0})
    frame.index = frame.index[::-1]
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), ["kind"]))
    options = TINY | {"progress": True, "max_steps": 30, "preprocessor": encoder}
    result = compare_controls(frame, pd.Series(IRIS[1]), controls="linear", **options)
    assert result.models["linear"].scores == result.models["quantum"].scores == (1, 1)
    assert "Fitting" in capsys.readouterr().err


def test_too_few_rows_to_diagnose_do_not_cost_the_scores():
    result = compare_controls(IRIS[0][::30], IRIS[0][::30, 0], controls="linear", **TINY)
    assert len(result.models["linear"].scores) == 2
    assert result.diagnostics.findings[0].trained is None


def test_baselines_need_names():
    with pytest.raises(TypeError, match="needs names"):
        compare_controls(*IRIS, baselines=[LogisticRegression()], **TINY)


def test_a_control_that_would_be_the_circuit_itself_is_left_out():
    layer = QuantumLayer(encoding="angle", ansatz=QuantumCircuit(2))
    result = compare_controls(*IRIS, layer, **TINY)
    assert set(result.left_out) == {"frozen", "unentangled"}
    assert set(result.models) == {"quantum", "bottleneck", "twin", "linear", "mlp", "constant"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controls": []}, "no control"),
        ({"controls": ["svm"]}, "Choose from 'frozen'"),
        ({"baselines": {"mlp": LogisticRegression()}}, "is a control's"),
        ({"cv": [(range(100), range(100, 150))]}, "two folds or more"),
        ({"cv": [(range(100), range(90, 150))] * 2}, "rows that it trains on"),
        ({"cv": [(range(75), range(75, 150))] * 2, "groups": np.arange(150) % 9}, "splits a group"),
        ({"scoring": ["accuracy", "f1_macro"]}, "one scorer"),
        ({"head": "twin"}, "controls="),
        ({"scoring": lambda *_: np.nan}, "is nan"),
        ({"layer": QuantumLayer(2).with_backend("fake_manila")}, "hundreds of steps"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        compare_controls(*IRIS, **TINY | options)
