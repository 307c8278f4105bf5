"""What a data set holds, and which of its records look wrong."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.images.recognition import KnownImages
from sgg_backbone.data.readers.confinement import blocked_target
from sgg_backbone.data.scenes import Scenes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EDGE_TOLERANCE = 1.0  # Pixels. Rounded centres and sides put many boxes half a pixel out.
_MAX_NAMED_BARS = 100

_Finding = tuple[str, np.ndarray, Callable[[int], str]]


def inspect_dataset(dataset: Dataset, max_records: int | None = 20) -> dict[str, Any]:
    """Return counts as the files have them, and the suspect records, ready for JSON.

    Each entry of ``"suspects"`` has a ``split``, a ``problem``, the ``count`` of records with it,
    and up to ``max_records`` of those ``records``.
    """
    splits = {
        name: {
            "images": len(scenes),
            "images_with_relations": int(np.count_nonzero(scenes.relation_counts)),
            "boxes": len(scenes.boxes),
            "relations": len(scenes.relations),
        }
        for name, scenes in dataset.splits.items()
    }
    suspects = [
        _suspect(name, problem, len(rows), list(map(describe, rows[:max_records].tolist())))
        for name, scenes in dataset.splits.items()
        for problem, mask, describe in (*_findings(scenes), *_repeats(dataset, name))
        if len(rows := np.flatnonzero(mask))
    ]
    for split, kind, number, reason in dataset.omissions:
        if kind in splits[split]:
            splits[split][kind] += number
        suspects.append(_suspect(split, f"{kind} that {reason}, left out", number, []))
    return {
        "splits": splits,
        "num_classes": dataset.vocabulary.num_classes,
        "num_predicates": dataset.vocabulary.num_predicates,
        "predicate_counts": predicate_counts(dataset),
        "suspects": suspects,
    }


def predicate_counts(dataset: Dataset) -> dict[str, int]:
    """Return each predicate's number of relations over all splits, commonest first."""
    names = dataset.vocabulary.predicates
    predicates = np.concatenate([scenes.relations[:, 2] for scenes in dataset.splits.values()])
    counts = np.bincount(predicates, minlength=len(names))[1:]
    return {names[i + 1]: int(counts[i]) for i in np.argsort(-counts, kind="stable")}


def plot_long_tail(dataset: Dataset) -> "Figure":
    """Plot the number of relations of each predicate, on a logarithmic scale."""
    from matplotlib.figure import Figure

    counts = predicate_counts(dataset)
    named = len(counts) <= _MAX_NAMED_BARS
    figure = Figure(figsize=(max(0.16 * len(counts) * named, 8), 4.5), layout="constrained")
    axes = figure.subplots()
    axes.set(yscale="log", ylim=(0.7, 1.5 * max([1, *counts.values()])), ylabel="Relations")
    axes.set(xlim=(0.3, len(counts) + 0.7), xlabel="Predicates, commonest first")
    axes.spines[["top", "right"]].set_visible(False)
    ranks = np.arange(1, len(counts) + 1)
    if named:
        axes.bar(ranks, list(counts.values()))
        axes.set_xticks(ranks, [n[:24] for n in counts], rotation=90, size=8, parse_math=False)
    else:
        axes.stairs(list(counts.values()), np.arange(len(counts) + 1) + 0.5, fill=True)
    return figure


def _suspect(split: str, problem: str, count: int, records: list[str]) -> dict[str, Any]:
    return {"split": split, "problem": problem, "count": count, "records": records}


def _findings(scenes: Scenes) -> Iterator[_Finding]:
    boxes, sizes = scenes.boxes, np.repeat(scenes.sizes, scenes.box_counts, axis=0)
    outside = (boxes[:, :2] < -_EDGE_TOLERANCE) | (boxes[:, 2:] > sizes + _EDGE_TOLERANCE)
    yield "box past the image's edge", outside.any(1), scenes.describe_box
    yield "box with no width or height", (boxes[:, 2:] == boxes[:, :2]).any(1), scenes.describe_box
    subjects, objects = scenes.relation_boxes().T
    yield "relation from a box to itself", subjects == objects, scenes.describe_relation
    rows = np.stack([subjects, objects, scenes.relations[:, 2]])
    order = np.lexsort(rows)
    repeated = np.zeros(len(order), bool)
    repeated[order[1:]] = (np.diff(rows[:, order]) == 0).all(0)
    yield "repeated relation", repeated, scenes.describe_relation
    if photos := scenes.photos:
        targets = list(map(blocked_target, photos))
        blocked = np.array(list(map(bool, targets)))
        yield "photo outside the data's folders", blocked, lambda i: repr(targets[i])
        missing = ~np.array(list(map(os.path.isfile, photos))) & ~blocked
        yield "missing photo", missing, lambda i: repr(str(photos[i]))


def _repeats(dataset: Dataset, split: str) -> Iterator[_Finding]:
    """Find the images that a split shares with the training split."""
    if split == "train" or "train" not in dataset.splits:
        return
    train, scenes = dataset.splits["train"], dataset.splits[split]
    shared = KnownImages.of(train).recognise(KnownImages.of(scenes))
    yield "image also in the training split", shared, lambda i: repr(scenes.names[i])
