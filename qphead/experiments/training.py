"""A run from start to finish: train, validate, save, and go on after an interruption."""

import hashlib
import logging
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from qphead.experiments.calibration import Notify
from qphead.experiments.config import Config, flatten
from qphead.experiments.curves import draw_curves
from qphead.experiments.devices import choose_device
from qphead.experiments.history import History, Validation, contenders
from qphead.experiments.observing import prepare_training, training_data, with_networks
from qphead.experiments.run_folder import RunFolder, read_tensors, write_tensors
from qphead.experiments.trained import build_backbone, load
from qphead.head import QPHead
from sgg_backbone.data import Dataset, Scenes
from sgg_backbone.files import atomic_write
from sgg_backbone.inference import predict_logits
from sgg_backbone.models import Backbone, DivergedError
from sgg_backbone.scoring import measure
from sgg_backbone.statistics import TrainingStatistics
from sgg_backbone.training import Trainer, seeded

_log = logging.getLogger(__name__)

BALANCES = (0.0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# F peaks at R² / (R² + mR²), and on long-tailed data R is about twice mR.
USUAL_BALANCE = 0.8

Observer = Callable[[int, History], None]
"""Called with the number of steps taken and the history: after each step and each validation."""


def train(
    data: Dataset | str | Path,
    out: str | Path,
    config: Config | None = None,
    *,
    resume: bool = False,
    device: str | torch.device = "auto",
    observer: Observer = lambda step, history: None,
    notify: Notify = _log.info,
) -> History:
    """Train a model into the folder ``out``, which `qphead.load` opens, and return its history.

    Args:
        data: A data set or its path. Its test split is not touched.
        out: A folder that holds no run, unless ``resume`` is set.
        config: The settings; by default those of the run being resumed, or else the defaults.
        resume: If ``out`` holds a run, go on from its last validation. On a CPU, with the same
            number of threads, the result is bit for bit that of an unbroken run.
        device: "cpu", "cuda", "cuda:N" or "auto".
        observer: Told of the progress.
        notify: Told, in a sentence, of each stage that comes before the first step.
    """
    began = time.perf_counter()
    folder, device = RunFolder(out), choose_device(device)
    if not resume:
        folder.require_free()
    config = config or (folder.config() if folder.started else Config())

    # All that can refuse the input comes before the folder is made.
    dataset = training_data(data)
    config = with_networks(config, dataset)
    if resume and folder.started:
        _require_same_run(folder, config, dataset)
    scenes, statistics, labeller, val, val_seen = prepare_training(config, dataset, device)
    if resume and folder.started and folder.plausible_file.exists():
        plausible: Tensor | None = folder.plausible()
    else:
        plausible = config.calibration.find_plausible(statistics, dataset.vocabulary, notify)
    trainer = Trainer(
        _first_model(config, statistics, dataset, plausible, notify),
        scenes,
        config.training,
        num_predicates=statistics.num_predicates,
        seed=config.seed,
        device=device,
    )
    history = History(
        total_steps=trainer.total_steps, validation_images=len(val), select_by=config.select_by
    )

    with folder.writing():
        if resume and folder.started:
            history = _restore(folder, trainer, config, dataset) or history
        else:
            folder.require_free()
            folder.write_run(config, _fingerprint(dataset))
        if history.validations:
            began -= history.validations[-1].seconds
        else:
            folder.write_data(dataset.vocabulary, statistics)
            if labeller is not None:
                folder.write_labeller(labeller)
            if plausible is not None:
                folder.write_plausible(plausible)

        for stop in trainer.validation_steps[len(history.validations) :]:
            losses = []
            try:
                for loss in trainer.train_until(stop):
                    losses.append(loss)
                    observer(trainer.step, history)
                with seeded(config.seed):
                    balance, metrics = _validate(trainer.model, val_seen, val, statistics, config)
            except DivergedError as error:
                kept = f"The best checkpoint so far is in {folder.path}, ready to use. "
                raise DivergedError(
                    f"{error} {kept if history.validations else ''}Resuming would repeat this: "
                    f"train in a new folder, with a --learning-rate below "
                    f"{config.training.learning_rate:g}."
                ) from None
            validation = Validation(
                step=stop,
                epoch=stop / trainer.steps_per_epoch,
                loss=fmean(losses) if losses else None,
                seconds=time.perf_counter() - began,
                balance=balance,
                metrics=metrics,
            )
            history = history.model_copy(update={"validations": (*history.validations, validation)})
            _save(folder, trainer, history)
            observer(trainer.step, history)
        folder.resume_file.unlink(missing_ok=True)
    return history


def _first_model(
    config: Config,
    statistics: TrainingStatistics,
    dataset: Dataset,
    plausible: Tensor | None,
    notify: Notify,
) -> Backbone:
    """Return the model as training finds it: on its backend, and with its first weights."""
    model = build_backbone(config, statistics, plausible)
    if config.start_from is not None:
        source = load(config.start_from)
        same = all(
            getattr(source.config, key) == getattr(config, key)
            for key in ("model", "head", "features")
        )
        if not same or source.vocabulary != dataset.vocabulary:
            raise ValueError(
                f"Fine-tuning {config.start_from} needs its own model, head, features and "
                "vocabulary. "
                "Leave their options out, and use data with the same classes and predicates."
            )
        model.load_state_dict(source.backbone.state_dict())
    if config.backend != "exact":
        if not isinstance(model.head, QPHead):
            raise ValueError(f"The backend {config.backend!r} is for quantum heads. Leave it out.")
        model.head = model.head.with_backend(config.backend)
    if model.calibration is not None:
        model.calibration.transfer = config.calibration.build_transfer(
            model.calibration.table, dataset.vocabulary, notify
        )
    return model


def _validate(
    model: Backbone, seen: Scenes, scenes: Scenes, statistics: TrainingStatistics, config: Config
) -> tuple[float, dict[str, float]]:
    """Return a balance and its metrics: the usual one, unless another is clearly better."""
    balances = BALANCES if config.balance == "auto" else (config.balance,)
    evaluators = measure(
        predict_logits(model, seen), scenes, statistics, balances, nms=config.relational_nms
    )
    results = {b: evaluator.compute() for b, evaluator in zip(balances, evaluators, strict=True)}
    best = contenders(results.items(), len(scenes), config.select_by)
    balance = min(best, key=lambda b: abs(b - USUAL_BALANCE))
    return balance, {key: value for key, value in results[balance].items() if key != "protocol"}


def _save(folder: RunFolder, trainer: Trainer, history: History) -> None:
    """Write a validation's files.

    The last file written decides where a resumed run starts: the resume file, or at the end the
    history. A run killed before that repeats the stretch, and writes the same files again.
    """
    latest = history.validations[-1]
    weights, notes = trainer.model.state_dict(), {"step": latest.step, "balance": latest.balance}
    write_tensors(folder.checkpoint_file(latest.step), weights, notes)
    if latest is history.best:
        write_tensors(folder.weights_file, weights, notes)
    if history.total_steps:
        with atomic_write(folder.curves_file) as temporary:
            draw_curves(history).savefig(temporary, dpi=110)
    folder.write_history(history)
    if not history.finished:
        write_tensors(folder.resume_file, trainer.state_dict(), history.model_dump())


def _require_same_run(folder: RunFolder, config: Config, dataset: Dataset) -> None:
    stored, given = (dict(flatten(c.model_dump())) for c in (folder.config(), config))
    changes = [
        f"{key} is {value!r}, not {given[key]!r}"
        for key, value in stored.items()
        if given.get(key, value) != value
    ]
    if changes:
        raise ValueError(
            f"A run must resume with its own settings, but in {folder.path} {'; '.join(changes)}. "
            "Leave the options out, or train in a new folder."
        )
    if folder.fingerprint() != _fingerprint(dataset):
        raise ValueError(
            f"{dataset.source} is not the data that {folder.path} was started on. Resume with "
            "that data, or train in a new folder."
        )


def _restore(
    folder: RunFolder, trainer: Trainer, config: Config, dataset: Dataset
) -> History | None:
    """Check that this is the run in the folder, and load its last validation if it had one."""
    _require_same_run(folder, config, dataset)
    if folder.history_file.exists() and (history := folder.history()).finished:
        return history
    if folder.resume_file.exists():
        state, notes = read_tensors(folder.resume_file)
        trainer.load_state_dict(state)
        return History.model_validate(notes)
    return None


def _fingerprint(dataset: Dataset) -> str:
    """Hash the names and the training and validation splits, wherever their files lie."""
    digest = hashlib.sha256()
    digest.update("\n".join(dataset.vocabulary.classes + dataset.vocabulary.predicates).encode())
    for scenes in (dataset.split("train"), dataset.split("val")):
        arrays = [scenes.boxes, scenes.labels, scenes.box_offsets]
        arrays += [scenes.relations, scenes.relation_offsets]
        if scenes.features is not None:
            # Features can fill a disk; a thousand rows tell one extractor from another.
            arrays.append(scenes.features[:: len(scenes.features) // 1000 + 1])
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
