"""Expanding a study into its table rows and training runs. Equal settings share one run."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product
from typing import Any

from qphead.experiments.config.run import SCHEMA, Config, configure
from qphead.experiments.inputs.splits import with_data_defaults
from qphead.experiments.studies.spec import INFERENCE, Inference, Study, Variant
from sgg_backbone.data import Dataset

MAX_RUNS = 5000


@dataclass(frozen=True)
class Run:
    """One training run, with the name of its folder."""

    name: str
    config: Config


@dataclass(frozen=True)
class Candidate:
    """One point of the tuning grid, with a run for each seed."""

    settings: Mapping[str, Any]
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class Arm:
    """A variant at one point of the grid: a row of the tables."""

    variant: str
    point: str
    candidates: tuple[Candidate, ...]
    inference: Inference

    @property
    def name(self) -> str:
        """What the report calls it."""
        return _join(self.variant, self.point) or "defaults"


class Design:
    """The arms of a study, and every run that they need.

    Args:
        study: The variants, the grids and the seeds.
        dataset: Decides the default networks of SGCls and SGDet.
        existing: The runs already in the folder, by name. One that fits is used again.
        taken: Further names that a new run must not get.
        overrides: Settings that win over all of the study's.
        paper: Use each model's settings from its paper in place of the study's schedule.
        only: The variants to keep; by default all.
    """

    def __init__(
        self,
        study: Study,
        dataset: Dataset,
        existing: Mapping[str, Config],
        taken: Collection[str] = (),
        *,
        overrides: Mapping[str, Any],
        paper: bool = False,
        only: Sequence[str] = (),
    ) -> None:
        self.study, self._overrides, self._paper = study, SCHEMA.dotted(overrides), paper
        self._dataset = dataset
        variants = study.variant_settings.items()
        heads = {name: (own | self._overrides).get("head.name") for name, own in variants}
        self._lacking = {k: SCHEMA.lacked_by(v) if v else set() for k, v in heads.items()}
        # A default that is newer than the folder's runs must not replace them, nor set a further
        # seed or variant apart from them.
        implied = [config.implied_settings() for config in existing.values()]
        self._shared = SCHEMA.combine(*implied, study.settings, {} if paper else study.schedule)
        self._names = {config.model_dump_json(): name for name, config in existing.items()}
        # A head's run refers to its backbone by name, so a deleted backbone's name is not reused.
        self._taken = {*existing, *taken, *(each.frozen_backbone for each in existing.values())}
        self.runs: dict[str, Run] = {}
        chosen = {name: study.variant(name) for name in only or study.variants}
        size = len(study.seeds) * sum(
            math.prod(map(len, [*self._grid(each).values(), *self._tuning(each).values()]))
            for each in chosen.values()
        )
        if size > MAX_RUNS:
            raise ValueError(f"A study may have {MAX_RUNS:,} runs, but this one has {size:,}.")
        self._require_distinct(chosen)
        self.arms = [
            self._arm(name, variant, point)
            for name, variant in chosen.items()
            for point in _points(self._grid(variant))
        ]
        if len({arm.name for arm in self.arms}) < len(self.arms):
            raise ValueError("Two rows of the study have one name. Is a grid value given twice?")

    def _require_distinct(self, variants: Mapping[str, Variant]) -> None:
        """Refuse overrides that would put one variant's results under another's name."""
        first: dict[str, str] = {}
        for name, variant in variants.items():
            own = self.study.variant_settings[name]
            left = sorted(SCHEMA.combine(own, self._overrides).items())
            other = first.setdefault(repr((left, variant.frozen_backbone)), name)
            theirs = self.study.variant_settings[other]
            if keys := [key for key in self._overrides if own.get(key) != theirs.get(key)]:
                raise ValueError(
                    f"{other!r} and {name!r} differ in {keys[0]} alone, so it cannot be set for "
                    "all runs. Choose variants with --only, or change a copy of the study."
                )

    def _grid(self, variant: Variant) -> Mapping[str, list[Any]]:
        return self.study.grid if variant.grid is None else variant.grid

    def _tuning(self, variant: Variant) -> Mapping[str, list[Any]]:
        return self.study.tuning if variant.tune else {}

    def _arm(self, name: str, variant: Variant, point: dict[str, Any]) -> Arm:
        try:
            candidates = tuple(
                Candidate(
                    tuned, tuple(self._run(name, point | tuned, seed) for seed in self.study.seeds)
                )
                for tuned in _points(self._tuning(variant))
            )
            inference = Inference.of(self._settings(name, point))
            for candidate in candidates:
                inference.require_fit(candidate.runs[0].config)
            return Arm(name, describe(point), candidates, inference)
        except ValueError as error:
            raise ValueError(f"{_join(name, describe(point)) or 'The study'}: {error}") from None

    def _settings(self, name: str, varied: dict[str, Any]) -> dict[str, Any]:
        if clash := SCHEMA.dotted(varied).keys() & self._overrides.keys():
            raise ValueError(f"the study varies {min(clash)}, so it cannot be set for all runs.")
        # An ansatz, say, goes to the variants whose head has one. If none has, it is refused.
        skipped = self._lacking[name] - set.intersection(*self._lacking.values())
        skipped = set() if "head.name" in SCHEMA.dotted(varied) else skipped
        overrides = {key: value for key, value in self._overrides.items() if key not in skipped}
        return SCHEMA.combine(self._shared, self.study.variant_settings[name], varied, overrides)

    def _run(self, name: str, varied: dict[str, Any], seed: int) -> Run:
        variant = self.study.variant(name)
        settings = _of_training(self._settings(name, varied))
        if "seed" in settings:
            raise ValueError("a study takes a list of seeds, such as seeds = [0, 1, 2], not seed.")
        source = None
        if variant.frozen_backbone is not None:
            source = self._source(variant.frozen_backbone, varied, seed)
            settings["frozen_backbone"] = source.name
        preset, paper = settings.pop("preset", None), settings.pop("paper", self._paper)
        if not isinstance(paper, bool) or not isinstance(preset, str | None):
            raise ValueError(
                f"preset must be a name and paper true or false, not {preset!r}, {paper!r}."
            )
        config = configure(settings | {"seed": seed}, preset=preset, paper=paper)
        config = with_data_defaults(config, self._dataset)
        backbone = source.config if source else config
        if (config.model, config.features) != (backbone.model, backbone.features):
            raise ValueError(
                "its model and features must be those of its backbone, "
                f"{variant.frozen_backbone!r}. Put them under [settings], or use like."
            )
        key = config.model_dump_json()
        if key not in self._names:
            self._names[key] = self._free_name(_join(name, describe(_of_training(varied))), seed)
        return self.runs.setdefault(self._names[key], Run(self._names[key], config))

    def _source(self, name: str, varied: dict[str, Any], seed: int) -> Run:
        """Return the run whose backbone is frozen: one for all heads and training settings."""
        source = self.study.variant(name)
        if source.frozen_backbone is not None or self._tuning(source):
            raise ValueError(
                f"the backbone of {name!r} must be one plain run. Give that variant tune = false "
                "and no frozen_backbone."
            )
        own = self._grid(source)
        return self._run(name, {key: varied[key] for key in own if key in varied}, seed)

    def _free_name(self, label: str, seed: int) -> str:
        stem = re.sub(r"[^a-z0-9]+", "-", label.lower()).strip("-")[:80] or "run"
        names = (f"{stem}-seed{seed}" + (f"-{n}" if n > 1 else "") for n in count(1))
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name


def describe(settings: Mapping[str, Any]) -> str:
    """Write settings as ``key=value, …``."""
    return ", ".join(f"{k.removeprefix(INFERENCE)}={value_text(v)}" for k, v in settings.items())


def value_text(value: Any) -> str:
    """Write a setting's value as a TOML file has it, without quotes."""
    value = plain_value(value)
    return value if isinstance(value, str) else json.dumps(value)


def plain_value(value: Any) -> Any:
    """Return a setting's value for JSON, where a class, a function or a circuit is its name."""
    return json.loads(json.dumps(value, default=_name_of))


def _name_of(thing: Any) -> str:
    return getattr(thing, "__name__", None) or str(getattr(thing, "name", thing))


def _of_training(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.startswith(INFERENCE)}


def _points(grid: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _join(variant: str, point: str) -> str:
    return f"{variant} ({point})" if variant and point else variant or point
