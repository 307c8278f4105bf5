"""The model as training finds it: new, fine-tuned from a run, or a new head on a run's backbone."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from qphead.experiments.config.calibration import Notify
from qphead.experiments.config.run import Config
from qphead.experiments.inputs.splits import require_same_features
from qphead.experiments.runs.model import build_backbone, load
from qphead.experiments.runs.run_folder import RunFolder
from qphead.experiments.runs.seen_images import SeenImages, rebuilt
from qphead.head import QPHead
from sgg_backbone.data import Dataset, Scenes, Vocabulary
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.models import Backbone
from sgg_backbone.training.head_only import HeadOnly, PairFeatures

# A search trains many heads on one backbone, so the last one's features are kept.
_last_features: dict[str, PairFeatures] = {}


def source_runs(config: Config, out: Path) -> list[Path]:
    """Return the folders of the runs that the run in ``out`` takes weights from, in that order."""
    paths = [] if config.start_from is None else [Path(config.start_from)]
    if config.frozen_backbone is not None:
        paths.append(out.resolve().parent / Path(config.frozen_backbone).expanduser())
    return paths


def seen_images(config: Config, sources: Sequence[Path], dataset: Dataset) -> SeenImages:
    """Return the images that a run on ``dataset`` learns from, with those of its ``sources``."""
    seen = SeenImages.of(dataset, config.features is not None)
    for source in map(RunFolder, sources):
        earlier = source.seen_images() or rebuilt(dataset, source.config(), source.fingerprint())
        seen = seen.after(earlier)
    return seen


def first_model(
    config: Config,
    out: Path,
    statistics: TrainingStatistics,
    vocabulary: Vocabulary,
    plausible: Tensor | None,
    notify: Notify,
) -> Backbone:
    """Return the model of the run in ``out``: on its backend, and with its first weights."""
    try:
        model = build_backbone(config, statistics, plausible)
    except RuntimeError as error:  # Torch has no narrower class for a failed allocation.
        raise ValueError(f"The model cannot be built, so choose smaller widths: {error}") from error
    if config.start_from is not None:
        keys = ("model", "head", "features")
        source = _source(config.start_from, "Fine-tuning", keys, config, vocabulary, statistics)
        model.load_state_dict(source.state_dict())
    if config.frozen_backbone is not None:
        if config.model.name == "frequency":
            raise ValueError("The frequency table has no head to train on a frozen backbone.")
        path = source_runs(config, out)[-1]
        source = _source(path, "Freezing", ("model", "features"), config, vocabulary, statistics)
        source.head = model.head
        model.load_state_dict(source.state_dict())
    if config.backend != "exact":
        if not isinstance(model.head, QPHead):
            raise ValueError(f"The backend {config.backend!r} is for quantum heads. Leave it out.")
        model.head = model.head.with_backend(config.backend)
    if model.calibration is not None:
        table = model.calibration.table
        model.calibration.transfer = config.calibration.build_transfer(table, vocabulary, notify)
    return model


def head_only(model: Backbone, scenes: Scenes, config: Config, fingerprint: str) -> HeadOnly:
    """Return a model's head on its cached features of ``scenes``, from inputs with this hash."""
    inputs = config.model_dump_json(
        include={"model", "task", "features", "detector", "max_detections"}
    )
    digest = hashlib.sha256((fingerprint + inputs).encode())
    for name, weights in model.state_dict().items():
        if not name.startswith("head."):
            digest.update(weights.numpy(force=True).tobytes())
    if (key := digest.hexdigest()) not in _last_features:
        _last_features.clear()
        _last_features[key] = PairFeatures(model, scenes)
    return HeadOnly(model, _last_features[key])


def _source(
    run: str | Path,
    purpose: str,
    keys: Sequence[str],
    config: Config,
    vocabulary: Vocabulary,
    statistics: TrainingStatistics,
) -> Backbone:
    source = load(run)
    same = all(getattr(source.config, key) == getattr(config, key) for key in keys)
    if not same or source.vocabulary != vocabulary:
        raise ValueError(
            f"{purpose} {run} needs its own {', '.join(keys)} and vocabulary. Leave their options "
            "out, and use data with the same classes and predicates."
        )
    require_same_features(run, source.statistics, statistics)
    return source.backbone
