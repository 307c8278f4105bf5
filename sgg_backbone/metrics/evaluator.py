"""Running totals of recall over a stream of images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sgg_backbone.graphs import Prediction, SceneGraph
from sgg_backbone.io.arrays import as_integers, refuse
from sgg_backbone.io.errors import DataError
from sgg_backbone.metrics.ranks import annotated_pair_ranks, detected_ends, standard_ranks
from sgg_backbone.metrics.tallies import ALL, PREDICATES, ZERO_SHOT, metrics_of, recalls_of
from sgg_backbone.metrics.vrd import detection_ranks, predicate_ranks

PROTOCOLS = ("standard", "annotated-pairs", "vrd")
TASKS = ("predcls", "sgcls", "sgdet")

_DETECTED = ("boxes_detected", "boxes_and_labels_detected")


class Evaluator:
    """Recall (R), mean recall (mR), their harmonic mean (F) and zero-shot recall (zR) at K.

    One evaluator serves PredCls, SGCls and SGDet, and keeps no predictions.

    Args:
        num_predicates: Without background.
        zero_shot_triplets: Rows of (subject class, predicate, object class) to measure zR on.
        seen_triplets: Instead, the training triplets: zR is measured on all others.
        ks: How many of an image's best triplets count.
        protocol: ``"standard"`` ranks every pair, averages over images, and counts a predicate
            with no annotation as 0 in mR. ``"annotated-pairs"`` is QPredSGG's: it ranks the scores
            of annotated pairs as given, with no graph constraint, pools hits over images, and
            averages over the predicates present. ``"vrd"`` is that of Lu et al. (2016): it matches
            guesses to annotations one to one, and pools and averages like QPredSGG's.
        task: With the "vrd" protocol, ``"predcls"`` is predicate detection, which is given the
            related pairs; ``"sgcls"`` and ``"sgdet"`` are relationship and phrase detection.
            With any protocol, ``"sgdet"`` also counts the annotations whose boxes were detected.

    Attributes:
        tally: Hits and totals, summed over the images so far. The tallies of evaluators that
            saw different images can be added. See `sgg_backbone.metrics.tallies`.
    """

    def __init__(
        self,
        num_predicates: int,
        zero_shot_triplets: Any = None,
        seen_triplets: Any = None,
        ks: Sequence[int] = (20, 50, 100),
        protocol: str = "standard",
        task: str = "predcls",
    ) -> None:
        if task not in TASKS:
            raise ValueError(f"task must be one of {TASKS}, but is {task!r}.")
        if protocol not in PROTOCOLS:
            raise ValueError(f"protocol must be one of {PROTOCOLS}, but is {protocol!r}.")
        if zero_shot_triplets is not None and seen_triplets is not None:
            raise ValueError("Give zero_shot_triplets or seen_triplets, not both.")
        self.ks = tuple(np.unique(as_integers(ks, "ks", (None,))).tolist())
        if num_predicates < 1 or min(self.ks, default=0) < 1:
            raise ValueError(
                f"num_predicates and each of ks must be 1 or more, but are {num_predicates}, {ks}."
            )
        self.num_predicates = num_predicates
        self.protocol, self.task = protocol, task
        self._phrases = protocol == "vrd" and task != "predcls"
        self._lists_seen = seen_triplets is not None
        if self._lists_seen:
            self._listed = self._triplet_set(seen_triplets, "seen_triplets")
        else:
            self._listed = self._triplet_set(zero_shot_triplets, "zero_shot_triplets")
        self.reset()

    def reset(self) -> None:
        """Forget all images."""
        rows = (4 if self._phrases else 2) * len(self.ks) + len(_DETECTED) * (self.task == "sgdet")
        self.tally = np.zeros((rows + 1, self.num_predicates + 2))

    def update(self, prediction: Prediction, truth: SceneGraph) -> None:
        """Add one image. With no annotated relation it does not count; with no pair it scores 0."""
        self.tally += self.tallies_of([prediction], truth)[0]

    def tallies_of(self, scorings: Sequence[Prediction], truth: SceneGraph) -> np.ndarray:
        """Return what an image would add to `tally`, for predictions that differ only in scores."""
        for prediction in scorings:
            self._check(prediction, truth)
        tallies = np.zeros((len(scorings), *self.tally.shape))
        if not len(truth.relations):
            return tallies
        groups = self._groups(truth)
        if self.protocol == "standard":
            ranks = standard_ranks(scorings, truth, self.ks[-1])
            groups /= np.maximum(groups.sum(0), 1)  # An image weighs 1 in each group that it has.
        else:
            vrd_ranks = detection_ranks if self._phrases else predicate_ranks
            rank = vrd_ranks if self.protocol == "vrd" else annotated_pair_ranks
            ranks = np.array([rank(each, truth, self.ks[-1]) for each in scorings])
        hits = (ranks[:, :, None] < np.array(self.ks)[:, None]) @ groups
        hits = hits.reshape(len(scorings), -1, groups.shape[1])
        tallies[:, : hits.shape[1]], tallies[:, -1] = hits, groups.sum(0)
        if self.task == "sgdet":
            tallies[:, hits.shape[1] : -1] = detected_ends(scorings[0], truth) @ groups
        return tallies

    def compute(self) -> dict[str, Any]:
        """Return ``"protocol"``, and fractions under ``"R@K"``, ``"mR@K"``, ``"F@K"``, ``"zR@K"``.

        Keys with ``"ng-"`` in front have no graph constraint. The zR keys are left out unless some
        annotation was zero-shot. Phrase detection has the same keys, with ``"phrase-"`` in front.
        SGDet adds the share of annotations with a predicted box on both ends, averaged as recall
        is: ``"boxes_detected"``, and ``"boxes_and_labels_detected"`` if the labels are right too.
        """
        tally = self._filled()
        metrics = metrics_of(tally, self.ks, self.protocol)
        if self._phrases:
            phrases = metrics_of(tally[2 * len(self.ks) :], self.ks, self.protocol)
            metrics |= {f"phrase-{key}": value for key, value in phrases.items()}
        if self.task == "sgdet":
            metrics.update(zip(_DETECTED, recalls_of(tally)[-len(_DETECTED) :, ALL], strict=True))
        return {"protocol": self.protocol} | {key: float(value) for key, value in metrics.items()}

    def per_predicate(self, k: int = 100, graph_constraint: bool = True) -> dict[int, float]:
        """Return the recall at ``k`` of each predicate that has been annotated."""
        if k not in self.ks:
            raise ValueError(f"k must be one of this evaluator's ks, {self.ks}, but is {k}.")
        row = self.ks.index(k) + (0 if graph_constraint else len(self.ks))
        recalls = recalls_of(self._filled())[row, PREDICATES]
        return {i: value for i, value in enumerate(recalls.tolist(), 1) if not np.isnan(value)}

    def _filled(self) -> np.ndarray:
        if not self.tally[-1, ALL]:
            raise DataError("Recall needs an image with an annotated relation, but there was none.")
        return self.tally

    def _groups(self, truth: SceneGraph) -> np.ndarray:
        """Return ``[annotation, group]``: 1 where the annotation belongs to the group."""
        subjects, objects = truth.labels[truth.relations[:, :2]].T.tolist()
        predicates = truth.relations[:, 2]
        groups = np.zeros((len(predicates), self.num_predicates + 2))
        groups[:, ALL] = 1
        groups[np.arange(len(predicates)), predicates] = 1
        triplets = zip(subjects, predicates.tolist(), objects, strict=True)
        groups[:, ZERO_SHOT] = [(t in self._listed) != self._lists_seen for t in triplets]
        return groups

    def _check(self, prediction: Prediction, truth: SceneGraph) -> None:
        if not isinstance(prediction, Prediction) or not isinstance(truth, SceneGraph):
            found = f"a {type(prediction).__name__} and a {type(truth).__name__}"
            raise TypeError(f"update takes a Prediction and a SceneGraph, but got {found}.")
        rows, columns = prediction.predicate_scores.shape
        if rows and columns != self.num_predicates + 1:
            raise DataError(
                f"{self.num_predicates} predicates and background need {self.num_predicates + 1} "
                f"columns of predicate_scores, but there are {columns}."
            )
        if self.protocol != "annotated-pairs" and prediction.predicate_scores.min(initial=0) < 0:
            raise DataError(
                f"The {self.protocol} protocol ranks probabilities, but predicate_scores has "
                "negative values. Apply a softmax to logits."
            )
        if (largest := truth.relations[:, 2].max(initial=0)) > self.num_predicates:
            raise DataError(
                f"Predicate {largest} is annotated, but num_predicates is {self.num_predicates}."
            )

    def _triplet_set(self, triplets: Any, name: str) -> frozenset[tuple[int, ...]]:
        listed = list(triplets) if isinstance(triplets, set | frozenset) else triplets
        rows = as_integers([] if listed is None else listed, name, (None, 3))
        refuse(
            (rows < 1).any(1) | (rows[:, 1] > self.num_predicates),
            lambda i: (
                f"{name}[{i}] is {rows[i].tolist()}, but rows are (subject class, predicate, "
                f"object class), counted from 1, with {self.num_predicates} predicates."
            ),
        )
        return frozenset(map(tuple, rows.tolist()))
