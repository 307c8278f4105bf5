"""A model's input in each task: annotated or detected boxes, with their visual features."""

from collections.abc import Sequence
from typing import NamedTuple

from sgg_backbone.data import Scenes, Vocabulary
from sgg_backbone.features import matches
from sgg_backbone.features.labeller import Labeller
from sgg_backbone.features.matches import Detected
from sgg_backbone.features.vision import OnePhoto, Vision
from sgg_backbone.nn.seeds import seeded


class Observation(NamedTuple):
    """Images with the visual features and detections that a task needs.

    Attributes:
        annotated: The annotations.
        detected: For SGDet, the detector's boxes.
        both: For SGDet, each image's annotated boxes followed by its detected ones.
        left_out: How many images are not scored, because the run was trained or validated on
            them; None if that is unknown.
    """

    annotated: Scenes
    detected: Detected | None = None
    both: Scenes | None = None
    left_out: int | None = 0

    def as_seen(self, labeller: Labeller | None) -> Scenes:
        """Return the boxes and labels that the backbone is given when it is scored."""
        if labeller is None:
            return self.annotated
        if self.detected is None:
            return labeller.label_given(self.annotated)
        return labeller.label_detected(self.detected)

    def for_training(self) -> Scenes:
        """Return the annotations, with each box replaced by its matching detection, if any."""
        if self.detected is None or self.both is None:
            return self.annotated
        _, rows, detected_rows = matches.side_by_side(self.annotated, self.detected.scenes)
        stand_ins = matches.match(self.detected.scenes, self.annotated).stand_ins
        rows[stand_ins >= 0] = detected_rows[stand_ins[stand_ins >= 0]]
        return matches.with_features_of(self.annotated, self.both, rows)

    def fit_labeller(self, vocabulary: Vocabulary, seed: int) -> Labeller | None:
        """Return a trained labeller, if the boxes have features."""
        annotated, detected = self.annotated, self.detected
        if annotated.features is None:
            return None
        names = sorted(set(detected.names)) if detected else []
        with seeded(seed):
            labeller = Labeller(vocabulary, annotated.features.shape[1], names)
        matched = detected and (detected, matches.match(detected.scenes, annotated).labels)
        labeller.fit(annotated, matched, seed)
        return labeller


def observe(
    vision: Vision | OnePhoto,
    splits: Sequence[Scenes],
    *,
    features: bool = True,
    max_detections: int = 0,
    min_score: float = 0.0,
) -> list[Observation]:
    """Run object detection and feature extraction, on whole splits or on one photo.

    Args:
        vision: What detects boxes and extracts their features.
        splits: The images, with their annotated boxes if they have any.
        features: Whether to extract features.
        max_detections: How many detections each image keeps; 0 for no detection.
        min_score: The lowest score of a detection that is kept.
    """
    describe = vision.describe if features else lambda scenes: scenes
    if not max_detections:
        return [Observation(describe(scenes)) for scenes in splits]
    # All detections come first, so that a file that lacks some is refused before the long work.
    found = [vision.detect(scenes) for scenes in splits]
    observations = []
    for scenes, candidates in zip(splits, found, strict=True):
        best = [matches.best_detections(each, max_detections, min_score) for each in candidates]
        boxes, names = matches.as_detected(best, scenes)
        both, annotated_rows, detected_rows = matches.side_by_side(scenes, boxes)
        both = describe(both)
        detected = Detected(matches.with_features_of(boxes, both, detected_rows), names)
        annotated = matches.with_features_of(scenes, both, annotated_rows)
        observations.append(Observation(annotated, detected, both))
    return observations
