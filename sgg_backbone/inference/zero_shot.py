"""Which triplets count as zero-shot when a split is scored."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sgg_backbone.data import Dataset, Vocabulary
from sgg_backbone.triplets.lists import read_triplets


class ZeroShotSet(NamedTuple):
    """Rows of (subject class, predicate, object class), for an `Evaluator`.

    Attributes:
        listed: The zero-shot triplets, or None.
        seen: Instead, all the others, or None. With neither, zero-shot recall is not measured.
        notes: For a result: where they come from, unless that is the model's own training.
    """

    listed: np.ndarray | None
    seen: np.ndarray | None
    notes: dict[str, Any]


def zero_shot_set(
    dataset: Dataset,
    vocabulary: Vocabulary,
    split: str,
    protocol: str,
    trained_on: np.ndarray | None,
    file: str | Path | None = None,
) -> ZeroShotSet:
    """Return the triplets to measure zero-shot recall on. None of them was trained on.

    Args:
        dataset: The data. Its training split counts as seen under the "vrd" protocol, and where
            ``trained_on`` is unknown. Validation images held out of it do too, unless they are
            the ``split`` that is scored.
        vocabulary: The numbering of ``trained_on`` and of the result.
        split: The one that is scored.
        protocol: The one that it is scored by.
        trained_on: The model's training triplets, if they are known.
        file: A CSV list of the triplets, in place of all that are unseen.
    """
    classes, predicates = dataset.vocabulary.indices_in(vocabulary)

    def renumbered(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([classes[rows[:, 0]], predicates[rows[:, 1]], classes[rows[:, 2]]])

    parts, notes = [] if trained_on is None else [trained_on], dict[str, Any]()
    if "train" in dataset.splits and (trained_on is None or (protocol == "vrd" and not file)):
        rows = renumbered(dataset.for_scoring(split).split("train").triplet_counts())
        parts.append(rows[rows.all(1)])
        notes["zero_shot_unseen_in"] = "the data's training split"
    elif trained_on is not None and protocol == "vrd":
        notes["zero_shot_unseen_in"] = "the model's training, since the data has no training split"
    seen = np.concatenate(parts) if parts else None
    if not file:
        return ZeroShotSet(None, seen, notes)
    rows = renumbered(read_triplets(file, dataset.vocabulary))
    known = set() if seen is None else set(map(tuple, seen.tolist()))
    old = np.array([tuple(row) in known for row in rows.tolist()])
    note = {"file": str(file), "triplets": len(rows), "seen_in_training": int(old.sum())}
    return ZeroShotSet(rows[~old], None, {"zero_shot_list": note})
