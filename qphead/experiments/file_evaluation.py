"""Scoring a file of predictions, which any tool may have made."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from sgg_backbone.data import Dataset, Scenes, load_dataset
from sgg_backbone.inference.files.reader import PredictionFile
from sgg_backbone.inference.zero_shot import zero_shot_set
from sgg_backbone.io.errors import DataError, listing, located
from sgg_backbone.metrics import Evaluator
from sgg_backbone.metrics.ranks import detected_ends

_log = logging.getLogger(__name__)


def evaluate_predictions(
    predictions: str | Path,
    data: Dataset | str | Path,
    *,
    split: str = "test",
    protocol: str = "standard",
    task: str | None = None,
    per_predicate: bool = False,
    zero_shot: str | Path | None = None,
    partial: bool = False,
    resize: tuple[int, int] | None = None,
) -> dict[str, Any]:
    """Return the metrics that `evaluate` gives, for predictions in a file.

    Args:
        predictions: qphead's own format, or Scene-Graph-Benchmark's ``custom_prediction.json``.
        data: A data set or its path.
        split: "val" is held out of "train" as in training, where the data has none.
        protocol: "standard", "annotated-pairs" or "vrd". Scores are ranked as the file has them.
        task: "predcls", "sgcls" or "sgdet". By default the file's, or else "sgdet".
        per_predicate: Add ``"per_predicate"``: the recall at 100 of each predicate in the split.
        zero_shot: A CSV list of the triplets to measure zR on. By default, all that the file's
            ``seen_triplets`` lack, or if it has none, all that the data's training split lacks.
        partial: Score only the images that the file has, in place of refusing it.
        resize: Scene-Graph-Benchmark's ``MIN_SIZE_TEST`` and ``MAX_SIZE_TEST``, if they were not
            600 and 1000; ``(0, 0)`` if the boxes are in the annotations' coordinates.
    """
    file = PredictionFile(predictions, resize)
    header, original = file.header, data if isinstance(data, Dataset) else load_dataset(data)
    if task and header.task not in (None, task):
        raise ValueError(f"{file.path} holds {header.task} predictions, not {task}.")
    task = task or header.task or "sgdet"
    with located(file.path):
        vocabulary = header.vocabulary(original.vocabulary)
    dataset = original.with_vocabulary(vocabulary)
    if not header.has_boxes:
        dataset = dataset.without_boxes()
    dataset = dataset.for_scoring(split)
    left_out = file.left_out(dataset, split)
    scenes = dataset.split(split).unannotated(left_out)
    seen = None if header.seen_triplets is None else np.reshape(header.seen_triplets, (-1, 3))
    unseen = zero_shot_set(original, vocabulary, split, protocol, seen, zero_shot)
    with located(file.path):
        evaluator = Evaluator(
            vocabulary.num_predicates, unseen.listed, unseen.seen, protocol=protocol, task=task
        )
    scored, any_box = np.zeros(len(scenes), bool), False
    for image, prediction in file.matched(dataset, split, vocabulary):
        with located(f"{file.path}: image {scenes.names[image]!r}"):
            evaluator.update(prediction, scenes[image])
        scored[image] = True
        any_box = any_box or bool(detected_ends(prediction, scenes[image])[0].any())
    missing = _missing(scenes, scored, partial, f"the {split} split of {dataset.source}", file.path)
    if not any_box:
        _log.warning(
            "No annotated relation has predicted boxes on both ends. Boxes must be (x1, y1, x2, "
            "y2), in the annotations' coordinates or in an image of the entry's \"size\"."
        )
    result: dict[str, Any] = {"protocol": protocol, "task": task, "split": split}
    counts = {
        "predictions": str(file.path),
        "saved_with": header.scoring,
        "left_out_images": int(left_out.sum()),
        "missing_images": missing,
    }
    result |= unseen.notes | counts | evaluator.compute()
    if per_predicate:
        names = vocabulary.predicates
        result["per_predicate"] = {names[i]: r for i, r in evaluator.per_predicate().items()}
    return result


def _missing(scenes: Scenes, scored: np.ndarray, partial: bool, split: str, file: Path) -> int:
    """Count the images that have relations and no entry, which only ``partial`` allows."""
    missing = [scenes.names[i] for i in np.flatnonzero(~scored & (scenes.relation_counts > 0))]
    if missing and not scored.any():
        raise DataError(
            f"{file} names no image of {split}, such as {missing[0]!r}. Name the images as the "
            "data does, or choose another --split."
        )
    if missing and not partial:
        raise DataError(
            f"{file} needs an entry for each annotated image of {split}, with empty boxes if "
            f"nothing was found. Add --partial to score without the {len(missing):,} that lack one:"
            + listing(missing, 5)
        )
    return len(missing)
