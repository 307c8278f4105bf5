"""A run from start to finish: train, validate, save, and go on after an interruption."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from qphead.experiments.config.calibration import Notify
from qphead.experiments.config.run import Config
from qphead.experiments.config.schema import flatten
from qphead.experiments.devices import choose_device
from qphead.experiments.fit.initial_model import first_model, head_only, seen_images, source_runs
from qphead.experiments.inputs.splits import (
    completed,
    prepare_training,
    require_same_features,
    training_data,
)
from qphead.experiments.runs.curves import draw_curves
from qphead.experiments.runs.fingerprints import fingerprint, input_fingerprints, same_everywhere
from qphead.experiments.runs.history import History, Validation, contenders
from qphead.experiments.runs.run_folder import RunFolder
from qphead.experiments.runs.storage import read_tensors, write_tensors
from sgg_backbone.data import Dataset, Scenes
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.inference.evaluate import measure_together
from sgg_backbone.inference.scores import measure
from sgg_backbone.io.files import atomic_write
from sgg_backbone.models import Backbone, DivergedError
from sgg_backbone.nn import distributed
from sgg_backbone.nn.distributed import on_first
from sgg_backbone.training.trainer import Trainer, seeded

_log = logging.getLogger(__name__)

BALANCES = (0.0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# F peaks at R² / (R² + mR²), and on long-tailed data R is about 1.5 times mR.
USUAL_BALANCE = 0.7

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

    Under ``torchrun``, the processes share each batch and each validation.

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
    if not isinstance(config, Config | None):
        raise TypeError(
            f"config must be a Config, not {type(config).__name__}. Make one with "
            'configure({"training.epochs": 10}), configure(preset="Q3") or configure(file=...).'
        )
    device = choose_device(device)
    distributed.join(device)
    if distributed.rank():
        observer, notify = (lambda step, history: None), (lambda text: None)
    with ExitStack() as cleanup:
        return _train(data, RunFolder(out), config, resume, device, observer, notify, cleanup)


def _train(
    data: Dataset | str | Path,
    folder: RunFolder,
    given: Config | None,
    resume: bool,
    device: torch.device,
    observer: Observer,
    notify: Notify,
    cleanup: ExitStack,
) -> History:
    """Only the first process touches the folder, so the others need not be able to see it."""
    began, cpu_began = time.perf_counter(), time.process_time()
    if not resume:
        on_first(folder.require_free)

    # All that can refuse the input comes before the folder is made.
    dataset = training_data(data)
    identity = fingerprint(dataset)
    config = on_first(lambda: completed(given or _stored_config(folder), dataset))
    inputs = input_fingerprints(dataset, config)
    same_everywhere((identity, inputs), dataset.source)
    same_run = partial(_require_same_run, folder, config, identity, inputs, dataset.source)
    on_first(lambda: same_run() if folder.started else None)
    sources = source_runs(config, folder.path)
    seen = seen_images(config, sources, dataset)
    scenes, statistics, labeller, val, val_seen = prepare_training(config, dataset, seen, device)
    if left_out := np.count_nonzero(dataset.split("val").relation_counts) - len(val):
        notify(f"Validation leaves out {left_out:,} images that the model is trained on.")
    for source in sources:
        statistics = statistics.after(RunFolder(source).statistics())
    plausible = on_first(
        lambda: (
            folder.plausible()
            if folder.started and folder.plausible_file.exists()
            else config.calibration.find_plausible(statistics, dataset.vocabulary, notify)
        )
    )
    model = first_model(config, folder.path, statistics, dataset.vocabulary, plausible, notify)
    model.to(device)
    frozen = config.frozen_backbone is not None
    trainer = Trainer(
        head_only(model, scenes, config, f"{identity} {inputs}") if frozen else model,
        scenes,
        config.training,
        num_predicates=statistics.num_predicates,
        seed=config.seed,
        device=device,
    )

    def claim() -> tuple[History | None, dict[str, Tensor]]:
        cleanup.enter_context(folder.writing())
        if resume and folder.started:
            same_run()
            if progress := _progress(folder):
                require_same_features(folder.path, folder.statistics(), statistics)
                return progress
        else:
            folder.require_free()
            folder.write_run(config, identity, inputs)
        folder.write_data(dataset.vocabulary, statistics, seen)
        if labeller is not None:
            folder.write_labeller(labeller)
        if plausible is not None:
            folder.write_plausible(plausible)
        return None, {}

    stored, state = on_first(claim)
    history = stored or History(
        total_steps=trainer.total_steps, validation_images=len(val), select_by=config.select_by
    )
    trainer.total_steps = history.total_steps  # A run keeps the length that it began with.
    if state:
        trainer.load_state_dict(state)
        began -= history.validations[-1].seconds
        cpu_began -= history.validations[-1].cpu_seconds or 0

    for stop in trainer.validation_steps[len(history.validations) :]:
        losses = []
        try:
            for loss in trainer.train_until(stop):
                losses.append(loss)
                observer(trainer.step, history)
            with seeded(config.seed):
                balance, metrics = _validate(model, val_seen, val, statistics, config)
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
            cpu_seconds=time.process_time() - cpu_began,
            balance=balance,
            metrics=metrics,
        )
        history = history.model_copy(update={"validations": (*history.validations, validation)})
        on_first(partial(_save, folder, model, trainer, history))
        observer(trainer.step, history)
    on_first(lambda: folder.resume_file.unlink(missing_ok=True))
    return history


def _stored_config(folder: RunFolder) -> Config:
    return folder.config() if folder.started else Config()


def _validate(
    model: Backbone, seen: Scenes, scenes: Scenes, statistics: TrainingStatistics, config: Config
) -> tuple[float, dict[str, float]]:
    """Return a balance and its metrics: the usual one, unless another is clearly better."""
    balances = BALANCES if config.balance == "auto" else (config.balance,)
    score = partial(measure, statistics=statistics, balances=balances, nms=config.relational_nms)
    evaluators = measure_together(model, seen, scenes, score)
    results = {b: evaluator.compute() for b, evaluator in zip(balances, evaluators, strict=True)}
    best = contenders(results.items(), len(scenes), config.select_by)
    balance = min(best, key=lambda b: abs(b - USUAL_BALANCE))
    return balance, {key: value for key, value in results[balance].items() if key != "protocol"}


def _save(folder: RunFolder, model: Backbone, trainer: Trainer, history: History) -> None:
    """Write a validation's files.

    The last file written decides where a resumed run starts: the resume file, or at the end the
    history. A run killed before that repeats the stretch, and writes the same files again.
    """
    latest = history.validations[-1]
    weights, notes = model.state_dict(), {"step": latest.step, "balance": latest.balance}
    write_tensors(folder.checkpoint_file(latest.step), weights, notes)
    if latest is history.best:
        write_tensors(folder.weights_file, weights, notes)
    if history.total_steps:
        with atomic_write(folder.curves_file) as temporary:
            draw_curves(history).savefig(temporary, dpi=110)
    folder.write_history(history)
    if not history.finished:
        write_tensors(folder.resume_file, trainer.state_dict(), history.model_dump())


def _require_same_run(
    folder: RunFolder, config: Config, identity: str, inputs: dict[str, str], source: str
) -> None:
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
    if folder.fingerprint() != identity:
        raise ValueError(
            f"{source} is not the data that {folder.path} was started on. Resume with that data, "
            "or train in a new folder."
        )
    for name, value in folder.input_fingerprints().items():
        if inputs.get(name) != value:
            raise ValueError(
                f"The {name} of {source} are not those that {folder.path} was started on. Put "
                "those back, or train in a new folder."
            )


def _progress(folder: RunFolder) -> tuple[History, dict[str, Tensor]] | None:
    """Return a run's history and trainer state at its last validation, if it had one."""
    if folder.history_file.exists() and (history := folder.history()).finished:
        return history, {}
    if folder.resume_file.exists():
        state, notes = read_tensors(folder.resume_file)
        return History.model_validate(notes), state
    return None
