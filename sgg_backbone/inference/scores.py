"""From a model's logits to the probabilities that are ranked."""

from collections.abc import Iterable

import numpy as np
from scipy.special import softmax

from sgg_backbone.graphs import Prediction
from sgg_backbone.inference.nms import near_duplicates, suppress


def check_balance(balance: float) -> None:
    """Refuse a balance that is not from 0 to 1."""
    if not 0 <= balance <= 1:
        raise ValueError(f"balance must be from 0 to 1, but is {balance}.")


def predicate_scores(
    logits: np.ndarray, predicate_counts: np.ndarray, balance: float
) -> np.ndarray:
    """Return probabilities, reweighted in favour of rare predicates.

    A hit on a predicate with n of the N annotations adds 1/N to recall, and 1/(C n) to mean recall
    over C predicates. The best guess for (1 − balance) R + balance mR therefore has the largest

        p · (1 − balance + balance · N / (C n)).

    A balance of 0 gives the softmax, and 1 divides it by the prior. Only the real predicates are
    re-weighted, among themselves: a pair keeps its probability of being related at all. A
    predicate never seen in training is not favoured.

    Args:
        logits: ``[pairs, predicates + 1]``, background first.
        predicate_counts: ``[predicates + 1]`` training annotations; entry 0 is ignored.
        balance: From 0 to 1.
    """
    check_balance(balance)
    counts = predicate_counts[1:]
    rarity = counts[counts > 0].mean() / np.where(counts > 0, counts, counts.max())
    offsets = np.log(1 - balance + balance * rarity, dtype=logits.dtype)
    plain = softmax(logits, axis=1)
    related = plain[:, 1:].sum(1, keepdims=True)
    return np.hstack([plain[:, :1], related * softmax(logits[:, 1:] + offsets, axis=1)])


def scorings(
    raw: Prediction, predicate_counts: np.ndarray, balances: Iterable[float], nms: bool = False
) -> list[Prediction]:
    """Return a copy of ``raw`` for each balance, with `predicate_scores` in place of its logits."""
    logits = raw.predicate_scores
    scored = [raw.rescored(predicate_scores(logits, predicate_counts, b)) for b in balances]
    if nms and (alike := near_duplicates(raw)).sum() > len(alike):
        return [suppress(each, alike) for each in scored]
    return scored
