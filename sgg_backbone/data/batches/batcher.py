"""Mini-batches of scenes as flat tensors, made with no Python loop over images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sgg_backbone.data.batches.box_means import union_features
from sgg_backbone.data.batches.trees import spanning_trees
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.io.arrays import offsets_of, ranges

# Real data has boxes with no width or height; geometry divides by both.
_SMALLEST_SIDE = 1e-3


@dataclass(frozen=True)
class Batch:
    """The objects and pairs of some images, image after image. All indices are batch-wide.

    Attributes:
        boxes: ``(objects, 4)``, as (x1, y1, x2, y2), scaled to lie within ±0.5 in each image.
        labels: ``(objects,)``.
        features: ``(objects, width)`` visual features, where the data has them.
        box_offsets: ``(images + 1,)``: where each image's objects start.
        parents: ``(objects,)``: the parent in the image's spanning tree; a root is its own.
        depths: ``(objects,)``: the distance from that root.
        pairs: ``(pairs, 2)``: subject and object, distinct and sorted.
        pair_offsets: ``(images + 1,)``: where each image's pairs start.
        target_rows: ``(targets,)`` rows of ``pairs``. A pair with several annotations comes
            several times. Empty at inference, so that no model can see the answers.
        targets: ``(targets,)``: the predicate of each, 0 for a background pair.
        union_features: ``(pairs, width)`` visual features of the box around each pair, if any.
        images: ``(images,)``: their indices in the split.
        false_positives: ``(objects,)``: which boxes are detections that match no annotation, and
            so have a guessed label. Training scenes mark them with a label score of 0.
    """

    boxes: Tensor
    labels: Tensor
    features: Tensor | None
    box_offsets: Tensor
    parents: Tensor
    depths: Tensor
    pairs: Tensor
    pair_offsets: Tensor
    target_rows: Tensor
    targets: Tensor
    union_features: Tensor | None = None
    images: Tensor | None = None
    false_positives: Tensor | None = None

    def to(self, device: torch.device | str) -> Self:
        """Return the batch on ``device``."""
        return replace(self, **{k: v.to(device) for k, v in vars(self).items() if v is not None})


def normalise_boxes(boxes: NDArray[np.floating], offsets: NDArray[np.int64]) -> NDArray[np.float32]:
    """Centre each image's boxes on their common bounding box, whose longer side becomes 1.

    The frame comes from the boxes alone, so a model needs no image sizes, which many annotation
    files lack, and its predictions do not change with a photo's resolution.
    """
    counts = np.diff(offsets)
    starts, counts = offsets[:-1][counts > 0], counts[counts > 0]
    corners = boxes.astype(np.float64).reshape(-1, 2, 2)
    near, far = corners.min(axis=1), corners.max(axis=1)
    low, high = np.minimum.reduceat(near, starts), np.maximum.reduceat(far, starts)
    centre = np.repeat((low + high) / 2, counts, axis=0)
    scale = np.repeat((high - low).max(axis=1, keepdims=True), counts, axis=0)
    scale[scale == 0] = 1
    near, far = (near - centre) / scale, (far - centre) / scale
    return np.hstack([near, np.maximum(far, near + _SMALLEST_SIDE)]).astype(np.float32)


def pair_places(subjects: NDArray, objects: NDArray, box_counts: NDArray) -> NDArray:
    """Return each pair's index within its image, in the order of `Batcher.all_pairs`."""
    return subjects * (box_counts - 1) + objects - (objects > subjects)


class Batcher:
    """Makes batches from ``scenes``. Boxes are normalised and trees are built once, here.

    With ``unions``, each pair also gets its union box's features, where the scenes have any.
    """

    def __init__(self, scenes: Scenes, unions: bool = False) -> None:
        self.scenes, self._unions = scenes, unions and scenes.union_width > 0
        self._box_counts = scenes.box_counts
        self._relation_counts = scenes.relation_counts
        scores = scenes.label_scores
        self._false = np.zeros(len(scenes.boxes), bool) if scores is None else scores == 0
        # Placeholders all become one box, which tells a model nothing.
        self._boxes = normalise_boxes(scenes.boxes * scenes.has_boxes, scenes.box_offsets)
        self._parents, self._depths = spanning_trees(self._boxes, scenes.box_offsets)

    def all_pairs(self, images: NDArray[np.int64]) -> Batch:
        """Return these images with every ordered pair of two objects, and no targets."""
        nothing = np.empty(0, dtype=np.int64)
        return self._batch(images, self._pair_keys(images)[0], nothing, nothing)

    def sample(
        self,
        images: NDArray[np.int64],
        background_ratio: float,
        rng: np.random.Generator,
        context_pairs: int = 0,
        part: slice = slice(None),
    ) -> Batch:
        """Return these images with all their annotated pairs and some background pairs.

        Each image gives on average ``background_ratio`` unannotated pairs for each annotation,
        or all that it has. Relations from a box to itself are left out. Pairs with a false positive
        are drawn apart, at the same ratio, since they would crowd out the pairs of real objects.

        Each image also gives about ``context_pairs`` pairs with no target, drawn uniformly. A model
        whose pairs attend to each other then sees the same mix as at inference, and cannot learn
        which pairs are annotated from which others were sampled.

        For distributed training, pairs are drawn for all ``images`` but only ``images[part]`` are
        returned, so that the processes' parts add up to the batch of a single process.
        """
        counts = self._relation_counts[images]
        box_offsets = offsets_of(self._box_counts[images])
        relations = self.scenes.relations[ranges(self.scenes.relation_offsets[images], counts)]
        ends = relations[:, :2] + np.repeat(box_offsets[:-1], counts)[:, None]
        proper = ends[:, 0] != ends[:, 1]
        annotated = ends[proper, 0] * box_offsets[-1] + ends[proper, 1]

        keys, owners = self._pair_keys(images)
        context = keys[:0]
        if context_pairs:
            context = keys[rng.random(len(keys)) * np.bincount(owners)[owners] < context_pairs]
        free = ~np.isin(keys, annotated)
        keys, owners = keys[free], owners[free]
        false = self._false[ranges(self.scenes.box_offsets[images], self._box_counts[images])]
        groups = 2 * owners + false[np.stack(np.divmod(keys, box_offsets[-1]))].any(0)
        available = np.bincount(groups)[groups]
        kept = rng.random(len(keys)) * available < background_ratio * counts[owners]

        targets = np.pad(relations[proper, 2], (0, kept.sum()))
        keys, rows = np.unique(np.hstack([annotated, keys[kept], context]), return_inverse=True)
        rows = rows[: len(targets)]

        first, last = box_offsets[list(part.indices(len(images))[:2])]
        low, high = np.searchsorted(keys, np.array([first, last]) * box_offsets[-1])
        subjects, objects = np.divmod(keys[low:high], box_offsets[-1]) - first
        own = (low <= rows) & (rows < high)
        keys = subjects * (last - first) + objects
        return self._batch(images[part], keys, rows[own] - low, targets[own])

    def _pair_keys(self, images: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return every pair as ``subject * objects + object``, sorted, and the image it is in."""
        counts = self._box_counts[images]
        offsets = offsets_of(counts)
        owners = np.repeat(np.arange(len(images)), counts)
        subjects = np.repeat(np.arange(offsets[-1]), counts[owners])
        objects = ranges(offsets[owners], counts[owners])
        proper = subjects != objects
        return (subjects * offsets[-1] + objects)[proper], owners[subjects[proper]]

    def _batch(
        self,
        images: NDArray[np.int64],
        keys: NDArray[np.int64],
        target_rows: NDArray[np.int64],
        targets: NDArray[np.int64],
    ) -> Batch:
        scenes, counts = self.scenes, self._box_counts[images]
        rows, offsets = ranges(scenes.box_offsets[images], counts), offsets_of(counts)
        features = None if scenes.features is None else torch.as_tensor(scenes.features[rows])
        pairs = np.column_stack(np.divmod(keys, len(rows)))
        starts = np.searchsorted(keys, offsets * len(rows))
        return Batch(
            boxes=torch.as_tensor(self._boxes[rows]),
            labels=torch.as_tensor(scenes.labels[rows]),
            features=None if features is None else features.float(),
            box_offsets=torch.as_tensor(offsets),
            parents=torch.as_tensor(self._parents[rows] - rows + np.arange(len(rows))),
            depths=torch.as_tensor(self._depths[rows]),
            pairs=torch.as_tensor(pairs),
            pair_offsets=torch.as_tensor(starts),
            target_rows=torch.as_tensor(target_rows),
            targets=torch.as_tensor(targets),
            images=torch.as_tensor(images.copy()),
            false_positives=torch.as_tensor(self._false[rows]),
            union_features=union_features(scenes, images, pairs, starts) if self._unions else None,
        )
