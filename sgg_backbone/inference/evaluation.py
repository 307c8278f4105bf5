"""Scoring a model with all processes of a group: each takes a part of the images."""

from collections.abc import Callable, Iterable

from sgg_backbone.data import Scenes
from sgg_backbone.graphs import Prediction
from sgg_backbone.inference.logits import predict_logits
from sgg_backbone.metrics import Evaluator
from sgg_backbone.models import Backbone
from sgg_backbone.nn import distributed


def measure_together(
    model: Backbone,
    seen: Scenes,
    truths: Scenes,
    measure: Callable[[Iterable[Prediction], Scenes], list[Evaluator]],
) -> list[Evaluator]:
    """Return ``measure(predict_logits(model, seen), truths)``, the same on every process.

    The parts are not padded to one size, so each image is scored exactly once.
    """
    if distributed.world_size() > 1:
        part = distributed.share_of(len(truths))
        seen, truths = seen.select(part), truths.select(part)
    first, *others = distributed.on_each(lambda: measure(predict_logits(model, seen), truths))
    for evaluators in others:
        for total, evaluator in zip(first, evaluators, strict=True):
            total.tally += evaluator.tally
    return first
