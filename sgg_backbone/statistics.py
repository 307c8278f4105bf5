"""What a model keeps of its training split, so that it never needs that split again."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sgg_backbone.arrays import as_integers
from sgg_backbone.data import Scenes, Vocabulary


@dataclass(frozen=True, eq=False)
class TrainingStatistics:
    """Counts from the training split alone.

    Attributes:
        images: How many it has.
        num_classes: Object classes, without background.
        num_predicates: Predicates, without background.
        visual_features: The width of a box's visual features; 0 for none.
        triplet_counts: Rows of subject class, predicate, object class, count.
        union_features: The width of a union box's visual features; 0 for none.
        has_boxes: False if the data had no boxes, so that the model knows no geometry.
        extractor_signature: Tells the weights that made the features from any others.
    """

    images: int
    num_classes: int
    num_predicates: int
    visual_features: int
    triplet_counts: np.ndarray
    union_features: int = 0
    has_boxes: bool = True
    extractor_signature: list[float] | None = None

    def __post_init__(self) -> None:
        counts = as_integers(self.triplet_counts, "triplet_counts", (None, 4))
        vars(self).update(triplet_counts=counts)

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
            union_features=0 if scenes.maps is None else scenes.maps.shape[-1],
            has_boxes=scenes.has_boxes,
            extractor_signature=extractor_signature,
        )

    @property
    def predicate_counts(self) -> np.ndarray:
        """``[num_predicates + 1]``: the annotations of each predicate; entry 0 is 0."""
        _, predicates, _, counts = self.triplet_counts.T
        return np.bincount(predicates, counts, minlength=self.num_predicates + 1)
