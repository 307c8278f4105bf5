"""A model's input in each task: annotated or detected boxes, with their visual features."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgg_backbone.data import Scenes, Vocabulary
from sgg_backbone.features import matches
from sgg_backbone.features.labeller import Labeller
from sgg_backbone.features.matches import Detected
from sgg_backbone.features.vision import OnePhoto, Vision
from sgg_backbone.io.arrays import offsets_of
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

    def for_training(self, labeller: Labeller | None = None, false_positives: int = 0) -> Scenes:
        """Return the annotations, with each box replaced by its matching detection, if any.

        With a ``labeller``, each image also gets its best ``false_positives`` detections that match
        no annotation. They have the labeller's labels, a label score of 0 and no relations.
        """
        if self.detected is None or self.both is None:
            return self.annotated
        annotated, detected, count = self.annotated, self.detected.scenes, len(self.both.boxes)
        _, rows, detected_rows = matches.side_by_side(annotated, detected)
        found = matches.match(detected, annotated)
        sources, labels, real = np.arange(count), np.ones(count, np.int64), np.zeros(count, bool)
        matched = found.stand_ins >= 0
        sources[rows[matched]] = detected_rows[found.stand_ins[matched]]
        labels[rows], real[rows] = annotated.labels, True
        kept = real.copy()
        if labeller is not None and false_positives:
            # A second detection of an annotated box is left out: its relations are not false.
            earlier = offsets_of(unmatched := found.labels == 0)
            ranks = earlier[:-1] - earlier[detected.box_offsets[:-1]].repeat(detected.box_counts)
            kept[detected_rows] = unmatched & (ranks < false_positives)
            labels[detected_rows] = labeller.label_detected(self.detected, min_score=0).labels
        # An image's annotated boxes come first, so its relations keep their indices.
        scenes = replace(
            self.both,
            labels=labels,
            label_scores=real.astype(np.float32),
            relations=annotated.relations,
            relation_offsets=annotated.relation_offsets,
        )
        return matches.with_features_of(scenes.select_boxes(kept), self.both, sources[kept])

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
