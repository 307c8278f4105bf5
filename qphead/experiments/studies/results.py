"""What a study measured: a row for each arm, and paired differences between rows."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qphead.diagnostics.statistics import PairedDifference, Spread
from qphead.experiments.config.run import Config
from qphead.experiments.runs.history import History
from qphead.experiments.studies.design import Arm
from qphead.experiments.studies.scores import KS, Scores
from sgg_backbone.metrics.tallies import bootstrap

RESAMPLES = 2000
GROUPS = ("head", "body", "tail")


@dataclass(frozen=True)
class Outcome:
    """One seed of a row.

    Attributes:
        run: The name of its folder.
        checkpoints: Each checkpoint's validation metrics by the annotated-pairs protocol, where
            a figure needs them.
    """

    run: str
    config: Config
    history: History
    scores: Scores
    checkpoints: Sequence[Mapping[str, float]] | None

    def validations(self, protocol: str) -> Sequence[Mapping[str, float]]:
        """Return the validation metrics of each checkpoint."""
        if protocol == "standard":
            return [each.metrics for each in self.history.validations]
        return self.checkpoints or []


@dataclass(frozen=True, eq=False)
class Row:
    """An arm with its results.

    Attributes:
        tuning: Each candidate's validation score, or None where no run of it finished.
        chosen: The index of the best candidate, which ``outcomes`` belong to.
        outcomes: By seed. A failed run has none.
        circuit: The diagnostics of the head's circuit, as text under their names.
    """

    arm: Arm
    tuning: Sequence[Spread | None]
    chosen: int
    outcomes: Mapping[int, Outcome]
    circuit: Mapping[str, str]

    @property
    def name(self) -> str:
        """What the report calls it."""
        return self.arm.name

    @property
    def first(self) -> Outcome:
        """The first seed's outcome, for what all seeds have in common."""
        return next(iter(self.outcomes.values()))

    @property
    def task(self) -> str:
        """The task that it was scored on."""
        return self.first.scores.labels["task"]

    @property
    def balances(self) -> list[float]:
        """The distinct balances that its seeds were scored with, by the standard protocol."""
        return sorted({each.scores.labels["balance"] for each in self.outcomes.values()})

    def scoring(self, protocols: Collection[str] = ("standard",)) -> dict[str, str]:
        """Return the task and, if it applies to one of these protocols, the balance, as text."""
        balance = {"Balance": " / ".join(f"{each:g}" for each in self.balances)}
        return {"Task": self.task} | (balance if "standard" in protocols else {})

    def metrics(self, protocol: str) -> dict[str, Spread]:
        """Return each metric over the seeds."""
        return _spreads([each.scores.metrics(protocol) for each in self.outcomes.values()])

    def by_predicate(self) -> dict[int, Spread]:
        """Return standard R@100 of each predicate that the split has."""
        return _spreads([each.scores.by_predicate() for each in self.outcomes.values()])

    def by_group(self, groups: Mapping[int, str]) -> dict[str, Spread]:
        """Return the mean of those recalls within each of `predicate_groups`."""
        seeds = []
        for outcome in self.outcomes.values():
            recalls = outcome.scores.by_predicate().items()
            members = {g: [r for i, r in recalls if groups[i] == g] for g in GROUPS}
            seeds.append({g: statistics.fmean(each) for g, each in members.items() if each})
        return _spreads(seeds)

    def trade_off(self) -> list[dict[str, Spread]]:
        """Return the balance, R@100 and mR@100 at each of `CURVE_BALANCES`."""
        curves = [each.scores.trade_off for each in self.outcomes.values()]
        return [_spreads(points) for points in zip(*curves, strict=True)]

    def costs(self) -> dict[str, Spread]:
        """Return sizes and times over the seeds."""
        seeds = []
        for outcome in self.outcomes.values():
            last = outcome.history.validations[-1]
            training = last.model_dump(include={"seconds", "cpu_seconds"}, exclude_none=True)
            seeds.append(outcome.scores.costs | {"steps": last.step} | training)
        return _spreads(seeds)

    @cached_property
    def resampled(self) -> dict[tuple[int, str], dict[str, np.ndarray]]:
        """Each metric's bootstrap samples, by seed and protocol. All rows draw the same images."""
        return {
            # Copies, because the views would keep every predicate's recalls in memory.
            (seed, protocol): {
                k: v.copy() for k, v in bootstrap(tallies, KS, protocol, RESAMPLES).items()
            }
            for seed, outcome in self.outcomes.items()
            for protocol, tallies in outcome.scores.tallies.items()
        }


@dataclass(frozen=True)
class Difference:
    """A row's metric minus a baseline's, as a mean over the seeds that both have.

    Attributes:
        low: With ``high``, the 95% percentile interval over resampled images. The trained models
            are held fixed in it, so it leaves out the variation between seeds.
        by_seed: The difference at each seed.
        clear: Whether the interval lies on one side of 0, and every seed on that side.
    """

    row: str
    baseline: str
    protocol: str
    metric: str
    difference: float
    low: float
    high: float
    by_seed: tuple[float, ...]
    clear: bool

    def __str__(self) -> str:
        return str(PairedDifference(self.difference, self.low, self.high, self.clear))


def compare(row: Row, baseline: Row, protocol: str, metric: str) -> Difference | None:
    """Return the paired difference, or None if the rows share no seed or lack the metric."""
    seeds = [seed for seed in row.outcomes if seed in baseline.outcomes]
    if not seeds or any(metric not in each.metrics(protocol) for each in (row, baseline)):
        return None
    plain, drawn = [], []
    for each in (row, baseline):
        plain.append(np.array([each.outcomes[s].scores.metrics(protocol)[metric] for s in seeds]))
        drawn.append(np.mean([each.resampled[s, protocol][metric] for s in seeds], axis=0))
    by_seed = (plain[0] - plain[1]).tolist()
    low, high = np.percentile(drawn[0] - drawn[1], [2.5, 97.5]).tolist()
    clear = min(low, *by_seed) > 0 or max(high, *by_seed) < 0
    mean = statistics.fmean(by_seed)
    return Difference(
        row.name, baseline.name, protocol, metric, mean, low, high, tuple(by_seed), clear
    )


def predicate_groups(counts: np.ndarray) -> dict[int, str]:
    """Cut the predicates into thirds by their training counts; the commonest comes first."""
    thirds = np.array_split(np.argsort(-counts[1:], kind="stable") + 1, len(GROUPS))
    return {i: group for group, third in zip(GROUPS, thirds, strict=True) for i in third.tolist()}


def _spreads(seeds: Sequence[Mapping[Any, float]]) -> dict[Any, Spread]:
    shared = [key for key in seeds[0] if all(key in each for each in seeds)]
    return {key: Spread.of(each[key] for each in seeds) for key in shared}
