"""A run's validation results, and the choice of its best checkpoint."""

import math
from collections.abc import Iterable, Mapping
from statistics import harmonic_mean
from typing import TypeVar

from qphead.experiments.config.section import Goal, Section

T = TypeVar("T")


def contenders(
    results: Iterable[tuple[T, Mapping[str, float]]], images: int, goal: Goal = "mR"
) -> list[T]:
    """Return the candidates whose F@100 on ``images`` images is within noise of the highest.

    With the goal "zR", zero-shot recall takes the place of mean recall in F, if there is any.

    Mean recall rests on a few annotations of rare predicates. On a small validation split the
    plain maximum is mostly luck, and often a half-trained model. The margin, 0.25 / √images, is
    0.03 at 70 images and 0.004 at 5,000.
    """
    scored = [(candidate, _score(metrics, goal)) for candidate, metrics in results]
    floor = max(score for _, score in scored) - 0.25 / math.sqrt(images)
    return [candidate for candidate, score in scored if score >= floor]


def _score(metrics: Mapping[str, float], goal: Goal) -> float:
    if goal == "zR" and "zR@100" in metrics:
        return harmonic_mean([metrics["R@100"], metrics["zR@100"]])
    return metrics["F@100"]


class Validation(Section):
    """One validation, and so one checkpoint.

    Attributes:
        loss: The mean training loss since the last one; None if there is nothing to learn.
        seconds: Time spent on the run so far, over all its resumptions.
        cpu_seconds: The same in CPU time, of the first process alone.
        balance: The one that ``metrics`` were scored with.
        metrics: On the validation split, by the standard protocol.
        min_relation_score: The least that is shown; None if the run was stored without one.
    """

    step: int
    epoch: float
    loss: float | None
    seconds: float
    cpu_seconds: float | None = None
    balance: float
    metrics: dict[str, float]
    min_relation_score: float | None = None


class History(Section):
    """A run's validations so far."""

    total_steps: int
    validation_images: int
    select_by: Goal = "mR"
    validations: tuple[Validation, ...] = ()

    @property
    def finished(self) -> bool:
        """Whether the last step has been taken and validated."""
        return bool(self.validations) and self.validations[-1].step == self.total_steps

    @property
    def best(self) -> Validation:
        """The latest validation that no other clearly beats."""
        results = ((v, v.metrics) for v in self.validations)
        return contenders(results, self.validation_images, self.select_by)[-1]

    @property
    def score(self) -> float:
        """The validation score of `best`, by which tuning compares runs."""
        return _score(self.best.metrics, self.select_by)
