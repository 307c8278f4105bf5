"""Classifying boxes from their visual features, which is what SGCls and SGDet add to PredCls.

A triplet counts only if both its labels are right, so its probability is that of the labels times
that of the predicate given those labels. The first factor is learned here, and any backbone learns
the second as it does for PredCls. A backbone that decodes labels from its context can add to the
first.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg_backbone.data import Scenes, Vocabulary
from sgg_backbone.features.class_names import labels_named
from sgg_backbone.features.matches import Detected, label_with_nms
from sgg_backbone.inference.logits import label_logits
from sgg_backbone.io.errors import DataError
from sgg_backbone.models import Backbone
from sgg_backbone.nn import geometry
from sgg_backbone.nn.seeds import seeded

MIN_LABEL_SCORE = 0.02

_HIDDEN, _DROPOUT, _LEARNING_RATE, _WEIGHT_DECAY = 256, 0.3, 3e-3, 0.1
_BATCH, _EPOCHS, _STEP_RANGE = 256, 20, (200, 10_000)


class _Boxes(NamedTuple):
    """Boxes with features, and as hints the detector's class of each, from 1, or 0 for none."""

    scenes: Scenes
    hints: np.ndarray

    def inputs(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        scenes = self.scenes
        assert scenes.features is not None
        sizes = scenes.sizes[np.searchsorted(scenes.box_offsets, rows, side="right") - 1]
        boxes = scenes.boxes[rows] / np.tile(sizes, 2) * scenes.has_boxes - 0.5
        boxes[:, 2:] += 1e-3
        hints = self.hints[rows]
        scores = 1 if scenes.label_scores is None else scenes.label_scores[rows]
        floats = scenes.features[rows], boxes, np.where(hints > 0, scores, 0)
        return *(torch.as_tensor(values).float() for values in floats), torch.as_tensor(hints)


class Labeller(nn.Module):
    """Classifies a box by its features, its position and, if it was detected, the detector's guess.

    Args:
        vocabulary: The labels to give. Background is for detections that match no annotation.
        visual_features: The width of a box's features.
        detector_classes: The names that the detector gives.
    """

    namesakes: Tensor
    _context: tuple[Backbone, float] | None = None

    def __init__(
        self, vocabulary: Vocabulary, visual_features: int, detector_classes: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.visual_features, self.detector_classes = visual_features, tuple(detector_classes)
        self.hidden = nn.Linear(visual_features + geometry.BOX_FEATURES + 2, _HIDDEN)
        self.hint = nn.Embedding(len(detector_classes) + 1, _HIDDEN)
        self.dropout = nn.Dropout(_DROPOUT)
        self.output = nn.Linear(_HIDDEN, len(vocabulary.classes))
        # A rare class has too few examples to learn that the detector has a name for it.
        self.trust = nn.Parameter(torch.tensor(9.0))
        namesakes = np.r_[0, labels_named(detector_classes, vocabulary)]
        self.register_buffer("namesakes", torch.as_tensor(namesakes))
        nn.init.normal_(self.hint.weight, std=0.1)

    def forward(self, features: Tensor, boxes: Tensor, scores: Tensor, hints: Tensor) -> Tensor:
        """Return logits ``(boxes, classes + 1)``."""
        if features.shape[1] != self.visual_features:
            raise DataError(
                f"This model labels a box from {self.visual_features} visual features, "
                f"but there are {features.shape[1]}."
            )
        confidence = torch.stack([4 * scores - 2, scores.logit(0.01) / 2], dim=1)
        visual = self.dropout(functional.layer_norm(features, features.shape[1:]))
        hidden = self.hidden(torch.cat([visual, geometry.box_features(boxes), confidence], dim=1))
        logits = self.output(self.dropout(functional.gelu(hidden + self.hint(hints))))
        namesakes = self.namesakes[hints][:, None]
        return logits.scatter_add(1, namesakes, self.trust * scores[:, None] * (namesakes > 0))

    def fit(
        self, annotated: Scenes, matched: tuple[Detected, np.ndarray] | None = None, seed: int = 0
    ) -> None:
        """Train on annotated boxes, and on detections with the labels that matching gave them."""
        groups = [(self._unhinted(annotated), annotated.labels)]
        if matched and len(matched[1]):
            groups.append((self._hinted(matched[0]), matched[1]))
        most = max(len(labels) for _, labels in groups)
        steps = int(np.clip(_EPOCHS * most // _BATCH, *_STEP_RANGE))
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, steps)
        rng = np.random.default_rng(seed)
        self.train()
        with seeded(seed):
            for _ in range(steps):
                optimizer.zero_grad()
                for boxes, labels in groups:
                    rows = rng.integers(len(labels), size=_BATCH)
                    targets = torch.as_tensor(labels[rows])
                    functional.cross_entropy(self(*boxes.inputs(rows)), targets).backward()
                optimizer.step()
                schedule.step()
        self.eval()

    def with_context(self, model: Backbone, weight: float) -> Self:
        """Return a labeller that also reads the labels that ``model`` decodes from its context.

        A box's class logits become (1 − ``weight``) times its own plus ``weight`` times those.
        """
        joined = copy(self)
        # In a tuple, the model does not become a submodule, and so is not stored with this one.
        joined._context = (model, weight) if weight else None
        return joined

    def label_given(self, scenes: Scenes) -> Scenes:
        """Return boxes that are known to be objects with their likeliest labels."""
        count = len(scenes.boxes)
        labels, scores = np.ones(count, np.int64), np.ones(count, np.float32)
        for rows, probabilities in self._by_image(self._unhinted(scenes)):
            labels[rows], scores[rows] = probabilities.argmax(1) + 1, probabilities.max(1)
        return replace(scenes, labels=labels, label_scores=scores)

    def label_detected(self, detected: Detected, min_score: float = MIN_LABEL_SCORE) -> Scenes:
        """Return detections labelled with NMS, without those that score under ``min_score``."""
        scenes = detected.scenes
        labels, scores = scenes.labels.copy(), np.zeros(len(scenes.boxes), np.float32)
        for rows, probabilities in self._by_image(self._hinted(detected)):
            labels[rows], scores[rows] = label_with_nms(scenes.boxes[rows], probabilities)
        return replace(scenes, labels=labels, label_scores=scores).select_boxes(scores >= min_score)

    @torch.no_grad()
    def _by_image(self, boxes: _Boxes) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows of each image that has boxes, and their `_probabilities`."""
        scenes = boxes.scenes
        images = np.flatnonzero(scenes.box_counts)
        decoded = self._context and label_logits(self._context[0], scenes.select(images))
        for image in images:
            rows = np.arange(*scenes.box_offsets[image : image + 2])
            yield rows, self._probabilities(boxes, rows, next(decoded) if decoded else None)

    def _probabilities(self, boxes: _Boxes, rows: np.ndarray, decoded: Tensor | None) -> np.ndarray:
        """Return ``[rows, classes]``, which sum to the chance that the box is an object."""
        logits = self(*boxes.inputs(rows)).float()
        # Whether a box is an object was learned only for the detector's classes of training.
        given = 1 if boxes.scenes.label_scores is None else boxes.scenes.label_scores[rows]
        exists = np.where(boxes.hints[rows] > 0, 1 - logits.softmax(1)[:, 0].numpy(), given)
        if self._context and decoded is not None:
            logits = logits.lerp(decoded, self._context[1])
        return logits[:, 1:].softmax(1).numpy() * exists[:, None]

    def _hinted(self, detected: Detected) -> _Boxes:
        numbers = {name: number for number, name in enumerate(self.detector_classes, 1)}
        hints = np.array([numbers.get(name, 0) for name in detected.names], np.int64)
        return self._unhinted(detected.scenes)._replace(hints=hints)

    def _unhinted(self, scenes: Scenes) -> _Boxes:
        if scenes.features is None and len(scenes.boxes):
            raise DataError("Labels are predicted from visual features, but the data has none.")
        return _Boxes(scenes, np.zeros(len(scenes.boxes), np.int64))
