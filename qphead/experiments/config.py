"""One run's settings, put together from defaults, a preset, a TOML file and overrides."""

import difflib
import json
import tomllib
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, ValidationError, ValidationInfo, field_validator

from qphead.experiments.calibration import CalibrationConfig
from qphead.experiments.heads import HeadConfig, QuantumHeadConfig
from qphead.experiments.history import Goal
from qphead.experiments.models import CFENConfig, ModelConfig
from qphead.experiments.presets import MODEL_DEFAULTS, PAPER_SETTINGS, PRESETS, Settings
from qphead.experiments.section import Section
from sgg_backbone.features.networks import NetworkName
from sgg_backbone.graphs import MAX_BOXES
from sgg_backbone.training import Recipe

_DEFAULT_NAMES = {"model": {"name": "cfen"}, "head": {"name": "quantum"}}


class Config(Section):
    """All that decides a run, but for its data.

    Attributes:
        task: What is given: boxes and labels (PredCls), boxes (SGCls) or the photo alone (SGDet).
        features: The extractor of visual features. SGCls and SGDet get the default if need be.
        detector: For SGDet, a detector or a JSON file of detections; None for the default.
        max_detections: How many of a detector's boxes an image keeps.
        seed: For the first weights, the order of images, background pairs and dropout.
        balance: The weight of mean recall against recall in the scores; "auto" picks it on
            validation. See `sgg_backbone.scoring.predicate_scores`.
        select_by: Validation selects by the harmonic mean of R@100 and this recall at 100.
        relational_nms: Apply `sgg_backbone.relational_nms` to every prediction.
        backend: What a quantum head is trained and validated on: "exact", or a device's
            noise-aware model, such as "noisy_fez". A run is always loaded on the exact backend.
        start_from: A run whose weights are the first ones, to fine-tune it.
        frozen_backbone: A run whose backbone is kept as it is, while a new head is trained on its
            cached pair features. A relative path starts in the folder that holds this run.
    """

    task: Literal["predcls", "sgcls", "sgdet"] = "predcls"
    features: str | None = None
    detector: str | None = None
    max_detections: int = Field(default=32, gt=1, le=MAX_BOXES // 2)
    seed: int = Field(default=0, ge=0, lt=2**63)
    balance: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    select_by: Goal = "mR"
    relational_nms: bool = False
    backend: str = Field(default="exact", pattern=r"^(exact|noisy_\w+)$")
    start_from: str | None = None
    frozen_backbone: str | None = None
    model: ModelConfig = Field(default=CFENConfig(), discriminator="name")
    head: HeadConfig = Field(default=QuantumHeadConfig(), discriminator="name")
    calibration: CalibrationConfig = CalibrationConfig()
    training: Recipe = Recipe()

    @field_validator("features", "detector", mode="before")
    @classmethod
    def _one_spelling(cls, name: Any, info: ValidationInfo) -> Any:
        if not isinstance(name, str | Path):
            return name
        if str(name).strip().lower() == "none":
            return None
        if info.field_name == "detector" and info.data.get("task", "sgdet") != "sgdet":
            raise ValueError("is for SGDet. Add --task sgdet, or leave it out.")
        return str(NetworkName.parse(name))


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
        overrides: Nested as in a file, or with dotted keys: ``{"head.num_qubits": 6}``.
        file: A TOML file with the keys of `Config`.
        paper: Use the widths and optimiser of the paper that the model comes from.
        preset: A name in `PRESETS`, in any letter case.
        base: What to start from, in place of the defaults.
    """
    below = [base.model_dump() if base else _DEFAULT_NAMES, _preset(preset) if preset else {}]
    # Joined first, so that a file's section with no name is for the kind that an option names.
    own = _overlay(_nest(read_toml(Path(file))) if file else {}, _nest(overrides or {}))
    try:
        model = Config.model_validate(reduce(_overlay, [*below, own])).model.name
        defaults = {} if base else MODEL_DEFAULTS.get(model, {})
        if paper and model not in PAPER_SETTINGS:
            raise ValueError(f"There are no paper settings for the {model} model.")
        layers = [defaults, *below, PAPER_SETTINGS[model] if paper else {}, own]
        return Config.model_validate(reduce(_overlay, layers))
    except ValidationError as error:
        source = f" (from {file} and the options)" if file else ""
        raise ValueError(f"Bad settings{source}: {_explain(error)}") from None


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield nested settings as dotted keys with their values."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _nest(settings: Mapping[str, Any]) -> Settings:
    """Undo `flatten`. ``head = "mlp"`` is short for ``head.name = "mlp"``."""
    nested: Settings = {}
    for key, value in flatten(settings):
        for part in reversed([key, "name"] if key in _DEFAULT_NAMES else key.split(".")):
            value = {part: value}
        nested = _merge(nested, value)
    return nested


def _overlay(old: Settings, new: Settings) -> Settings:
    """Put one source over another. A length in steps also replaces an earlier one in epochs."""
    training = new.get("training")
    if isinstance(training, dict) and training.get("steps") is not None:
        new = new | {"training": {"epochs": None} | training}
    return _merge(old, new)


def _merge(old: Settings, new: Settings) -> Settings:
    # One kind of head or model does not understand another's settings.
    if "name" in old and new.get("name", old["name"]) != old["name"]:
        return new
    merged = old | new
    for key in old.keys() & new.keys():
        if isinstance(old[key], dict) and isinstance(new[key], dict):
            merged[key] = _merge(old[key], new[key])
    return merged


def _preset(name: str) -> Settings:
    for known, settings in PRESETS.items():
        if known.casefold() == name.strip().casefold():
            return settings
    raise ValueError(f"There is no preset {name!r}. Choose one of {', '.join(PRESETS)}.")


def read_toml(path: Path) -> Settings:
    """Return the content of a TOML file in UTF-8, -16 or -32."""
    content = path.read_bytes()
    try:
        return tomllib.loads(content.decode(json.detect_encoding(content)))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None


def _explain(error: ValidationError) -> str:
    """Name each bad key once, as the user would write it, with the nearest known one."""
    known = list(dict(flatten(Config().model_dump())))
    for section, kinds in (("model", ModelConfig), ("head", HeadConfig)):
        known += [f"{section}.{key}" for kind in get_args(kinds) for key in kind.model_fields]
    problems: dict[str, str] = {}
    for problem in error.errors():
        path = list(map(str, problem["loc"]))
        # Pydantic puts the member of a union that it tried second in the path.
        member = path.pop(1) if len(path) > 1 and path[0] in (*_DEFAULT_NAMES, "balance") else ""
        key = ".".join(path)
        if problem["type"] == "union_tag_invalid":
            text = "is {tag!r}, but must be one of {expected_tags}.".format(**problem["ctx"])
        elif problem["type"] == "value_error":
            text = str(problem["ctx"]["error"])
        elif problem["type"] != "extra_forbidden":
            text = f"is {problem['input']!r}: {problem['msg']}."
        elif key in known:
            text = f"is not a setting of the {member} {path[0]}."
        else:
            by_name = {full.rpartition(".")[2]: full for full in known}
            near = difflib.get_close_matches(path[-1], by_name, n=1)
            text = "is not a setting." + (f" Did you mean {by_name[near[0]]}?" if near else "")
        problems.setdefault(key, f"{key} {text}")
    return " ".join(problems.values())
