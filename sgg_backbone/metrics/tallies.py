"""Metrics from tallies (counts of hits and totals), and their bootstrap resampling.

A tally has a row of hits for each K with the graph constraint, then for each K without, and last a
row of totals. Its columns are groups of annotations: all, each predicate's, and the zero-shot ones.
An `Evaluator` puts any further rows of hits, such as those of phrase detection, before the totals.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

ALL, PREDICATES, ZERO_SHOT = 0, slice(1, -1), -1
_RESAMPLES_AT_ONCE = 250


def recalls_of(tally: np.ndarray) -> np.ndarray:
    """Divide the hits of tallies ``[..., rows, groups]`` by their totals; NaN where those are 0."""
    totals = tally[..., -1:, :]
    return np.minimum(tally[..., :-1, :] / np.where(totals > 0, totals, np.nan), 1)


def metrics_of(
    tally: np.ndarray, ks: Sequence[int], protocol: str, whole: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Return `Evaluator.compute`'s metrics for tallies ``[..., rows, groups]``, each as ``[...]``.

    Args:
        tally: One tally, or resamples of ``whole``.
        ks: The K of the rows.
        protocol: The standard one counts a predicate with no annotation as 0 in mean recall.
        whole: A group that a resample misses keeps the recall that it has here. Counting it as 0
            would pull resampled means down, and leaving it out would tilt them to the common ones.
    """
    totals, recalls = (tally if whole is None else whole)[-1], recalls_of(tally)
    if whole is not None:
        recalls = np.where(np.isnan(recalls), recalls_of(whole), recalls)
    plain, each = recalls[..., ALL], recalls[..., PREDICATES]
    mean = np.nan_to_num(each).mean(-1) if protocol == "standard" else np.nanmean(each, -1)
    metrics = {"R": plain, "mR": mean, "F": 2 * plain * mean / np.maximum(plain + mean, 1e-300)}
    if totals[ZERO_SHOT]:
        metrics["zR"] = recalls[..., ZERO_SHOT]
    return {
        f"{prefix}{name}@{k}": values[..., row]
        for prefix, first in (("", 0), ("ng-", len(ks)))
        for name, values in metrics.items()
        for row, k in enumerate(ks, first)
    }


def bootstrap(
    tallies: sparse.csr_array, ks: Sequence[int], protocol: str, resamples: int, seed: int = 0
) -> dict[str, np.ndarray]:
    """Return each metric on ``resamples`` draws of the images, with replacement.

    The draws depend on ``seed`` and the number of images alone, so two models' results on the same
    images are paired.

    Args:
        tallies: A flattened tally for each image that has an annotation.
    """
    images, rng = tallies.shape[0], np.random.default_rng(seed)
    sums = []
    for done in range(0, resamples, _RESAMPLES_AT_ONCE):
        picks = rng.integers(images, size=(min(_RESAMPLES_AT_ONCE, resamples - done), images))
        sums.append(np.array([np.bincount(row, minlength=images) for row in picks]) @ tallies)
    shape = (2 * len(ks) + 1, -1)
    whole = tallies.sum(axis=0).reshape(shape)
    return metrics_of(np.vstack(sums).reshape(resamples, *shape), ks, protocol, whole)
