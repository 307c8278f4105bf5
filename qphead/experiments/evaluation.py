"""Scoring a run on a split of a data set."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from qphead.experiments.inputs.fingerprints import fingerprint, require_same_on_all_processes
from qphead.experiments.inputs.splits import Observation, as_dataset
from qphead.experiments.runs.model import TrainedModel, load
from sgg_backbone.data import Dataset, Scenes
from sgg_backbone.graphs import Prediction
from sgg_backbone.inference.evaluation import Scorer
from sgg_backbone.inference.files.records import Header
from sgg_backbone.inference.files.writer import check_target, prediction_writer
from sgg_backbone.inference.logits import device_of
from sgg_backbone.inference.scores import check_balance
from sgg_backbone.inference.zero_shot import zero_shot_set
from sgg_backbone.io.errors import located
from sgg_backbone.metrics import Evaluator
from sgg_backbone.nn import distributed
from sgg_backbone.nn.precision import Precision, autocast

_log = logging.getLogger(__name__)


def split_for(model: TrainedModel, data: Dataset | str | Path, split: str) -> Scenes:
    """Return a split's annotations as the model takes them; see `TrainedModel.observe`."""
    return _held_out(model, data, split).annotated


def _held_out(model: TrainedModel, data: Dataset | str | Path, split: str) -> Observation:
    """Prepare a split, and warn if the run was, or may have been, trained on part of it."""
    observed = model.observe(data, split)
    if (count := observed.left_out) != 0 and not distributed.rank():
        _log.warning(
            f"Left out of the {split} split: {count:,} images that the run was trained or "
            "validated on."
            if count
            else "This run, or one that it started from, was stored without a record of its "
            f"training images, so any in this {split} split cannot be left out. Train it again "
            "to be sure of its figures."
        )
    return observed


def scoring_of(
    model: TrainedModel, protocol: str, balance: float | None, nms: bool | None
) -> dict[str, Any]:
    """Return the balance, NMS, step and bonus to score with. None stands for the run's own."""
    if balance is None:
        balance = model.balance if protocol == "standard" else 0.0
    check_balance(balance)
    if balance and protocol == "annotated-pairs":
        raise ValueError(f"balance is for the standard protocol or vrd, not {protocol!r}.")
    if nms is None:
        nms = model.config.relational_nms and protocol == "standard"
    elif nms and protocol == "annotated-pairs":
        raise ValueError(f"Relational NMS is for the standard protocol or vrd, not {protocol!r}.")
    scoring = {"balance": balance, "relational_nms": nms, "step": model.step}
    if getattr(model.backbone, "total_direct_effect", False):
        scoring["tde"] = True
    calibration = model.backbone.calibration
    return scoring | ({} if calibration is None else {"bonus": calibration.bonus})


def evaluate(
    run: TrainedModel | str | Path,
    data: Dataset | str | Path,
    *,
    split: str = "test",
    protocol: str = "standard",
    balance: float | None = None,
    per_predicate: bool = False,
    nms: bool | None = None,
    zero_shot: str | Path | None = None,
    precision: Precision = "float32",
    save_predictions: str | Path | None = None,
) -> dict[str, Any]:
    """Return a run's recall metrics on a split, with the settings that they were scored with.

    Images that the run was trained on, or for the test split validated on, are not scored.
    ``"left_out_images"`` counts them, and is None for a run that does not know its images.

    Under ``torchrun``, the processes share the images, and each gets the whole result.

    Args:
        run: A loaded model, or the folder of a run that needs none of your own code.
        data: A data set or its path. Its names must be in the run's vocabulary, in any order.
        split: "val" is held out of "train" as in training, where the data has none.
        protocol: "standard"; QPredSGG's "annotated-pairs", which ranks raw logits; or "vrd", that
            of Lu et al., which by default has no balance and no NMS.
        balance: From 0 (favour recall) to 1 (favour mean recall), in place of the run's.
        per_predicate: Add ``"per_predicate"``: the recall at 100 of each predicate in the split.
        nms: Whether to apply relational NMS, in place of the run's setting.
        zero_shot: A CSV list of the triplets to measure zR on, in place of all that training
            lacked. Those that the run was trained on are left out, and counted in the result.
        precision: Of the backbone's matrix products: also "bfloat16" or "float16".
        save_predictions: A .json or .jsonl file for what was scored, which `evaluate_predictions`
            reads. It replaces only an earlier one.
    """
    model = run if isinstance(run, TrainedModel) else load(run)
    scoring = scoring_of(model, protocol, balance, nms)
    dataset, device = as_dataset(data), device_of(model.backbone)
    distributed.join(device)
    target = None if save_predictions is None else check_target(save_predictions)
    if target and distributed.world_size() > 1:
        raise ValueError("One process writes the predictions, so save them without torchrun.")
    trained_on = model.statistics.seen_triplets
    unseen = zero_shot_set(dataset, model.vocabulary, split, protocol, trained_on, zero_shot)
    observed = _held_out(model, dataset, split)
    scorer = Scorer(
        model.statistics,
        [scoring["balance"]],
        protocol,
        scoring["relational_nms"],
        unseen,
        model.config.task,
    )
    seen = observed.as_seen(model.labeller)
    require_same_on_all_processes(fingerprint(dataset, list(dataset.splits)), dataset.source)
    if precision != "float32":
        scoring["precision"] = precision
    # A file gets the sizes that the data lists, which the photos' shapes replace in ``truths``.
    truths, listed = observed.annotated, dataset.for_scoring(split).split(split)
    dropped = listed.relation_counts > truths.relation_counts
    with (
        _saved(target, model, scoring, split, listed, dropped) as write,
        located(dataset.source),
        autocast(precision, device),
    ):
        (evaluator,) = scorer.measure(
            model.backbone, seen, truths, lambda raw, scored, truth: write(scored)
        )
    labels = {"protocol": protocol, "task": model.config.task, "split": split}
    notes = unseen.notes | {"left_out_images": observed.left_out}
    result = labels | scoring | notes | evaluator.compute()
    if observed.detected is not None:
        result["boxes_detected"] = _detector_ceiling(observed.detected.scenes, truths, evaluator)
    if per_predicate:
        names = model.vocabulary.predicates
        result["per_predicate"] = {names[i]: r for i, r in evaluator.per_predicate().items()}
    return result


def _detector_ceiling(detected: Scenes, truths: Scenes, like: Evaluator) -> float:
    """Return "boxes_detected" for all of the detector's boxes, of which labelling drops some."""
    evaluator = Evaluator(like.num_predicates, ks=[1], protocol=like.protocol, task="sgdet")
    none = np.empty(0)
    for found, truth in zip(detected, truths, strict=True):
        evaluator.update(
            Prediction(found.boxes, found.labels, np.ones(len(found.boxes)), none, none), truth
        )
    return evaluator.compute()["boxes_detected"]


@contextmanager
def _saved(
    path: Path | None,
    model: TrainedModel,
    scoring: dict[str, Any],
    split: str,
    scenes: Scenes,
    dropped: np.ndarray,
) -> Iterator[Callable[[Prediction], None]]:
    """Yield what takes each image's prediction, and writes it to ``path`` if there is one."""
    if path is None:
        yield lambda prediction: None
        return
    header = Header(
        task=model.config.task,
        split=split,
        classes=list(model.vocabulary.classes),
        predicates=list(model.vocabulary.predicates),
        has_boxes=model.statistics.has_boxes,
        scoring=scoring,
        left_out=[scenes.names[i] for i in np.flatnonzero(dropped)],
        seen_triplets=model.statistics.seen_triplets.tolist(),
    )
    with prediction_writer(path, header, scenes) as write:
        yield write
