"""Batched inference, with the pairs in chunks so that memory stays bounded."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sgg_backbone.data import Scenes
from sgg_backbone.data.batches import Batch, Batcher, pair_places
from sgg_backbone.graphs import Prediction
from sgg_backbone.io.arrays import as_integers, refuse
from sgg_backbone.models import Backbone, DivergedError

PAIRS_AT_ONCE = 2048


@torch.no_grad()
def predict_logits(model: Backbone, scenes: Scenes) -> Iterator[Prediction]:
    """Yield a prediction for each image, with every ordered pair and its logits as scores."""
    label_scores = scenes.label_scores
    if label_scores is None:
        label_scores = np.ones(len(scenes.boxes), np.float32)
    for images, batch, context in _encoded(model, scenes):
        chunks = [
            model.logits(model.head_outputs(context, batch, rows), batch.labels[batch.pairs[rows]])
            for rows in _parts(batch)
        ]
        logits, pairs = torch.cat(chunks).cpu().numpy(), batch.pairs.cpu().numpy()
        if not np.isfinite(logits).all():
            raise DivergedError("The model gives logits that are not finite.")
        first_boxes, first_pairs = batch.box_offsets.tolist(), batch.pair_offsets.tolist()
        for place, image in enumerate(images):
            boxes = slice(*scenes.box_offsets[image : image + 2])
            rows = slice(*first_pairs[place : place + 2])
            yield Prediction(
                boxes=scenes.boxes[boxes],
                labels=scenes.labels[boxes],
                label_scores=label_scores[boxes],
                pairs=pairs[rows] - first_boxes[place],
                predicate_scores=logits[rows],
            )


@torch.no_grad()
def head_inputs(model: Backbone, scenes: Scenes, pairs: ArrayLike) -> Tensor:
    """Return what the head is given for chosen pairs: ``(branches, len(pairs), features)``.

    ``model.logits(model.head(inputs), pair_classes(scenes, pairs))`` gives the same logits as
    `predict_logits`.

    Args:
        model: Any backbone.
        scenes: The images.
        pairs: At least one row of image, subject box, object box; boxes count within the image.
    """
    images, subjects, objects = _checked_pairs(scenes, pairs).T
    within = pair_places(subjects, objects, scenes.box_counts[images])
    needed, owners = np.unique(images, return_inverse=True)
    parts, places = [], []
    for group, batch, context in _encoded(model, scenes.select(needed)):
        here = np.flatnonzero((owners >= group[0]) & (owners <= group[-1]))
        rows = batch.pair_offsets.cpu()[owners[here] - group[0]] + torch.as_tensor(within[here])
        parts.append(model.pair_features(context, batch, rows.to(batch.pairs.device)))
        places.append(here)
    return torch.cat(parts, dim=1)[:, np.concatenate(places).argsort()]


@torch.no_grad()
def all_pair_features(model: Backbone, scenes: Scenes) -> Iterator[Tensor]:
    """Yield the head's inputs ``(branches, pairs, features)`` for all pairs, some at a time."""
    for _, batch, context in _encoded(model, scenes):
        for rows in _parts(batch):
            yield model.pair_features(context, batch, rows)


@torch.no_grad()
def label_logits(model: Backbone, scenes: Scenes) -> Iterator[Tensor]:
    """Yield ``(boxes, classes + 1)`` for each image: its labels as decoded from the context."""
    for _, batch, context in _encoded(model, scenes):
        logits = model.label_logits(context).float().cpu()
        if not logits.isfinite().all():
            raise DivergedError("The model gives logits that are not finite.")
        yield from logits.split(batch.box_offsets.diff().tolist())


def device_of(model: Backbone) -> torch.device:
    """Return the device of a model's weights."""
    return next(chain(model.parameters(), model.buffers())).device


def _parts(batch: Batch) -> list[slice]:
    return [slice(i, i + PAIRS_AT_ONCE) for i in range(0, len(batch.pairs) or 1, PAIRS_AT_ONCE)]


def pair_classes(scenes: Scenes, pairs: ArrayLike) -> Tensor:
    """Return the labels ``(len(pairs), 2)`` of pairs given as for `head_inputs`."""
    chosen = _checked_pairs(scenes, pairs)
    return torch.as_tensor(scenes.labels[scenes.box_offsets[chosen[:, :1]] + chosen[:, 1:]])


def _checked_pairs(scenes: Scenes, pairs: ArrayLike) -> np.ndarray:
    chosen = as_integers(pairs, "pairs", (None, 3))
    if not len(chosen):
        raise ValueError("At least one pair is needed, but none was chosen.")
    images, subjects, objects = chosen.T
    counts = scenes.box_counts.take(images, mode="clip")
    limits = np.column_stack([np.full_like(counts, len(scenes)), counts, counts])
    refuse(
        ((chosen < 0) | (chosen >= limits)).any(1) | (subjects == objects),
        lambda i: f"pairs[{i}] is {chosen[i].tolist()}, not an image and two of its boxes.",
    )
    return chosen


def _encoded(model: Backbone, scenes: Scenes) -> Iterator[tuple[np.ndarray, Batch, Any]]:
    """Yield groups of images with about `PAIRS_AT_ONCE` pairs, as a batch with its context."""
    if not len(scenes):
        return
    model.eval()
    device = device_of(model)
    batcher = Batcher(scenes, unions=model.union_features > 0)
    groups = np.cumsum(scenes.box_counts**2) // PAIRS_AT_ONCE
    for images in np.split(np.arange(len(scenes)), np.flatnonzero(np.diff(groups)) + 1):
        batch = batcher.all_pairs(images).to(device)
        yield images, batch, model.encode(batch)
