"""Statistics of the training split, stored with a model so that it can run without the data."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.vocabulary import Vocabulary
from sgg_backbone.io.arrays import as_integers


@dataclass(frozen=True, eq=False)
class TrainingStatistics:
    """Counts from the training split alone.

    Attributes:
        images: The number of training images.
        num_classes: Object classes, without background.
        num_predicates: Predicates, without background.
        visual_features: The width of a box's visual features; 0 for none.
        triplet_counts: Rows of subject class, predicate, object class, count.
        union_features: The width of a union box's visual features; 0 for none.
        has_boxes: False if the data had no boxes, so that the model knows no geometry.
        extractor_signature: A fingerprint of the feature extractor's weights.
        earlier_triplets: Rows of subject class, predicate and object class that were seen only
            by an earlier run, whose weights this one started from.
    """

    images: int
    num_classes: int
    num_predicates: int
    visual_features: int
    triplet_counts: np.ndarray
    union_features: int = 0
    has_boxes: bool = True
    extractor_signature: list[float] | None = None
    earlier_triplets: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.int64))

    def __post_init__(self) -> None:
        counts = as_integers(self.triplet_counts, "triplet_counts", (None, 4))
        earlier = as_integers(self.earlier_triplets, "earlier_triplets", (None, 3))
        vars(self).update(triplet_counts=counts, earlier_triplets=earlier)

    @classmethod
    def count(
        cls, scenes: Scenes, vocabulary: Vocabulary, extractor_signature: list[float] | None = None
    ) -> Self:
        """Return the statistics of ``scenes``."""
        return cls(
            images=len(scenes),
            num_classes=vocabulary.num_classes,
            num_predicates=vocabulary.num_predicates,
            visual_features=0 if scenes.features is None else scenes.features.shape[1],
            triplet_counts=scenes.triplet_counts(),
            union_features=scenes.union_width,
            has_boxes=scenes.has_boxes,
            extractor_signature=extractor_signature,
        )

    def after(self, source: Self) -> Self:
        """Return the statistics for fine-tuning a model whose own statistics are ``source``."""
        own = set(map(tuple, self.seen_triplets.tolist()))
        new = [row for row in source.seen_triplets.tolist() if tuple(row) not in own]
        return replace(self, earlier_triplets=np.array([*self.earlier_triplets, *new]))

    @property
    def seen_triplets(self) -> np.ndarray:
        """Rows of subject class, predicate and object class. Any other triplet is zero-shot."""
        return np.concatenate([self.triplet_counts[:, :3], self.earlier_triplets])

    @property
    def predicate_counts(self) -> np.ndarray:
        """``[num_predicates + 1]``: the annotations of each predicate; entry 0 is 0."""
        _, predicates, _, counts = self.triplet_counts.T
        return np.bincount(predicates, counts, minlength=self.num_predicates + 1)
