"""The task that targets imply, and the folds on which every model is scored."""

import re
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from qphead.arguments import choice, whole_number
from qphead.estimators.supervised import unboxed

Fold = tuple[np.ndarray, np.ndarray]

_TASKS = {"classification": True, "regression": False, "auto": None}
_MANY_VALUES, _FEW_ROWS = 20, 5
_REGRESSION_SCORES = re.compile(r"r2|explained_variance|\w+_(error|deviance)\w*")
_SPLITTERS = {
    (False, False): KFold,
    (True, False): StratifiedKFold,
    (False, True): GroupKFold,
    (True, True): StratifiedGroupKFold,
}


def is_classification(y: ArrayLike, task: str, scoring: object = None) -> bool:
    """Whether ``y`` holds labels.

    With ``"auto"``, whole numbers are labels, unless there are over 20 different ones of which
    some have under 5 rows, as ages and prices do, or unless ``scoring`` is one for regression.
    """
    if (given := choice("task", task, _TASKS)) is not None:
        return given
    values = unboxed(y)
    if values.dtype.kind not in "biuf" or str(getattr(y, "dtype", "")) == "category":
        return True
    if isinstance(scoring, str) and _REGRESSION_SCORES.fullmatch(scoring):
        return False
    if values.size != len(values) and np.isin(values, (0, 1)).all():
        raise ValueError(
            f"A classifier needs one label a row, but y has {values.size // len(values)} columns "
            'of 0 and 1. For one-hot labels, pass y.argmax(1). Otherwise give task="regression".'
        )
    values = values.astype(np.float64)
    if values.size != len(values) or (values != values.round()).any():
        return False
    counts = np.unique(values, return_counts=True)[1]
    return bool(len(counts) <= _MANY_VALUES or counts.min() >= _FEW_ROWS)


def folds_of(
    x: Any,
    y: Any,
    groups: Any,
    cv: Any,
    repeats: int,
    stratified: bool,
    seeds: np.random.RandomState,
) -> list[Fold]:
    """Return each fold's training and test rows. A number of folds is shuffled and repeated."""
    if isinstance(cv, Integral):
        kind = _SPLITTERS[stratified, groups is not None]
        splitter, times = (
            kind(cv, shuffle=True, random_state=seeds),
            whole_number("repeats", repeats),
        )
    else:
        splitter, times = check_cv(cv, y, classifier=stratified), 1
    rows = np.arange(len(y))
    folds = [(rows[a], rows[b]) for _ in range(times) for a, b in splitter.split(x, y, groups)]
    if len(folds) < 2 or not all(len(part) for fold in folds for part in fold):
        raise ValueError(
            f"An interval needs two folds or more, each with training and test rows, but cv gives "
            f"{len(folds)}, with {[len(test) for _, test in folds][:10]} test rows."
        )
    if any(np.intersect1d(*fold).size for fold in folds):
        raise ValueError("A fold of cv tests on rows that it trains on. Keep the two apart.")
    if groups is not None:
        names = np.unique(groups, return_inverse=True)[1]
        if any(np.intersect1d(names[train], names[test]).size for train, test in folds):
            raise ValueError(
                "The rows of a group must stay in one fold, but cv splits a group. Give cv a "
                "number of folds, or a splitter that reads groups, such as GroupKFold."
            )
    return folds
