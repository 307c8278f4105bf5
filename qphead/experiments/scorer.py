"""The one path from logits to metrics, for validation, evaluation and studies."""

from collections.abc import Iterable, Sequence

import numpy as np

from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.graphs import Prediction, SceneGraph
from sgg_backbone.inference.scores import scorings
from sgg_backbone.metrics import Evaluator


class Scorer:
    """Scores predictions that hold logits, with an `Evaluator` for each balance.

    The zero-shot triplets are ``zero_shot`` or, by default, all that training lacked. The
    annotated-pairs protocol ranks raw logits, so there balance and relational NMS have no effect.
    """

    def __init__(
        self,
        statistics: TrainingStatistics,
        balances: Sequence[float],
        protocol: str = "standard",
        nms: bool = False,
        zero_shot: np.ndarray | None = None,
    ) -> None:
        seen = statistics.seen_triplets if zero_shot is None else None
        self._settings = statistics.predicate_counts, balances, nms
        self.evaluators = [
            Evaluator(statistics.num_predicates, zero_shot, seen, protocol=protocol)
            for _ in balances
        ]

    def add(self, raw: Prediction, truth: SceneGraph) -> np.ndarray:
        """Add one image, and return its own tally at each balance."""
        first, count = self.evaluators[0], len(self.evaluators)
        scored = scorings(raw, *self._settings) if first.protocol == "standard" else [raw] * count
        tallies = first.tallies_of(scored, truth)
        for evaluator, tally in zip(self.evaluators, tallies, strict=True):
            evaluator.tally += tally
        return tallies

    def add_all(self, raws: Iterable[Prediction], truths: Iterable[SceneGraph]) -> list[Evaluator]:
        """Add many images, and return the evaluators."""
        for raw, truth in zip(raws, truths, strict=True):
            self.add(raw, truth)
        return self.evaluators
