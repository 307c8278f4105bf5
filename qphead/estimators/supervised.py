"""``QPClassifier`` and ``QPRegressor``: scikit-learn estimators over a `QPHead`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from qphead.estimators.base import HeadEstimator


def unboxed(y: ArrayLike) -> np.ndarray:
    """Return ``y`` as an array, with a numeric dtype if it holds numbers as objects."""
    values = np.asarray(y)
    are_boxed = values.dtype == object and all(isinstance(each, Real) for each in values.flat)
    return np.array(values.tolist()) if are_boxed else values


@dataclass(eq=False, repr=False, kw_only=True)
class QPClassifier(ClassifierMixin, HeadEstimator):
    """A `QPHead` as a scikit-learn classifier, for features of any scale and labels of any type.

    `fit` holds out ``validation_fraction`` of the rows, trains until their error stops falling,
    and then trains on all rows for half as many steps again. Where a setting has several values,
    the held-out rows choose.

    Args:
        layer: Your own circuits. They are copied, so the given layer does not change.
        num_qubits, num_layers, num_heads, encoding, ansatz, observables, reupload: Without
            ``layer``, the arguments of `QuantumLayer`. ``None`` is its default, except that
            ``observables`` are all parities on up to 6 qubits.
        head: ``"quantum"``, or the control that is trained in its place: ``"frozen"``,
            ``"unentangled"``, ``"bottleneck"``, ``"twin"``, ``"linear"`` or ``"mlp"``.
        projection: True standardises the features and passes them through a trained linear layer
            and a tanh. False gives them to the circuit as they are. ``"auto"`` tries both if
            ``layer`` takes as many features as the data has, and is otherwise True.
        learning_rate: Adam's, or several to choose from.
        alpha: The L2 penalty on the linear layers, or several. It is divided by the number of rows.
        n_init: Without a projection, this many starts are trained for 40 steps, and the best goes
            on. The first has the layer's weights, and the others random ones.
        max_steps: The most steps before early stopping; by default 1,000, or 40 epochs if more.
        batch_size: The most rows in a step.
        validation_fraction: The share to hold out, up to 5,000 rows. With fewer than 6, there is
            no early stopping: the first value of each setting trains ``max_steps`` steps, or 200.
        random_state: Fixes the initial weights, the held-out rows, the batches and shot noise.
        class_weight: ``"balanced"``, or a weight for each label, as elsewhere in scikit-learn.

    Attributes:
        head_: The trained module, in float64. It takes `head_inputs`.
        settings_: The ``projection``, ``learning_rate`` and ``alpha`` that were chosen.
        n_steps_: The steps that ``head_`` was trained for.
    """

    class_weight: str | Mapping[Any, float] | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on ``(rows, features)`` and a label for each row, by cross-entropy."""
        x, labels = validate_data(self, X, y, dtype=np.float64)
        labels = unboxed(labels)
        check_classification_targets(labels)
        classes, indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("A classifier needs two classes or more, but y has one class.")
        weight = compute_sample_weight(self.class_weight, labels)
        if not (weight.min() >= 0 and 0 < weight.max() < np.inf):
            raise ValueError(
                "class_weight needs finite weights, none negative and not all 0, but it is "
                f"{self.class_weight!r}."
            )
        self._fit(x, torch.from_numpy(indices), len(classes), weight / weight.mean())
        self.classes_ = classes
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return ``(rows, classes)``: each class's probability, in the order of ``classes_``."""
        return self._outputs(X).softmax(1).numpy()

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable label."""
        best = self._outputs(X).argmax(1).numpy()
        return self.classes_[best]


@dataclass(eq=False, repr=False, kw_only=True)
class QPRegressor(RegressorMixin, HeadEstimator):
    """A `QPHead` as a scikit-learn regressor, for features and targets of any scale.

    It has the arguments and attributes of `QPClassifier`, but for ``class_weight``. The outputs of
    ``head_`` are standardised targets, which ``target_scaler_`` turns back.
    """

    # How far to trust the targets depends on their noise, which may be all of them or none.
    alpha: float | Sequence[float] = (3.0, 0.03)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on ``(rows, features)`` and one or more targets a row, by the squared error."""
        x, targets = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        columns = targets.reshape(len(x), -1).astype(np.float64)
        assert_all_finite(columns, input_name="y")
        scaler = StandardScaler().set_output(transform="default").fit(columns)
        scaled = torch.tensor(scaler.transform(columns), dtype=torch.float32)
        self._fit(x, scaled, scaled.shape[1], np.ones(len(x)))
        self.target_scaler_, self._target_shape = scaler, targets.shape[1:]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the targets, with the axes that they had in `fit`."""
        outputs = self._outputs(X).numpy()
        return self.target_scaler_.inverse_transform(outputs).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
