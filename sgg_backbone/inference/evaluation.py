"""Computing the metrics of a model's logits, in one process or in several."""

from collections.abc import Callable, Sequence

import numpy as np

from sgg_backbone.data import Scenes
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.graphs import Prediction, SceneGraph
from sgg_backbone.inference.logits import predict_logits
from sgg_backbone.inference.scores import scorings
from sgg_backbone.inference.zero_shot import ZeroShotSet
from sgg_backbone.metrics import Evaluator
from sgg_backbone.models import Backbone
from sgg_backbone.nn import distributed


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
        zero_shot: ZeroShotSet | None = None,
        task: str = "predcls",
    ) -> None:
        listed, seen, _ = zero_shot or (None, statistics.seen_triplets, None)
        self._settings = statistics.predicate_counts, balances, nms
        self.evaluators = [
            Evaluator(statistics.num_predicates, listed, seen, protocol=protocol, task=task)
            for _ in balances
        ]

    def _scored(self, raw: Prediction) -> list[Prediction]:
        """Return the prediction as it is ranked at each balance."""
        if self.evaluators[0].protocol == "annotated-pairs":
            return [raw] * len(self.evaluators)
        return scorings(raw, *self._settings)

    def add(self, raw: Prediction, truth: SceneGraph) -> np.ndarray:
        """Add one image, and return its own tally at each balance."""
        return self._add(self._scored(raw), truth)

    def _add(self, scored: list[Prediction], truth: SceneGraph) -> np.ndarray:
        tallies = self.evaluators[0].tallies_of(scored, truth)
        for evaluator, tally in zip(self.evaluators, tallies, strict=True):
            evaluator.tally += tally
        return tallies

    def measure(
        self,
        model: Backbone,
        inputs: Scenes,
        truths: Scenes,
        observer: Callable[[Prediction, Prediction, SceneGraph], None] = lambda *image: None,
    ) -> list[Evaluator]:
        """Run a model on a whole split, and return the evaluators.

        ``observer`` is shown each image's logits, its scores at the first balance, and its truth.

        Under ``torchrun``, each process scores its share of the images, and all get the totals.
        """
        if distributed.world_size() > 1:
            part = distributed.share_of(len(truths))
            inputs, truths = inputs.select(part), truths.select(part)

        def score() -> list[np.ndarray]:
            for raw, truth in zip(predict_logits(model, inputs), truths, strict=True):
                self._add(scored := self._scored(raw), truth)
                observer(raw, scored[0], truth)
            return [evaluator.tally for evaluator in self.evaluators]

        for evaluator, *tallies in zip(self.evaluators, *distributed.on_each(score), strict=True):
            evaluator.tally = np.sum(tallies, axis=0)
        return self.evaluators
