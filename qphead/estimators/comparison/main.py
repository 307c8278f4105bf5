"""``compare_controls``: train and score the circuit and each control on each fold."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from rich.console import Console
from rich.progress import track
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import cross_validate
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_random_state, indexable
from sklearn.utils.parallel import Parallel, delayed
from torch import nn

from qphead.arguments import choice
from qphead.circuits.unentangled import has_entanglers
from qphead.controls import twin_qubits
from qphead.diagnostics import Report, diagnose
from qphead.diagnostics.statistics import PairedDifference
from qphead.diagnostics.trained import MIN_ROWS
from qphead.estimators.base import HeadEstimator
from qphead.estimators.comparison.folds import Fold, folds_of, is_classification
from qphead.estimators.comparison.models import CIRCUIT, CONSTANT, DESCRIPTIONS, ModelScores
from qphead.estimators.comparison.result import CONFIDENCE, PERCENTAGES, Comparison
from qphead.estimators.heads import redrawn
from qphead.estimators.supervised import QPClassifier, QPRegressor, unboxed
from qphead.layer import QuantumLayer

# Without the weak penalty, a circuit would beat the linear model at a linear target of correlated
# features: a plain head has no gain, so the same penalty binds it more.
CANDIDATES: dict[str, Any] = {"learning_rate": (0.01, 0.03), "alpha": (3.0, 0.03)}
# Each step of the twin solves for 2ᵐ unknowns, which soon costs far more than the circuit.
_MAX_DEFAULT_TWIN_QUBITS = 8
_DIAGNOSED_SAMPLES, _MAX_DIAGNOSED_QUBITS = 1_000, 12


class _Fit(NamedTuple):
    score: float
    seconds: float
    settings: Mapping[str, Any]
    model: Pipeline | None


def compare_controls(
    x: Any,
    y: Any,
    layer: QuantumLayer | None = None,
    *,
    controls: Iterable[str] | None = None,
    baselines: Mapping[str, BaseEstimator] | None = None,
    task: str = "auto",
    scoring: str | Callable[..., float] | None = None,
    cv: Any = 5,
    repeats: int = 2,
    groups: ArrayLike | None = None,
    preprocessor: BaseEstimator | None = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Return whether a trained circuit predicts ``y`` better than its controls do.

    The circuit and each control get the same folds, the same training, and the same settings to
    choose from on rows held out of each training fold. The 95% intervals hold for all controls
    together, and allow for the folds' shared training rows.

    Args:
        x: Rows of features, of any scale.
        y: Labels, or numbers to regress on.
        layer: Your own circuits. Each fold draws new weights for them, since the present ones may
            have been trained on its test rows.
        controls: Some of "frozen", "unentangled", "bottleneck", "twin", "linear", "mlp" and
            "constant". By default all, but for one that would be the circuit itself, or a very
            wide twin.
        baselines: Further scikit-learn estimators by name, which count as classical controls. They
            are fitted as they are, so give them their own scaling and tuning.
        task: "classification", "regression", or "auto" to tell from ``y``.
        scoring: A scikit-learn scorer or its name; by default accuracy, or R².
        cv: The number of shuffled folds, a scikit-learn splitter, or pairs of row indices.
        repeats: How often a number of folds is drawn.
        groups: Rows with the same value here, such as a patient's, stay in the same fold.
        preprocessor: A transformer that is fitted on each training fold, in front of every model.
        random_state: Fixes the folds and every fit.
        n_jobs: The processes that fit at once, as in scikit-learn.
        progress: Whether to show a bar on standard error.
        options: Further arguments of `QPClassifier` or `QPRegressor`, for every head.
    """
    x, y, groups = indexable(x, y, groups)
    classifies, seeds = is_classification(y, task, scoring), check_random_state(random_state)
    y = unboxed(y)
    kind, guess = (
        (QPClassifier, DummyClassifier()) if classifies else (QPRegressor, DummyRegressor())
    )
    scoring = scoring or ("accuracy" if classifies else "r2")
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be one scorer or its name, not {scoring!r}.")
    score_name = scoring if isinstance(scoring, str) else "score"
    if "head" in options:
        raise ValueError("Every head is trained in turn. Choose among them with controls=[...].")
    names, left_out = _controls(kind(layer, **options).initial_layer(), controls)
    if not isinstance(baselines := baselines or {}, Mapping):
        raise TypeError(f'baselines needs names, as in {{"SVM": SVC()}}, but it is {baselines!r}.')
    if taken := set(baselines) & set(DESCRIPTIONS):
        raise ValueError(f"The name {min(taken)!r} is a control's. Give that baseline another.")
    if not names and not baselines:
        raise ValueError(" ".join(["There is no control to compare with.", *left_out.values()]))
    folds = folds_of(x, y, groups, cv, repeats, classifies, seeds)

    def models(seed: int) -> Iterator[tuple[str, BaseEstimator]]:
        fresh, own = None if layer is None else redrawn(layer, seed), CANDIDATES | options
        for name in (CIRCUIT, *names):
            model = guess if name == CONSTANT else kind(fresh, head=name, random_state=seed, **own)
            yield name, model
        yield from baselines.items()

    jobs = [
        (name, Pipeline([("preprocessor", preprocessor), ("model", model)]), fold)
        for fold in folds
        for name, model in models(seeds.randint(2**31))
    ]
    done = Parallel(n_jobs, return_as="generator")(
        delayed(_fit)(name, model, x, y, fold, scoring, keep=fold is folds[0])
        for name, model, fold in jobs
    )
    bar = track(done, "Fitting", len(jobs), console=Console(stderr=True), disable=not progress)
    fits: dict[str, list[_Fit]] = {}
    for fit, (name, *_) in zip(bar, jobs, strict=True):
        fits.setdefault(name, []).append(fit)
    return Comparison(
        task="classification" if classifies else "regression",
        scoring=score_name,
        num_rows=len(y),
        num_folds=len(folds),
        random_state=int(random_state) if isinstance(random_state, Integral) else None,
        models=_scores(fits, folds, score_name if classifies else None),
        left_out=left_out,
        diagnostics=_diagnosis(fits[CIRCUIT][0].model, _safe_indexing(x, folds[0][0])),
    )


def _controls(
    layer: QuantumLayer, wanted: Iterable[str] | None
) -> tuple[list[str], dict[str, str]]:
    """Return the controls to train, and why each of the others would show nothing."""
    known = {name: name for name in DESCRIPTIONS if name != CIRCUIT}
    listed = known if wanted is None else [wanted] if isinstance(wanted, str) else wanted
    names = list(dict.fromkeys(choice("control", name, known) for name in listed))
    circuit, reasons = layer.definition, {}
    if not any(each.numel() and each.requires_grad for each in layer.parameters()):
        reasons["frozen"] = "The circuit has no weights to train, so it is its own frozen control."
    if "unentangled" in names and not has_entanglers(circuit):
        reasons["unentangled"] = (
            "The circuit has no entangling gate after its first weights, so it is its own "
            "unentangled control."
        )
    if wanted is None and (qubits := twin_qubits(circuit)) > _MAX_DEFAULT_TWIN_QUBITS:
        reasons["twin"] = (
            f"The twin would rotate {2**qubits:,} amplitudes, which is slow. Name it in controls "
            "to train it."
        )
    return [n for n in names if n not in reasons], {n: reasons[n] for n in names if n in reasons}


def _fit(name: str, model: Pipeline, x: Any, y: Any, fold: Fold, scoring: Any, keep: bool) -> _Fit:
    found = cross_validate(
        model, x, y, cv=[fold], scoring=scoring, error_score="raise", return_estimator=True
    )
    (score,), (seconds,), (fitted,) = found["test_score"], found["fit_time"], found["estimator"]
    if not math.isfinite(score):
        raise ValueError(
            f"The score of {name!r} on a fold of {len(fold[1])} test rows is "
            f"{score}. Use fewer folds, or another scoring."
        )
    settings = fitted[-1].settings_ if isinstance(fitted[-1], HeadEstimator) else {}
    return _Fit(float(score), float(seconds), settings, fitted if keep else None)


def _scores(
    fits: Mapping[str, list[_Fit]], folds: list[Fold], counted: str | None
) -> dict[str, ModelScores]:
    """Return each model's scores and lead. ``counted`` names the score, if it is of labels."""
    train, test = (float(np.mean([len(fold[part]) for fold in folds])) for part in (0, 1))
    confidence = 1 - (1 - CONFIDENCE) / (len(fits) - 1)  # Bonferroni's correction.
    models = {}
    for name, own in fits.items():
        gaps = [ours.score - fit.score for ours, fit in zip(fits[CIRCUIT], own, strict=True)]
        # A test row is worth its share of the whole score, which is 1 only for the percentages.
        largest = max(abs(fit.score) for fit in (*fits[CIRCUIT], *own))
        whole = 0 if counted is None else 1 if counted.startswith(PERCENTAGES) else largest
        lead = PairedDifference.over_folds(gaps, test / train, confidence, whole / test)
        head = getattr((own[0].model or [None])[-1], "head_", None)
        models[name] = ModelScores(
            name=name,
            scores=tuple(fit.score for fit in own),
            lead=None if name == CIRCUIT else lead,
            settings=tuple(fit.settings for fit in own),
            num_parameters=_trained_parameters(head),
            fit_seconds=float(np.mean([fit.seconds for fit in own])),
        )
    return models


def _trained_parameters(head: nn.Module | None) -> int | None:
    return None if head is None else sum(p.numel() for p in head.parameters() if p.requires_grad)


def _diagnosis(model: Any, x: Any) -> Report:
    rows = model[-1].head_inputs(model[:-1].transform(x))
    return diagnose(
        {"Circuit": model[-1].head_},
        rows if len(rows) >= MIN_ROWS else None,
        num_samples=_DIAGNOSED_SAMPLES,
        max_qubits=_MAX_DIAGNOSED_QUBITS,
        timed=False,
    )
