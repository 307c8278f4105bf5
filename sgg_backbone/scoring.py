"""From a model's logits to the scores that are ranked, and from those to metrics."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from sgg_backbone.graphs import Prediction, SceneGraph
from sgg_backbone.metrics import Evaluator
from sgg_backbone.statistics import TrainingStatistics


def predicate_scores(logits: np.ndarray, predicate_counts: np.ndarray, tau: float) -> np.ndarray:
    """Return probabilities in which predicate c is divided by prior(c)^tau.

    Only the real predicates are re-weighted, among themselves. A pair keeps its probability of
    being related at all, so tau changes which predicate it gets but hardly where it ranks. A tau
    of 0 gives the softmax. A predicate never seen in training is not favoured.

    Args:
        logits: ``[pairs, predicates + 1]``, background first.
        predicate_counts: ``[predicates + 1]`` training annotations; entry 0 is ignored.
        tau: At least 0.
    """
    counts = predicate_counts[1:]
    offsets = tau * np.log(np.where(counts > 0, counts, counts.max()), dtype=logits.dtype)
    plain = _softmax(logits)
    related = plain[:, 1:].sum(1, keepdims=True)
    return np.hstack([plain[:, :1], related * _softmax(logits[:, 1:] - offsets)])


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def with_scores(raw: Prediction, predicate_counts: np.ndarray, tau: float) -> Prediction:
    """Return a prediction that holds logits with `predicate_scores` in their place."""
    scores = predicate_scores(raw.predicate_scores, predicate_counts, tau)
    return replace(raw, predicate_scores=scores)


def measure(
    predictions: Iterable[Prediction],
    truths: Iterable[SceneGraph],
    statistics: TrainingStatistics,
    taus: Sequence[float],
    protocol: str = "standard",
) -> list[Evaluator]:
    """Score predictions that hold logits, in one pass, and return an evaluator for each tau.

    A triplet is zero-shot if ``statistics`` lack it. The annotated-pairs protocol ranks raw
    logits, as its paper does, so there tau has no effect.
    """
    seen, counts = statistics.triplet_counts[:, :3], statistics.predicate_counts
    evaluators = [
        Evaluator(statistics.num_predicates, seen_triplets=seen, protocol=protocol) for _ in taus
    ]
    for raw, truth in zip(predictions, truths, strict=True):
        for evaluator, tau in zip(evaluators, taus, strict=True):
            evaluator.update(
                with_scores(raw, counts, tau) if protocol == "standard" else raw, truth
            )
    return evaluators
