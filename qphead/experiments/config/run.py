"""One run's settings, put together from defaults, a preset, a TOML file and overrides."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union

from pydantic import Field, ValidationInfo, field_validator

from qphead.experiments.config.calibration import CalibrationConfig
from qphead.experiments.config.heads import DEFAULT_HEAD
from qphead.experiments.config.models import DEFAULT_MODEL
from qphead.experiments.config.own.code import OwnCode
from qphead.experiments.config.own_parts import (
    CircuitHeadConfig,
    CustomHeadConfig,
    CustomModelConfig,
)
from qphead.experiments.config.parts import HeadConfig, ModelConfig
from qphead.experiments.config.registry import HEADS, MODELS
from qphead.experiments.config.schema import Schema, flatten, read_toml
from qphead.experiments.config.section import Goal, Section, Settings
from sgg_backbone.features.networks import NetworkName
from sgg_backbone.graphs import MAX_BOXES
from sgg_backbone.training.trainer import Recipe

_log = logging.getLogger(__name__)

PRESETS: dict[str, Settings] = {
    name: preset for model in MODELS.values() for name, preset in model.presets.items()
}
# The keywords and options that give a user's own part, and the settings that they stand for.
PARTS = {
    "model": "model.name",
    "head": "head.name",
    "inputs": "head.inputs",
    "encoding": "head.encoding",
    "ansatz": "head.ansatz",
}
_BY_TASK = ("false_positives", "label_context")

if TYPE_CHECKING:
    _AnyModel = ModelConfig
    _AnyHead = HeadConfig
else:
    _AnyModel = Union[*MODELS.values(), CustomModelConfig]
    _AnyHead = Union[*HEADS.values(), CircuitHeadConfig, CustomHeadConfig]


class Config(Section):
    """All settings of a run.

    Attributes:
        task: What is given: boxes and labels (PredCls), boxes (SGCls) or the photo alone (SGDet).
        features: The extractor of visual features, or a feature file. SGCls and SGDet get the
            default extractor if need be.
        detector: For SGDet, a detector or a JSON file of detections; None for the default.
        max_detections: How many of a detector's boxes an image keeps.
        false_positives: For SGDet, how many detections that match no annotation join each training
            image. `configure` sets it by the task; a stored run that lacks it had none.
        label_context: For SGCls and SGDet, the weight of the labels that the model decodes from its
            context, against the labeller's. `configure` sets it too.
        seed: For the initial weights, the order of images, background pairs and dropout.
        balance: The weight of mean recall against recall in the scores; "auto" picks it on
            validation. See `sgg_backbone.inference.scores.predicate_scores`.
        select_by: Validation selects by the harmonic mean of R@100 and this recall at 100.
        relational_nms: Apply `sgg_backbone.relational_nms` to every prediction.
        backend: What a quantum head is trained and validated on: "exact", or a device's
            noise-aware model, such as "noisy_fez". A run is always loaded on the exact backend.
        start_from: A run to fine-tune, which gives the initial weights.
        frozen_backbone: A run whose backbone is kept as it is, while a new head is trained on its
            cached pair features. A relative path starts in the folder that holds this run.
    """

    task: Literal["predcls", "sgcls", "sgdet"] = "predcls"
    features: str | None = None
    detector: str | None = None
    max_detections: int = Field(default=32, gt=1, le=MAX_BOXES // 2)
    false_positives: int = Field(default=0, ge=0)
    label_context: float = Field(default=0.0, ge=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**63)
    balance: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    select_by: Goal = "mR"
    relational_nms: bool = True
    backend: str = "exact"
    start_from: str | None = None
    frozen_backbone: str | None = None
    model: _AnyModel = Field(default=MODELS[DEFAULT_MODEL](), discriminator="name")
    head: _AnyHead = Field(default=HEADS[DEFAULT_HEAD](), discriminator="name")
    calibration: CalibrationConfig = CalibrationConfig()
    training: Recipe = Recipe()

    @field_validator("backend")
    @classmethod
    def _differentiable(cls, name: str) -> str:
        if not re.fullmatch(r"exact|noisy_\w+", name.lower()):
            raise ValueError(
                f"is {name!r}, but training takes 'exact' or a device's noise-aware model, such "
                "as 'noisy_fez'. To try a trained run on a device, use `qphead hardware run`."
            )
        return name.lower()

    @field_validator("features", "detector", mode="before")
    @classmethod
    def _normalise(cls, name: Any, info: ValidationInfo) -> Any:
        if not isinstance(name, str | Path):
            return name
        if info.field_name == "detector" and info.data.get("task", "sgdet") != "sgdet":
            raise ValueError("is for SGDet. Add --task sgdet, or leave it out.")
        return str(NetworkName.parse(name))

    @property
    def reads_photos(self) -> bool:
        """Whether the features are extracted from the data's photos."""
        return self.features is not None and not NetworkName(self.features).is_feature_file

    @field_validator("false_positives", "label_context")
    @classmethod
    def _for_the_task(cls, value: float, info: ValidationInfo) -> float:
        tasks = ("sgdet",) if info.field_name == "false_positives" else ("sgcls", "sgdet")
        if value and info.data.get("task", "sgdet") not in tasks:
            raise ValueError(f"is for --task {' or '.join(tasks)}. Add that, or leave it out.")
        return value

    def implied_settings(self) -> Settings:
        """Return the settings that a stored run predates, with the values that it ran with."""
        keys = () if self.task == "predcls" else _BY_TASK
        return {key: getattr(self, key) for key in keys if key not in self.model_fields_set}

    def resuming(self, stored: "Config") -> "Config":
        """Return these settings, less the defaults that were added after ``stored`` was begun."""
        defaults, implied = _task_defaults(self), stored.implied_settings()
        kept = {key: value for key, value in implied.items() if getattr(self, key) == defaults[key]}
        return self.model_copy(update=kept)

    def own_code(self) -> dict[str, Any]:
        """Return the user's classes and functions in the settings, under their `PARTS` keywords."""
        return {
            part if key == "code" else key: value
            for part in ("model", "head")
            for key, value in getattr(self, part)
            if isinstance(value, OwnCode)
        }

    def require_code(self, run: object) -> None:
        """Refuse a stored run's settings unless the user has named its own code again."""
        missing = {part: code.name for part, code in self.own_code().items() if not code.given}
        if missing:
            options = " ".join(f"--{part} FILE.py:{name}" for part, name in missing.items())
            keywords = ", ".join(f"{part}={name}" for part, name in missing.items())
            raise ValueError(
                f"{run} needs your own {' and '.join(missing)}. A run folder holds no code, so "
                f"name it again: {options}, or {keywords} in Python."
            )

    def differences(self, other: "Config", edits: bool = True) -> dict[str, tuple[Any, Any]]:
        """Return both values of each setting that differs between two runs.

        With ``edits`` false, two versions of the same class or function count as equal.
        """
        own, theirs = (dict(flatten(each.model_dump())) for each in (self, other))
        pairs = {key: (own.get(key), theirs.get(key)) for key in own | theirs}
        for part in ("model", "head"):
            if own[f"{part}.name"] != theirs[f"{part}.name"]:  # Its other keys differ as a result.
                pairs = {k: v for k, v in pairs.items() if not re.match(rf"{part}\.(?!name$)", k)}
        return {
            key: (a, b)
            for key, (a, b) in pairs.items()
            if a != b and (edits or not (type(a) is type(b) is OwnCode and a.name == b.name))
        }

    def with_code(self, run: object, parts: Mapping[str, Any]) -> "Config":
        """Return a stored run's settings with its parts named again; see `PARTS` for the keys.

        Other parts than the run's are refused. Code that was edited since gives a warning.
        """
        if unknown := parts.keys() - PARTS.keys():
            raise TypeError(f"{min(unknown)!r} is no argument, and none of {', '.join(PARTS)}.")
        given = {PARTS[part]: value for part, value in parts.items() if value is not None}
        named = configure(given, base=self) if given else self
        for key, (old, new) in self.differences(named, edits=False).items():
            raise ValueError(
                f"{run} was trained with {key} {old!r}, not {new!r}. Give the run's own. Only "
                "Python code must be named again, so other options can be left out."
            )
        for old, _ in self.differences(named).values():
            _log.warning(f"The code of {old.name} has changed since {run} was trained.")
        return named


SCHEMA = Schema(Config)


def configure(
    overrides: Mapping[str, Any] | None = None,
    *,
    preset: str | None = None,
    paper: bool = False,
    file: str | Path | None = None,
    base: Config | None = None,
) -> Config:
    """Return a checked configuration. Each source wins over the ones listed after it.

    Args:
        overrides: Nested as in a file, or with dotted keys: ``{"head.num_qubits": 6}``. The
            model, head, encoding and ansatz may be your own objects, or ``"FILE.py:NAME"``, and the
            head may be a circuit or its file. docs/own-parts.md has examples.
        file: A TOML file with the keys of `Config`.
        paper: Use the widths and optimiser of the paper that the model comes from.
        preset: A name in `PRESETS`, in any letter case.
        base: What to start from, in place of the defaults.
    """
    start = base.model_dump() if base else {}
    below = [{} if base else {"model": DEFAULT_MODEL, "head": DEFAULT_HEAD}, _preset(preset)]
    written = read_toml(Path(file)) if file else {}
    try:
        # Merged first, so that a file's [head] section applies to the head that an option names.
        own = SCHEMA.combine(written, overrides or {})
        unset = dict.fromkeys(_BY_TASK, 0)
        draft = SCHEMA.validate(SCHEMA.combine(*below, own, unset, base=start))
        model = draft.model
        if paper and not model.paper:
            raise ValueError(f"There are no paper settings for the {model.name} model.")
        by_task = {} if base and base.task == draft.task else _task_defaults(draft)
        sources = by_task, {} if base else model.defaults, *below, model.paper if paper else {}, own
        return SCHEMA.validate(SCHEMA.combine(*sources, base=start))
    except ValueError as error:
        source = f" (from {file} and the options)" if file else ""
        raise ValueError(f"Bad settings{source}: {error}") from None


def _task_defaults(config: Config) -> Settings:
    """Return the defaults that follow from the task. They were chosen on held-out VRD photos."""
    decoded = config.task != "predcls" and config.model.decodes_labels()
    false_positives = config.task == "sgdet" and config.model.takes_false_positives
    return {
        "false_positives": config.max_detections if false_positives else 0,
        "label_context": 0.5 if decoded else 0.0,
    }


def _preset(name: str | None) -> Settings:
    if not name:
        return {}
    for known, settings in PRESETS.items():
        if known.casefold() == name.strip().casefold():
            return settings
    raise ValueError(f"There is no preset {name!r}. Choose one of {', '.join(PRESETS)}.")
