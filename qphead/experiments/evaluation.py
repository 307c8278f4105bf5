"""Scoring a run on a split of a data set."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from qphead.experiments.inputs.fingerprints import fingerprint, require_same_on_all_processes
from qphead.experiments.inputs.splits import Observation, as_dataset
from qphead.experiments.runs.model import TrainedModel, load
from sgg_backbone.data import Dataset, Scenes
from sgg_backbone.inference.evaluation import Scorer
from sgg_backbone.inference.logits import device_of
from sgg_backbone.io.errors import located
from sgg_backbone.nn import distributed
from sgg_backbone.nn.precision import Precision, autocast
from sgg_backbone.triplets.lists import read_triplets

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
    elif not 0 <= balance <= 1:
        raise ValueError(f"balance must be from 0 to 1, but is {balance}.")
    elif balance and protocol != "standard":
        raise ValueError(f"balance is for the standard protocol, not {protocol!r}.")
    if nms is None:
        nms = model.config.relational_nms and protocol == "standard"
    elif nms and protocol != "standard":
        raise ValueError(f"Relational NMS is for the standard protocol, not {protocol!r}.")
    scoring = {"balance": balance, "relational_nms": nms, "step": model.step}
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
) -> dict[str, Any]:
    """Return a run's recall metrics on a split, with the settings that they were scored with.

    Images that the run was trained on, or for the test split validated on, are not scored.
    ``"left_out_images"`` counts them, and is None for a run that does not know its images.

    Under ``torchrun``, the processes share the images, and each gets the whole result.

    Args:
        run: A loaded model, or the folder of a run that needs none of your own code.
        data: A data set or its path. Its names must be in the run's vocabulary, in any order.
        split: "val" is held out of "train" as in training, where the data has none.
        protocol: "standard", or QPredSGG's "annotated-pairs", which ranks raw logits.
        balance: From 0 (favour recall) to 1 (favour mean recall), in place of the run's.
        per_predicate: Add ``"per_predicate"``: the recall at 100 of each predicate in the split.
        nms: Whether to apply relational NMS, in place of the run's setting.
        zero_shot: A CSV list of the triplets to measure zR on, in place of all that training
            lacked. Those that the run was trained on are left out, and counted in the result.
        precision: Of the backbone's matrix products: also "bfloat16" or "float16".
    """
    model = run if isinstance(run, TrainedModel) else load(run)
    scoring = scoring_of(model, protocol, balance, nms)
    dataset, device = as_dataset(data), device_of(model.backbone)
    distributed.join(device)
    listed, notes = _listed(zero_shot, dataset, model) if zero_shot else (None, {})
    observed = _held_out(model, dataset, split)
    scorer = Scorer(
        model.statistics, [scoring["balance"]], protocol, scoring["relational_nms"], listed
    )
    seen = observed.as_seen(model.labeller)
    require_same_on_all_processes(fingerprint(dataset, list(dataset.splits)), dataset.source)
    with located(dataset.source), autocast(precision, device):
        (evaluator,) = scorer.measure(model.backbone, seen, observed.annotated)
    labels = {"protocol": protocol, "task": model.config.task, "split": split}
    notes["left_out_images"] = observed.left_out
    if precision != "float32":
        scoring["precision"] = precision
    result = labels | scoring | notes | evaluator.compute()
    if per_predicate:
        names = model.vocabulary.predicates
        result["per_predicate"] = {names[i]: r for i, r in evaluator.per_predicate().items()}
    return result


def _listed(
    path: str | Path, dataset: Dataset, model: TrainedModel
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return a list's triplets that training lacked, in the run's numbering, and a note on it."""
    rows = read_triplets(path, dataset.vocabulary)
    classes, predicates = dataset.vocabulary.indices_in(model.vocabulary)
    rows = np.column_stack([classes[rows[:, 0]], predicates[rows[:, 1]], classes[rows[:, 2]]])
    trained_on = set(map(tuple, model.statistics.seen_triplets.tolist()))
    seen = np.array([tuple(row) in trained_on for row in rows.tolist()])
    note = {"file": str(path), "triplets": len(rows), "seen_in_training": int(seen.sum())}
    return rows[~seen], {"zero_shot_list": note}
