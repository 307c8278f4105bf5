"""The error, agreement and cost to expect at each shot count, and the fewest shots for a goal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qphead.backends.device.compile.workload import MAX_RESCALED_QUBITS, widest_cone
from qphead.backends.device.jobs.budget import BudgetError
from qphead.backends.device.jobs.limits import MAX_EXECUTIONS, JobSizeError
from qphead.backends.device.noise.error_model import ErrorModel
from qphead.backends.device.noise.noise_models import has_own_noise
from qphead.backends.device.submission import dispatcher_of
from qphead.backends.gate_level import gate_level_head
from qphead.backends.protocols import LayerLike, layer_rows

# What IBM's free Open Plan allows in a rolling 28 days.
OPEN_PLAN_SECONDS = 600
# With fewer shots, the errors are far from normal, and the calibration costs more than the work.
LEAST_SHOTS = 16

Predict = Callable[[Tensor], Any]


@dataclass(frozen=True)
class Forecast:
    """What to expect of one forward pass at some number of shots.

    Attributes:
        error: The root mean square distance of the outputs from the exact ones.
        agreement: The share of predictions that equal the exact backend's; ``None`` for a layer
            without ``predict``.
        executions: Circuits times shots, calibration included.
        qpu_seconds: As in ``Plan``.
        open_plan_share: As in ``Plan``.
    """

    shots: int
    error: float
    agreement: float | None
    executions: int
    qpu_seconds: float
    open_plan_share: float


@dataclass(frozen=True)
class Goal:
    """The least agreement and the largest error to accept. ``None`` accepts any."""

    agreement: float | None
    error: float | None

    def __post_init__(self) -> None:
        if not _is_within(self.agreement, 1):
            raise ValueError(
                "agreement must be a share above 0 and below 1, such as 0.97, but it is "
                f"{self.agreement!r}."
            )
        if not _is_within(self.error, math.inf):
            raise ValueError(f"error must be a finite number above 0, but it is {self.error!r}.")

    def is_met(self, forecast: Forecast) -> bool:
        agrees = (forecast.agreement or 0) >= (self.agreement or 0)
        return agrees and forecast.error <= (self.error or math.inf)

    def reached_by(self, forecast: Forecast) -> str:
        """Return a forecast's figures for what this goal names, in words."""
        return _words(self.agreement and forecast.agreement, self.error and forecast.error)

    def __str__(self) -> str:
        return _words(self.agreement, self.error)


def _is_within(value: object, bound: float) -> bool:
    return value is None or (isinstance(value, Real) and 0 < float(value) < bound)


def _words(agreement: float | None, error: float | None) -> str:
    parts = [] if agreement is None else [f"an agreement of {100 * agreement:.4g}%"]
    return " and ".join(parts + ([] if error is None else [f"an error of {error:.3g}"]))


class Forecaster:
    """Forecasts ``layer(x)``. Nothing is simulated until the first forecast is asked for.

    Attributes:
        experiments: The circuits, as ``Dispatcher.at_shots`` takes them.
    """

    def __init__(self, layer: LayerLike, x: Tensor | None, predict: Predict | None) -> None:
        features, weights, leading = layer_rows(layer, x)
        self.dispatcher, self.predict, self.rows = dispatcher_of(layer), predict, len(features)
        angles = gate_level_head(layer.definition).angles(features, weights)
        self.experiments = self.dispatcher.experiments(angles)
        self._inputs = features.clone(), weights[: layer.num_heads]
        self._shape, self._like = (*leading, *layer.output_shape), layer.weight.new_zeros(0)

    @cached_property
    def obstacle(self) -> str | None:
        """Why there is no forecast, or else ``None``."""
        if self.dispatcher.refusal:
            return self.dispatcher.refusal
        if has_own_noise(self.dispatcher.backend.device):
            return (
                "A forecast follows from a device's calibration, but this simulator has a noise "
                "model of its own. Run the layer on it instead, which costs nothing."
            )
        width = max(widest_cone(each.setting) for each in self.dispatcher.placements)
        if width > MAX_RESCALED_QUBITS:
            return (
                f"A forecast needs the exact outputs, on at most {MAX_RESCALED_QUBITS} qubits, but "
                f"an observable depends on {width}. Choose the shots yourself."
            )
        return None

    @cached_property
    def _model(self) -> ErrorModel:
        if self.obstacle:
            raise ValueError(self.obstacle)
        head, target = self.dispatcher.head, self.dispatcher.executor.backend.target
        settings = [each.setting for each in self.dispatcher.placements]
        return ErrorModel(head, target, settings, self.experiments, *self._inputs)

    @cached_property
    def _exact_predictions(self) -> np.ndarray:
        return self._predictions(self._model.exact)

    @torch.no_grad()
    def _predictions(self, outputs: np.ndarray) -> np.ndarray:
        assert self.predict is not None
        found = self.predict(torch.from_numpy(outputs).reshape(self._shape).to(self._like))
        found = found.numpy(force=True) if isinstance(found, Tensor) else np.asarray(found)
        if found.dtype.kind == "f" and (found % 1).any():
            raise ValueError(
                "predict must return labels, which can be compared, but it returned fractions. "
                "End it with argmax(-1), or a threshold."
            )
        return found

    def at(self, shots: int) -> Forecast:
        """Return the forecast for this many shots."""
        _, jobs = self.dispatcher.at_shots(self.experiments, shots)
        squares, agreements = [], []
        for outputs in self._model.draws(shots):
            squares.append(np.mean((outputs - self._model.exact) ** 2))
            if self.predict is not None:
                agreements.append(np.mean(self._predictions(outputs) == self._exact_predictions))
        seconds = sum(job.estimated_seconds for job in jobs)
        return Forecast(
            shots,
            error=math.sqrt(np.mean(squares)),
            agreement=float(np.mean(agreements)) if agreements else None,
            executions=sum(job.executions for job in jobs),
            qpu_seconds=seconds,
            open_plan_share=seconds / OPEN_PLAN_SECONDS,
        )

    def fewest_shots(self, goal: Goal) -> int:
        """Return the fewest shots that are forecast to reach ``goal``.

        Raises:
            ValueError: If none do.
            BudgetError: If the backend's budget does not cover them.
        """
        if goal.agreement and self.predict is None:
            raise ValueError(
                "Agreement compares predictions, so it needs a QPHead with at least two classes, "
                "or predict=, a function from the layer's outputs to labels. Or give error=."
            )
        best = self.at(self._most_shots())
        if not goal.is_met(best):
            raise ValueError(
                f"No number of shots reaches {goal}: even {best.shots:,} give "
                f"{goal.reached_by(best)}, as the device's noise leaves a bias. Ask for less, or "
                f"use {'' if self.dispatcher.backend.rescaling else 'rescaling, '}a shorter "
                "circuit or a better device. Nothing was sent."
            )
        shots = _first(lambda each: goal.is_met(self.at(each)), best.shots)
        self._check_budget(goal, self.at(shots))
        return shots

    def _seconds(self, shots: int) -> float:
        try:
            _, jobs = self.dispatcher.at_shots(self.experiments, shots)
        except JobSizeError:
            return math.inf
        return sum(job.estimated_seconds for job in jobs)

    def _most_shots(self) -> int:
        """Return about the most that one job may hold."""
        shots = MAX_EXECUTIONS
        while shots > LEAST_SHOTS and self._seconds(shots) == math.inf:
            shots //= 2
        return shots

    def _check_budget(self, goal: Goal, needed: Forecast) -> None:
        backend = self.dispatcher.backend
        if backend.max_qpu_seconds is None:
            return
        left = max(backend.max_qpu_seconds - backend.spent_qpu_seconds, 0)
        if needed.qpu_seconds <= left:
            return
        shots = _first(lambda each: self._seconds(each) > left, needed.shots) - 1
        instead = ""
        if shots >= LEAST_SHOTS:
            instead = f" They cover {shots:,} shots, for {goal.reached_by(self.at(shots))}."
        raise BudgetError(
            f"Reaching {goal} takes {needed.shots:,} shots and about {needed.qpu_seconds:.0f} QPU "
            f"seconds, but {left:g} of the budget are left.{instead} Nothing was sent. Raise "
            "max_qpu_seconds, ask for less, or use fewer samples."
        )


def _first(holds: Callable[[int], bool], most: int) -> int:
    """Return the fewest shots for which a condition holds, given that it does for ``most``."""
    fails = LEAST_SHOTS - 1
    while most - fails > 1:
        middle = max(math.isqrt(fails * most), fails + 1)
        fails, most = (fails, middle) if holds(middle) else (middle, most)
    return most
