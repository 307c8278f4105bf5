"""Score and time the estimators: ``python -m benchmarks.estimators [accuracy] [rows] [equal]``.

accuracy: the defaults beside scikit-learn's scaled MLP, on the same five folds of its data sets.
rows: the time of a fit as the data grows.
equal: how often ``compare_controls`` tells a circuit from the same circuit with other seeds.
"""

import time
import warnings

import numpy as np
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, StratifiedKFold, cross_validate
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.processes import run_parts
from qphead.cli.output import print_table
from qphead.diagnostics.statistics import Spread
from qphead.estimators import QPClassifier, QPRegressor, compare_controls

SEEDS, EQUAL_SEEDS = range(3), range(100)


def accuracy() -> None:
    """Print the mean over folds, ± its standard deviation over the seeds of folds and models."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    QPClassifier().fit(*datasets.load_iris(return_X_y=True))  # Loads the kernels.
    rows = []
    for name in ("iris", "wine", "digits", "breast_cancer", "diabetes"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        ours, theirs = [], []
        for seed in SEEDS:
            if name == "diabetes":
                own, splitter = QPRegressor(random_state=seed), KFold
                mlp = MLPRegressor(random_state=seed)
                mlp = TransformedTargetRegressor(mlp, transformer=StandardScaler())
            else:
                own, splitter = QPClassifier(random_state=seed), StratifiedKFold
                mlp = MLPClassifier(random_state=seed)
            folds = splitter(5, shuffle=True, random_state=seed)
            ours.append(cross_validate(own, x, y, cv=folds))
            theirs.append(cross_validate(make_pipeline(StandardScaler(), mlp), x, y, cv=folds))
        scores = [Spread.of(run["test_score"].mean() for run in each) for each in (ours, theirs)]
        times = [np.mean([run["fit_time"] for run in each]) for each in (ours, theirs)]
        rows.append([name, *(each.text() for each in scores), *(f"{t:.2f}" for t in times)])
    columns = ["Data", "qphead", "MLP", "qphead, s a fit", "MLP, s a fit"]
    print_table(columns, rows, "Accuracy, or R² for diabetes, in percent")


def rows() -> None:
    """Print the time of a fit and of predicting as many rows, for 20 features."""
    lines = []
    for count in (2_000, 20_000, 200_000):
        x, y = datasets.make_classification(count, n_informative=10, random_state=0)
        began = time.perf_counter()
        model = QPClassifier(random_state=0).fit(x, y)
        fitted = time.perf_counter()
        model.predict(x)
        lines.append([f"{count:,}", f"{fitted - began:.2f}", f"{time.perf_counter() - fitted:.3f}"])
    print_table(["Rows", "Fit, s", "Predict, s"], lines, "QPClassifier")


def equal() -> None:
    """Print the false claims, with new data of 150 noisy rows for each seed."""
    options, claims = {"learning_rate": 0.03, "alpha": 3, "max_steps": 40}, 0
    for seed in EQUAL_SEEDS:
        x, y = datasets.make_classification(150, 8, flip_y=0.2, random_state=seed)
        same = {"the same": QPClassifier(random_state=seed, **options)}
        result = compare_controls(
            x, y, controls=[], baselines=same, random_state=seed, progress=False, **options
        )
        claims += result.outcome != "unclear"
    print(f"A difference between equal models was claimed in {claims} of {len(EQUAL_SEEDS)} seeds.")


if __name__ == "__main__":
    run_parts(__doc__, accuracy, rows, equal)
