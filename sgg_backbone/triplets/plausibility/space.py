"""Plausibility of every possible triplet, as dense scores or as a bit mask."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from sgg_backbone.io.progress import with_bar
from sgg_backbone.triplets.plausibility.fit import Method, Scorer, fit_scorer

MAX_DENSE_TRIPLETS = 2**27
# A space up to this size is cut at its exact quantile, and a larger one at a sample's.
_QUANTILE_SAMPLE = 2**24
# Each call of a scorer fuses every predicate with every object, however few its subjects are.
_CELLS_AT_ONCE, _LEAST_SUBJECTS = 2**25, 16


def _chunks(subjects: torch.Tensor, cells_each: int, description: str) -> Iterable[torch.Tensor]:
    """Split subjects into the groups that are scored at once, and show their progress."""
    return with_bar(subjects.split(max(_LEAST_SUBJECTS, _CELLS_AT_ONCE // cells_each)), description)


def fit_triplet_plausibility(
    counts: Any,
    class_vectors: Any,
    predicate_vectors: Any,
    seed: int = 0,
    *,
    method: Method = "combined",
    prior: float = 0.03,
) -> np.ndarray:
    """Return ``scores[s, p, o]``: the higher, the likelier that the triplet can exist.

    This is T-CAR's Unseen Space Reduction. Scores are logits, meant for ranking unseen triplets.
    Index 0 is background in the vectors and in the scores, where it has the lowest score of all.
    For a vocabulary too large for a dense result, use `fit_scorer` and `plausible_mask`.

    Args:
        counts: Rows of subject class, predicate, object class, count.
        class_vectors: ``[classes + 1, width]`` word vectors.
        predicate_vectors: ``[predicates + 1, width]``.
        seed: For the first weights and the held-out annotations.
        method: "paper" is the network of Eq. 20–21, trained by Eq. 22. "combined" trains five, and
            joins them with count features. "bilstm" and "random" are the baselines of Table 7.
        prior: π of Eq. 22, the share of all triplets that are plausible.
    """
    shape = (len(class_vectors), len(predicate_vectors), len(class_vectors))
    if np.prod(shape) > MAX_DENSE_TRIPLETS:
        raise ValueError(
            f"Dense scores are for up to {MAX_DENSE_TRIPLETS:,} triplets, but this vocabulary has "
            f"{np.prod(shape):,}. Use fit_scorer and plausible_mask, which work in chunks."
        )
    scorer = fit_scorer(
        counts, class_vectors, predicate_vectors, seed=seed, method=method, prior=prior
    )
    chunks = _chunks(torch.arange(shape[0] - 1), shape[1] * shape[2], "Scoring triplets")
    scores = torch.cat(list(map(scorer, chunks))).numpy()
    return np.pad(scores, (1, 0), constant_values=scores.min() - 1)


def plausible_mask(
    scorer: Scorer, num_classes: int, num_predicates: int, reduction: float = 0.85
) -> np.ndarray:
    """Cut the lowest-scoring share ``reduction`` of all triplets, and pack the rest as bits.

    ``num_classes`` includes background, and ``num_predicates`` does not. The result is what
    `TripletTable` takes, one bit for each triplet.
    """
    if not 0 <= reduction <= 1:
        raise ValueError(f"reduction must be from 0 to 1, but is {reduction}.")
    classes, cells_each = num_classes - 1, (num_classes - 1) * num_predicates
    # Subjects differ much more than the triplets of one, so the sample spreads over many.
    sampled = torch.arange(classes)[:: 1 + classes // 256]
    thinning = 1 + len(sampled) * cells_each // _QUANTILE_SAMPLE
    rng = np.random.default_rng(0)
    sample, scored, done = [], [], torch.zeros(classes, dtype=torch.bool)
    subjects = sampled if thinning > 1 else torch.arange(classes)
    for some in _chunks(subjects, cells_each, "Finding the cut"):
        scores = scorer(some)
        flat = scores.numpy().ravel()
        sample.append(flat if thinning == 1 else rng.choice(flat, len(flat) // thinning))
        if len(subjects) * cells_each <= MAX_DENSE_TRIPLETS:  # They need not be scored again.
            scored.append((some, scores))
            done[some] = True
    quantile = np.quantile(np.concatenate(sample), reduction, method="lower")
    threshold = {0.0: -np.inf, 1.0: np.inf}.get(reduction, quantile)

    packed = np.zeros((num_classes, num_classes, num_predicates // 8 + 1), np.uint8)

    def pack(some: torch.Tensor, scores: torch.Tensor) -> None:
        kept = (scores > threshold).mT.numpy()
        packed[some.numpy() + 1, 1:] = np.packbits(np.pad(kept, [(0, 0), (0, 0), (1, 0)]), axis=2)

    while scored:
        pack(*scored.pop())
    if not done.all():
        for some in _chunks(torch.arange(classes)[~done], cells_each, "Scoring triplets"):
            pack(some, scorer(some))
    return packed
