"""What the classifier and the regressor share: their arguments, fitting and backends."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass
from itertools import chain, product
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from qphead.arguments import choice, whole_number
from qphead.backends import BackendLike, DeviceBackend, ExactBackend
from qphead.circuits import AnsatzLike, EncodingLike, ObservablesLike
from qphead.estimators.heads import HEADS, PLAIN_HEADS, HeadMaker, steepness
from qphead.estimators.trainer import Rows, Trainer
from qphead.head import QPHead, layer_of
from qphead.layer import QuantumLayer
from qphead.module_copies import independent_copy

_LAYER_OPTIONS = (
    *("num_qubits", "num_layers", "num_heads"),
    *("encoding", "ansatz", "observables", "reupload"),
)
MIN_VALIDATION_ROWS, MAX_VALIDATION_ROWS = 6, 5_000
_LEAST_STEPS, _EPOCHS, _STEPS_WITHOUT_VALIDATION = 1_000, 40, 200
_PREDICTED_ROWS = 2**14
_MAX_PARITY_QUBITS = 6


class _Candidate(NamedTuple):
    """A head that was trained without the validation rows, and its error on those."""

    error: float
    steps: int
    head: nn.Module
    trainer: Trainer
    scaler: StandardScaler
    rows: Rows


@dataclass(eq=False, repr=False)
class HeadEstimator(BaseEstimator):
    """Scales the features, chooses among settings and trains. `QPClassifier` has the arguments."""

    layer: QuantumLayer | None = None
    _: KW_ONLY
    num_qubits: int | None = None
    num_layers: int | None = None
    num_heads: int | None = None
    encoding: EncodingLike | None = None
    ansatz: AnsatzLike | None = None
    observables: ObservablesLike | None = None
    reupload: bool | None = None
    head: str = "quantum"
    projection: bool | str = "auto"
    learning_rate: float | Sequence[float] = 0.01
    alpha: float | Sequence[float] = 3.0
    n_init: int = 8
    max_steps: int | None = None
    batch_size: int = 128
    validation_fraction: float = 0.2
    random_state: int | np.random.RandomState | None = None

    def initial_layer(self, seed: int = 0) -> QuantumLayer:
        """Return ``layer``, or else the one that the other arguments describe."""
        given = {name: getattr(self, name) for name in _LAYER_OPTIONS}
        options = {name: value for name, value in given.items() if value is not None}
        layer = layer_of(self.layer, seed, options)
        if isinstance(layer.backend, DeviceBackend):
            raise ValueError(
                "Training takes hundreds of steps, and on a device each would be several jobs. Fit "
                'with layer.with_backend("exact"), or with a noise model such as "noisy_fez", and '
                "then predict with the estimator's with_backend."
            )
        is_default = self.layer is None and self.observables is None
        if is_default and layer.num_qubits <= _MAX_PARITY_QUBITS:
            return QuantumLayer(seed=seed, observables="parities", **options)
        return layer

    @torch.inference_mode(False)
    def _fit(self, x: np.ndarray, y: Tensor, num_outputs: int, weight: np.ndarray) -> None:
        seed = int(check_random_state(self.random_state).randint(2**31))
        name = choice("head", self.head, {each: each for each in HEADS})
        maker = HeadMaker(name, self.initial_layer(seed), num_outputs, seed)
        trainers, starts = self._trainers(seed), whole_number("n_init", self.n_init)
        projections, split = self._projections(x.shape[1]), self._split(y, seed)
        steps = self._max_steps(len(x), split is not None)

        def candidates(projects: bool) -> Iterator[_Candidate]:
            scaler = StandardScaler(with_mean=projects, with_std=projects).fit(x)
            rows = Rows(_float32(scaler.transform(x)), y.clone(), _float32(weight))
            kept = split[0] if split else torch.arange(len(x))
            start = maker.best_start(rows.take(kept), projects, starts, trainers[0])
            if (factor := steepness(start, rows, seed)) > 1:
                scaler.scale_ *= factor
                rows.x.div_(factor)
            train, held_out = rows.take(kept), rows.take(split[1]) if split else None
            for trainer in trainers:
                head = independent_copy(start)
                error, reached = trainer.run(head, train, steps, held_out)
                yield _Candidate(error, reached, head, trainer, scaler, rows)

        found = chain.from_iterable(map(candidates, projections))
        best = min(found, key=lambda each: each.error) if split else next(found)
        more = math.ceil(best.steps / 2) if split else 0
        best.trainer.run(best.head, best.rows, more)
        if not all(each.isfinite().all() for each in best.head.parameters()):
            raise ValueError(
                "Training gave weights that are not finite. Lower learning_rate, or with "
                "projection=False, scale the features."
            )
        self.head_, self.scaler_ = best.head.double().eval(), best.scaler
        self.n_steps_ = best.steps + more
        self.settings_ = {
            "projection": best.scaler.with_std,
            "learning_rate": best.trainer.learning_rate,
            "alpha": best.trainer.alpha,
        }

    def _projections(self, width: int) -> tuple[bool, ...]:
        if self.projection == "auto":
            fits = self.layer is not None and self.layer.in_features == width
            return (True, False) if fits else (True,)
        if not isinstance(self.projection, bool | np.bool_):
            raise ValueError(f'projection must be True, False or "auto", not {self.projection!r}.')
        # These have no projection to leave out, and would lose for their features' scale alone.
        if not self.projection and self.head in PLAIN_HEADS:
            return True, False
        return (bool(self.projection),)

    def _trainers(self, seed: int) -> list[Trainer]:
        size = whole_number("batch_size", self.batch_size)
        rates = _numbers("learning_rate", self.learning_rate, "neither")
        alphas = _numbers("alpha", self.alpha, "left")
        return [Trainer(rate, alpha, size, seed) for rate, alpha in product(rates, alphas)]

    def _max_steps(self, num_rows: int, stops_early: bool) -> int:
        if self.max_steps is not None:
            return whole_number("max_steps", self.max_steps)
        least = _LEAST_STEPS if stops_early else _STEPS_WITHOUT_VALIDATION
        return max(least, _EPOCHS * num_rows // max(self.batch_size, 32))

    def _split(self, y: Tensor, seed: int) -> list[Tensor] | None:
        """Return the training and validation rows, or ``None`` if too few would be held out."""
        bounds = {"min_val": 0, "max_val": 0.5}
        share = check_scalar(self.validation_fraction, "validation_fraction", Real, **bounds)
        size = min(int(share * len(y)), MAX_VALIDATION_ROWS)
        if size < MIN_VALIDATION_ROWS:
            return None
        stratified = not y.is_floating_point() and y.bincount().min() > 1 and y.max() < size
        labels = y.numpy() if stratified else None
        parts = train_test_split(range(len(y)), test_size=size, random_state=seed, stratify=labels)
        return [torch.tensor(each) for each in parts]

    def head_inputs(self, X: ArrayLike) -> Tensor:
        """Return the rows as ``head_`` takes them, for diagnostics, plans and job folders."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float64, reset=False)
        return torch.tensor(np.ascontiguousarray(self.scaler_.transform(x)))

    @torch.no_grad()
    def _outputs(self, X: ArrayLike) -> Tensor:
        x = self.head_inputs(X)
        if isinstance(self.head_, QPHead) and not isinstance(
            self.head_.layer.backend, ExactBackend
        ):
            return self.head_(x)  # A budget must see the whole job before any of it is run.
        return torch.cat([self.head_(block) for block in x.split(_PREDICTED_ROWS)])

    def with_backend(self, backend: BackendLike, **options: Any) -> Self:
        """Return a fitted estimator with these weights that predicts on ``backend``.

        The arguments are those of `QuantumLayer.with_backend`. A new `fit` does not use them.
        """
        check_is_fitted(self)
        if not isinstance(self.head_, QPHead):
            raise ValueError(f"The head {self.head!r} is classical, so it has no circuit to run.")
        other = copy(self)
        other.head_ = self.head_.with_backend(backend, **options)
        return other

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "head_")


def _numbers(name: str, given: Any, zero: str) -> list[float]:
    """Return one setting's values. ``zero`` is "left" if 0 is allowed, and otherwise "neither"."""
    values = [given] if np.ndim(given) == 0 else list(given)
    if not values or not all(isinstance(each, Real) and math.isfinite(each) for each in values):
        raise ValueError(f"{name} must be a finite number or a list of them, not {given!r}.")
    return [float(check_scalar(v, name, Real, min_val=0, include_boundaries=zero)) for v in values]


def _float32(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32, order="C"))
