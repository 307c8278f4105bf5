"""T-CAR's Unseen Space Reduction: which triplets that training lacks could exist at all."""

from sgg_backbone.triplets.plausibility.fit import (
    METHODS,
    Method,
    auc,
    fit_scorer,
    vectors_from_counts,
)
from sgg_backbone.triplets.plausibility.space import fit_triplet_plausibility, plausible_mask

__all__ = [
    "METHODS",
    "Method",
    "auc",
    "fit_scorer",
    "fit_triplet_plausibility",
    "plausible_mask",
    "vectors_from_counts",
]
