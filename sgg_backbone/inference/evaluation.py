"""Computing the metrics of a model's logits, in one process or in several."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from sgg_backbone.data import Scenes
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.graphs import Prediction, SceneGraph
from sgg_backbone.inference.logits import predict_logits
from sgg_backbone.inference.scores import scorings
from sgg_backbone.metrics import Evaluator
from sgg_backbone.models import Backbone
from sgg_backbone.nn import distributed


def measure(
    predictions: Iterable[Prediction],
    truths: Iterable[SceneGraph],
    statistics: TrainingStatistics,
    balances: Sequence[float],
    protocol: str = "standard",
    *,
    nms: bool = False,
    zero_shot_triplets: np.ndarray | None = None,
) -> list[Evaluator]:
    """Score predictions that hold logits, in one pass, and return an evaluator for each balance.

    The zero-shot triplets are ``zero_shot_triplets`` or, by default, all that training lacked. The
    annotated-pairs protocol ranks raw logits, as its paper does, so there balance and relational
    NMS have no effect.
    """
    seen = statistics.seen_triplets if zero_shot_triplets is None else None
    counts, standard = statistics.predicate_counts, protocol == "standard"
    evaluators = [
        Evaluator(statistics.num_predicates, zero_shot_triplets, seen, protocol=protocol)
        for _ in balances
    ]
    for raw, truth in zip(predictions, truths, strict=True):
        scored = scorings(raw, counts, balances, nms) if standard else [raw] * len(balances)
        tallies = evaluators[0].tallies_of(scored, truth)
        for evaluator, tally in zip(evaluators, tallies, strict=True):
            evaluator.tally += tally
    return evaluators


def measure_together(
    model: Backbone,
    seen: Scenes,
    truths: Scenes,
    score: Callable[[Iterable[Prediction], Scenes], list[Evaluator]],
) -> list[Evaluator]:
    """Return ``score(predict_logits(model, seen), truths)``, the same on every process.

    Each process scores its own share of the images, and each image is scored exactly once.
    """
    if distributed.world_size() > 1:
        part = distributed.share_of(len(truths))
        seen, truths = seen.select(part), truths.select(part)
    first, *others = distributed.on_each(lambda: score(predict_logits(model, seen), truths))
    for evaluators in others:
        for total, evaluator in zip(first, evaluators, strict=True):
            total.tally += evaluator.tally
    return first
