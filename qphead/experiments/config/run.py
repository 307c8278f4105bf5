"""One run's settings, put together from defaults, a preset, a TOML file and overrides."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from qphead.experiments.config.calibration import CalibrationConfig
from qphead.experiments.config.heads import HeadConfig, QuantumHeadConfig
from qphead.experiments.config.models import CFENConfig, ModelConfig
from qphead.experiments.config.presets import MODEL_DEFAULTS, PAPER_SETTINGS, PRESETS
from qphead.experiments.config.schema import Schema, Settings, read_toml
from qphead.experiments.config.section import Section
from qphead.experiments.runs.history import Goal
from sgg_backbone.features.networks import NetworkName
from sgg_backbone.graphs import MAX_BOXES
from sgg_backbone.training.trainer import Recipe


class Config(Section):
    """All that decides a run, but for its data.

    Attributes:
        task: What is given: boxes and labels (PredCls), boxes (SGCls) or the photo alone (SGDet).
        features: The extractor of visual features. SGCls and SGDet get the default if need be.
        detector: For SGDet, a detector or a JSON file of detections; None for the default.
        max_detections: How many of a detector's boxes an image keeps.
        seed: For the first weights, the order of images, background pairs and dropout.
        balance: The weight of mean recall against recall in the scores; "auto" picks it on
            validation. See `sgg_backbone.inference.scores.predicate_scores`.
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
    relational_nms: bool = True
    backend: str = "exact"
    start_from: str | None = None
    frozen_backbone: str | None = None
    model: ModelConfig = Field(default=CFENConfig(), discriminator="name")
    head: HeadConfig = Field(default=QuantumHeadConfig(), discriminator="name")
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
    def _one_spelling(cls, name: Any, info: ValidationInfo) -> Any:
        if not isinstance(name, str | Path):
            return name
        if info.field_name == "detector" and info.data.get("task", "sgdet") != "sgdet":
            raise ValueError("is for SGDet. Add --task sgdet, or leave it out.")
        return str(NetworkName.parse(name))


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
        overrides: Nested as in a file, or with dotted keys: ``{"head.num_qubits": 6}``.
        file: A TOML file with the keys of `Config`.
        paper: Use the widths and optimiser of the paper that the model comes from.
        preset: A name in `PRESETS`, in any letter case.
        base: What to start from, in place of the defaults.
    """
    start = base.model_dump() if base else {"model": "cfen", "head": "quantum"}
    below, written = (
        [start, _preset(preset) if preset else {}],
        read_toml(Path(file)) if file else {},
    )
    try:
        # Joined first, so that a file's section with no name is for the kind that an option names.
        own = SCHEMA.combine(written, overrides or {})
        model = SCHEMA.validate(SCHEMA.combine(*below, own)).model.name
        defaults = {} if base else MODEL_DEFAULTS.get(model, {})
        if paper and model not in PAPER_SETTINGS:
            raise ValueError(f"There are no paper settings for the {model} model.")
        papers = PAPER_SETTINGS[model] if paper else {}
        return SCHEMA.validate(SCHEMA.combine(defaults, *below, papers, own))
    except ValueError as error:
        source = f" (from {file} and the options)" if file else ""
        raise ValueError(f"Bad settings{source}: {error}") from None


def _preset(name: str) -> Settings:
    for known, settings in PRESETS.items():
        if known.casefold() == name.strip().casefold():
            return settings
    raise ValueError(f"There is no preset {name!r}. Choose one of {', '.join(PRESETS)}.")
