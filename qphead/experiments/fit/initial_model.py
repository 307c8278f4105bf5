"""A run's model before training: new, or with the weights of an earlier run."""

from pathlib import Path

from qphead.experiments.config.calibration import Notify
from qphead.experiments.config.run import Config
from qphead.experiments.fit.data import TrainingData, source_runs
from qphead.experiments.runs.model import build_backbone
from qphead.experiments.runs.run_folder import RunFolder
from qphead.head import QPHead
from sgg_backbone.io.errors import DataError
from sgg_backbone.models import Backbone


def initial_model(config: Config, out: Path, data: TrainingData, notify: Notify) -> Backbone:
    """Return the model of the run in ``out``, on its backend and with its initial weights."""
    try:
        model = build_backbone(config, data.statistics, data.plausible)
    except RuntimeError as error:  # Torch has no narrower class for a failed allocation.
        raise ValueError(f"The model cannot be built, so choose smaller widths: {error}") from error
    if config.start_from is not None:
        _copy_weights(RunFolder(config.start_from), model, config, data, with_head=True)
    if config.frozen_backbone is not None:
        if not config.model.has_head:
            raise ValueError(
                f"The {config.model.name} model has no head to train on a frozen backbone."
            )
        _copy_weights(RunFolder(source_runs(config, out)[-1]), model, config, data, with_head=False)
    if config.backend != "exact":
        if not isinstance(model.head, QPHead):
            raise ValueError(f"The backend {config.backend!r} is for quantum heads. Leave it out.")
        model.head = model.head.with_backend(config.backend)
    if model.calibration is not None:
        model.calibration.transfer = config.calibration.build_transfer(
            model.calibration.table, data.vocabulary, notify
        )
    return model


def _copy_weights(
    source: RunFolder, model: Backbone, config: Config, data: TrainingData, with_head: bool
) -> None:
    """Load an earlier run's selected weights into ``model``, if its settings and names fit."""
    keys = ("model", "head", "features") if with_head else ("model", "features")
    changed = {key.partition(".")[0] for key in source.config().differences(config, edits=False)}
    both = source.config(), config
    if all(each.features for each in both) and not all(each.reads_photos for each in both):
        changed.discard("features")  # Other data has another feature file; its signature counts.
    if changed.intersection(keys) or source.vocabulary() != data.vocabulary:
        raise ValueError(
            f"{'Fine-tuning' if with_head else 'Freezing'} {source.path} needs its own "
            f"{', '.join(keys)} and vocabulary. Leave their options out, and start from runs "
            "that have the same classes and predicates."
        )
    data.require_same_features(source)
    weights, *_ = source.checkpoint()
    if not with_head:
        weights = {key: each for key, each in weights.items() if not key.startswith("head.")}
        weights |= model.head.state_dict(prefix="head.")
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise DataError(
            f"{source.weights_file} does not fit this model and data: {error}"
        ) from None
