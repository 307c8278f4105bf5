"""The training loop of a run, with validation, checkpoints and resuming."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from qphead.experiments.config.calibration import Notify
from qphead.experiments.config.run import Config
from qphead.experiments.devices import choose_device
from qphead.experiments.fit.data import TrainingData, in_source_vocabulary, prepare_training
from qphead.experiments.fit.initial_model import initial_model
from qphead.experiments.inputs.fingerprints import (
    fingerprint,
    input_fingerprints,
    require_same_on_all_processes,
)
from qphead.experiments.inputs.splits import training_dataset, with_data_defaults
from qphead.experiments.runs.curves import draw_curves
from qphead.experiments.runs.history import History, Validation, contenders
from qphead.experiments.runs.run_folder import RunFolder
from qphead.experiments.runs.storage import read_tensors, write_tensors
from sgg_backbone.data import Dataset
from sgg_backbone.inference.cuts import CutSearch
from sgg_backbone.inference.evaluation import Scorer
from sgg_backbone.io.files import atomic_write
from sgg_backbone.models import Backbone, DivergedError
from sgg_backbone.nn import distributed
from sgg_backbone.nn.distributed import on_first
from sgg_backbone.nn.seeds import seeded
from sgg_backbone.training.head_only import HeadOnly, PairFeatures
from sgg_backbone.training.trainer import Trainer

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
        observer: Called after each step and each validation.
        notify: Called with a sentence on each stage that comes before the first step.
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
    folder = RunFolder(out)
    # Under torchrun only the first process touches the folder, so the others need not see it.
    if not resume:
        on_first(folder.require_free)
    began = time.perf_counter(), time.process_time()

    # Every check of the input comes before the folder is made.
    dataset = training_dataset(data)
    config = on_first(partial(_settings, folder, config, notify))
    config = with_data_defaults(config, dataset)
    config.require_code("This run")
    hashes = fingerprint(dataset), input_fingerprints(dataset, config)
    require_same_on_all_processes(hashes, dataset.source)
    same_run = partial(_require_same_run, folder, config, *hashes, dataset.source)
    on_first(lambda: same_run() if folder.started else None)
    dataset = in_source_vocabulary(dataset, config, folder.path)
    prepared = prepare_training(dataset, config, folder, device, notify)
    model = initial_model(config, folder.path, prepared, notify).to(device)
    frozen = config.frozen_backbone is not None
    trainer = Trainer(
        HeadOnly(model, PairFeatures(model, prepared.train)) if frozen else model,
        prepared.train,
        config.training,
        num_predicates=prepared.statistics.num_predicates,
        seed=config.seed,
        device=device,
    )

    def open_folder(lock: ExitStack) -> tuple[History | None, dict[str, Tensor]]:
        lock.enter_context(folder.writing())
        if resume and folder.started:
            same_run()
            if progress := _progress(folder):
                prepared.require_same_features(folder)
                return progress
        else:
            folder.require_free()
            folder.write_run(config, *hashes)
        folder.write_data(prepared.vocabulary, prepared.statistics, prepared.seen)
        folder.write_stages(prepared.labeller, prepared.plausible)
        return None, {}

    with ExitStack() as lock:
        progress = on_first(partial(open_folder, lock))
        return _fit(model, trainer, prepared, config, folder, *progress, began, observer)


def _settings(folder: RunFolder, given: Config | None, notify: Notify) -> Config:
    """Return the settings to train with. A run that is resumed takes on no newer default."""
    if not folder.started:
        return given or Config()
    if given is None:
        return folder.config()
    config = given.resuming(folder.config())
    for key, (kept, _) in config.differences(given).items():
        notify(f"{folder.path} was begun before {key} existed, so that stays {kept:g}.")
    return config


def _fit(
    model: Backbone,
    trainer: Trainer,
    data: TrainingData,
    config: Config,
    folder: RunFolder,
    stored: History | None,
    state: dict[str, Tensor],
    clocks: tuple[float, float],
    observer: Observer,
) -> History:
    """Train from the ``stored`` history and trainer ``state``, and save at each validation."""
    began, cpu_began = clocks
    history = stored or History(
        total_steps=trainer.total_steps, validation_images=len(data.val), select_by=config.select_by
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
                balance, metrics, cut = _validate(model, data, config)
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
            min_relation_score=cut,
        )
        history = history.model_copy(update={"validations": (*history.validations, validation)})
        on_first(partial(_save, folder, model, trainer, history))
        observer(trainer.step, history)
    on_first(lambda: folder.resume_file.unlink(missing_ok=True))
    return history


def _validate(
    model: Backbone, data: TrainingData, config: Config
) -> tuple[float, dict[str, float], float]:
    """Return a balance, its metrics, and the least score of a relation that is shown.

    The balance is `USUAL_BALANCE`, unless another is clearly better.
    """
    balances = BALANCES if config.balance == "auto" else (config.balance,)
    scorer = Scorer(data.statistics, balances, nms=config.relational_nms)
    cuts = CutSearch()
    evaluators = scorer.measure(
        model, data.val_inputs(model), data.val, lambda raw, _, truth: cuts.add(raw, truth)
    )
    results = {b: evaluator.compute() for b, evaluator in zip(balances, evaluators, strict=True)}
    best = contenders(results.items(), len(data.val), config.select_by)
    balance = min(best, key=lambda b: abs(b - USUAL_BALANCE))
    metrics = {key: value for key, value in results[balance].items() if key != "protocol"}
    return balance, metrics, cuts.best()


def _save(folder: RunFolder, model: Backbone, trainer: Trainer, history: History) -> None:
    """Write a validation's checkpoint, history and curves.

    The last file written decides where a resumed run starts: the resume file, or at the end the
    history. A run killed before that repeats those steps, and writes the same files again.
    """
    latest = history.validations[-1]
    weights = model.state_dict()
    notes = latest.model_dump(include={"step", "balance", "min_relation_score"})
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
    differences = folder.config().differences(config).items()
    changes = [f"{key} is {stored!r}, not {given!r}" for key, (stored, given) in differences]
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
