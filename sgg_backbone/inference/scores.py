"""From a model's logits to the scores that are ranked, and from those to metrics."""

from collections.abc import Iterable, Sequence

import numpy as np

from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.graphs import Prediction, SceneGraph
from sgg_backbone.inference.nms import near_duplicates, suppress
from sgg_backbone.metrics import Evaluator


def predicate_scores(
    logits: np.ndarray, predicate_counts: np.ndarray, balance: float
) -> np.ndarray:
    """Return probabilities tilted towards rare predicates.

    A hit on a predicate with n of the N annotations adds 1/N to recall, and 1/(C n) to mean recall
    over C predicates. The best guess for (1 − balance) R + balance mR so has the largest

        p · (1 − balance + balance · N / (C n)).

    A balance of 0 gives the softmax, and 1 divides it by the prior. Only the real predicates are
    re-weighted, among themselves: a pair keeps its probability of being related at all. A
    predicate never seen in training is not favoured.

    Args:
        logits: ``[pairs, predicates + 1]``, background first.
        predicate_counts: ``[predicates + 1]`` training annotations; entry 0 is ignored.
        balance: From 0 to 1.
    """
    counts = predicate_counts[1:]
    rarity = counts[counts > 0].mean() / np.where(counts > 0, counts, counts.max())
    offsets = np.log(1 - balance + balance * rarity, dtype=logits.dtype)
    plain = _softmax(logits)
    related = plain[:, 1:].sum(1, keepdims=True)
    return np.hstack([plain[:, :1], related * _softmax(logits[:, 1:] + offsets)])


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def scorings(
    raw: Prediction, predicate_counts: np.ndarray, balances: Iterable[float], nms: bool = False
) -> list[Prediction]:
    """Return, for each balance, a prediction that held logits with `predicate_scores` instead."""
    logits = raw.predicate_scores
    scored = [raw.rescored(predicate_scores(logits, predicate_counts, b)) for b in balances]
    if nms and (alike := near_duplicates(raw)).sum() > len(alike):
        return [suppress(each, alike) for each in scored]
    return scored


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

    A triplet is zero-shot if ``statistics`` lack it, unless ``zero_shot_triplets`` lists them. The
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
