"""A study file: what to train, and which tables to make of it. docs/studies.md lists the keys."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from qphead.experiments.config.registry import BUILT_IN
from qphead.experiments.config.run import SCHEMA, Config
from qphead.experiments.config.schema import flatten, read_toml, suggestion, tidy
from qphead.experiments.config.section import Section

INFERENCE = "inference."


def _dotted(value: Any) -> Any:
    return tidy(flatten(value)) if isinstance(value, Mapping) else value


Dotted = Annotated[dict[str, Any], BeforeValidator(_dotted)]
Grid = Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(_dotted)]


class _Part(Section):
    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, content: Any) -> Any:
        return tidy(content.items()) if isinstance(content, Mapping) else content


class Inference(Section):
    """The settings under ``inference``. They change how a run is scored, so need no new run.

    Attributes:
        task: "predcls" gives the model the annotated labels, whatever it was trained for.
        tde: Rank by Total Direct Effect.
    """

    task: Literal["predcls", "sgcls", "sgdet"] | None = None
    balance: float | None = Field(default=None, ge=0, le=1)
    relational_nms: bool | None = None
    bonus: float | None = None
    tde: bool | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Return those of ``settings`` whose keys start with ``inference.``."""
        own = {k.removeprefix(INFERENCE): v for k, v in settings.items() if k.startswith(INFERENCE)}
        if isinstance(own.get("task"), str):
            own["task"] = own["task"].lower()
        try:
            return cls.model_validate(own)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(
                f"{INFERENCE}{problem['loc'][0]}: {problem['msg']}. The settings of inference are "
                f"{', '.join(cls.model_fields)}."
            ) from None

    def require_fit(self, config: Config) -> None:
        """Refuse, before any training, what a run with these settings cannot be scored with."""
        if self.task not in (None, "predcls", config.task):
            raise ValueError(
                f"a {config.task} run cannot be scored as {self.task}. Set task = {self.task!r}."
            )
        if self.bonus is not None and not config.calibration.enabled:
            raise ValueError(f"{INFERENCE}bonus needs a run with calibration.enabled = true.")
        if self.tde:
            config.model.require_counterfactual()


class Variant(_Part):
    """One thing to compare. Every other key is a setting of its runs, ``preset`` or ``paper``.

    Attributes:
        like: An earlier variant, whose settings this one starts from.
        frozen_backbone: Another variant. Only a head is trained, on that one's pair features.
        tune: Whether the study's ``tuning`` applies.
        grid: In place of the study's.
    """

    model_config = ConfigDict(extra="allow")

    like: str | None = None
    frozen_backbone: str | None = None
    tune: bool = True
    grid: Grid | None = None


class TableSpec(_Part):
    """A table with a row for each variant.

    Attributes:
        variants: By default all.
        columns: See `qphead.experiments.studies.reports.columns`.
        baseline: A variant. Each other row's metrics are compared with its.
    """

    title: str
    note: str = ""
    variants: tuple[str, ...] = ()
    columns: tuple[str, ...] = Field(default=("R@100", "mR@100", "F@100", "zR@100"), min_length=1)
    baseline: str | None = None


class CurvesSpec(_Part):
    """Validation recall over the checkpoints of some variants, and each metric's peak."""

    title: str
    note: str = ""
    variants: tuple[str, ...] = Field(min_length=1)


class Study(_Part):
    """Variants × grid × seeds.

    Attributes:
        settings: For every run.
        schedule: The same, but left out where the papers' own settings are asked for.
        grid: Settings with several values. Each combination gets its own rows.
        tuning: The same, but each row keeps only the combination that is best on validation.
        highlight: The variants that the figures show; by default the first ones.
        plausibility: The title of a table that compares ways to rank unseen triplets.
    """

    title: str = "Study"
    description: str = ""
    seeds: tuple[Annotated[int, Field(ge=0)], ...] = Field(default=(0, 1, 2), min_length=1)
    settings: Dotted = Field(default_factory=dict)
    schedule: Dotted = Field(default_factory=dict)
    grid: Grid = Field(default_factory=dict)
    tuning: Grid = Field(default_factory=dict)
    variants: dict[str, Variant] = Field(default={"": Variant()}, min_length=1)
    tables: tuple[TableSpec, ...] = ()
    curves: tuple[CurvesSpec, ...] = ()
    highlight: tuple[str, ...] = ()
    plausibility: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError(f"seeds must differ, but are {list(self.seeds)}")
        if any(key.startswith(INFERENCE) for key in self.tuning):
            raise ValueError("tuning compares runs, so settings of inference belong under grid")
        for place, (name, variant) in enumerate(self.variants.items()):
            if variant.like not in (None, *list(self.variants)[:place]):
                raise ValueError(f"{name!r} is like {variant.like!r}, which is no earlier variant")
        sources = [each.frozen_backbone for each in self.variants.values()]
        named = [*self.highlight, *sources, *(table.baseline for table in self.tables)]
        named += [name for table in self.tables for name in table.variants]
        named += [name for curves in self.curves for name in curves.variants]
        for each in named:
            if each is not None:
                self.variant(each)
        return self

    @cached_property
    def variant_settings(self) -> dict[str, dict[str, Any]]:
        """Each variant's settings, with dotted keys, over those of the one that it is like."""
        settings: dict[str, dict[str, Any]] = {}
        for name, variant in self.variants.items():
            inherited = {} if variant.like is None else settings[variant.like]
            settings[name] = SCHEMA.combine(inherited, variant.model_extra or {})
        return settings

    def variant(self, name: str) -> Variant:
        """Return a variant, or say which ones there are."""
        if name not in self.variants:
            known = ", ".join(map(repr, self.variants))
            raise ValueError(f"there is no variant {name!r}, only {known}")
        return self.variants[name]


def read_study(study: str | Path | Mapping[str, Any], **changes: Any) -> Study:
    """Return a checked study from a built-in name, a TOML file or that file's content."""
    source = "The study"
    if isinstance(study, Mapping):
        content = tidy(study.items())
    else:
        path = Path(study).expanduser()
        source = str(path if path.is_file() else study)
        if not path.is_file() and source.strip().lower() not in BUILT_IN:
            raise FileNotFoundError(
                f"{source!r} is no file and no built-in study. Give a TOML file, or one of "
                f"{', '.join(BUILT_IN)}."
            )
        path = path if path.is_file() else BUILT_IN[source.strip().lower()]
        content = {"title": path.stem} | tidy(read_toml(path).items())
    try:
        return Study.model_validate(content | changes)
    except ValidationError as error:
        raise ValueError(f"{source}: {' '.join(map(_explain, error.errors()))}") from None


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        near = suggestion(key, [*Study.model_fields, *TableSpec.model_fields])
        return f"{key} is not a key of a study.{near or ' Settings go under [settings].'}"
    text = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {text}." if key else f"{text}."
