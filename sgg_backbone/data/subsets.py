"""Reducing a data set's vocabulary, and making new train, val and test splits."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sgg_backbone.data.dataset import SPLITS, Dataset, shuffled_by_name
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.vocabulary import Vocabulary
from sgg_backbone.io.arrays import offsets_of
from sgg_backbone.io.errors import DataError


def most_frequent(
    dataset: Dataset, num_classes: int | None = None, num_predicates: int | None = None
) -> Vocabulary:
    """Return the commonest classes, and the commonest predicates between those classes.

    They are counted in the training split, or in all splits if there is none. ``None`` keeps all.
    """
    splits = [dataset.splits["train"]] if "train" in dataset.splits else dataset.splits.values()
    vocabulary = dataset.vocabulary
    classes = _commonest(
        np.concatenate([s.labels for s in splits]), vocabulary.classes, num_classes
    )
    between = [
        s.relations[np.isin(s.labels, classes)[s.relation_boxes()].all(1), 2] for s in splits
    ]
    predicates = _commonest(np.concatenate(between), vocabulary.predicates, num_predicates)
    return Vocabulary.from_names(
        (vocabulary.classes[i] for i in classes), (vocabulary.predicates[i] for i in predicates)
    )


def restrict(dataset: Dataset, vocabulary: Vocabulary) -> Dataset:
    """Return the data in ``vocabulary``, dropping boxes and relations with other names."""
    classes, predicates = dataset.vocabulary.indices_in(vocabulary)
    splits = {name: _restrict(s, classes, predicates) for name, s in dataset.splits.items()}
    if not any(len(scenes.relations) for scenes in splits.values()):
        raise DataError(f"{dataset.source} has no relation that the given vocabulary can name.")
    return replace(dataset, vocabulary=vocabulary, splits=splits, omissions=())


def resplit(dataset: Dataset, shares: Sequence[float] = (70, 10, 20), seed: int = 0) -> Dataset:
    """Split all images into train, val and test. Only their names and the seed decide how."""
    weights = np.array(shares, float)
    if weights.shape != (3,) or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise ValueError(f"Three shares (train, val, test) of 0 or more are needed, not {shares}.")
    scenes = _pool(list(dataset.splits.values()))
    order = shuffled_by_name(list(scenes.names), seed)
    cuts = np.round(weights.cumsum() / weights.sum() * len(scenes)).astype(int)
    splits = {}
    for name, weight, part in zip(SPLITS, weights, np.split(order, cuts[:2]), strict=True):
        if weight and not len(part):
            raise DataError(f"{dataset.source}: {len(scenes)} images leave none for {name}.")
        if weight:
            splits[name] = scenes.select(np.sort(part))
    return replace(dataset, splits=splits, omissions=())


def _commonest(indices: np.ndarray, names: Sequence[str], number: int | None) -> np.ndarray:
    if number is not None and number < 1:
        raise ValueError(f"At least 1 class and 1 predicate must be kept, not {number}.")
    counts = np.bincount(indices, minlength=len(names))[1:]
    return np.sort(np.lexsort((np.array(names[1:]), -counts))[:number]) + 1


def _restrict(scenes: Scenes, classes: np.ndarray, predicates: np.ndarray) -> Scenes:
    scenes = scenes.select_boxes(classes[scenes.labels] > 0)
    scenes = scenes.select_relations(predicates[scenes.relations[:, 2]] > 0)
    return scenes.renumbered(classes, predicates)


def _pool(parts: list[Scenes]) -> Scenes:
    features = [part.features[:] for part in parts if part.features is not None]
    maps = [part.maps[:] for part in parts if part.maps is not None]
    # An image with no photo gets a path that no file can have, since its name could be any file's.
    absent = ([Path(os.devnull, Path(name).name) for name in part.names] for part in parts)
    photos = (p for part, none in zip(parts, absent, strict=True) for p in part.photos or none)
    scores = [np.ones(len(p.boxes)) if p.label_scores is None else p.label_scores for p in parts]
    scored = any(part.label_scores is not None for part in parts)
    return Scenes(
        boxes=np.concatenate([part.boxes for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        box_offsets=offsets_of(np.concatenate([part.box_counts for part in parts])),
        relations=np.concatenate([part.relations for part in parts]),
        relation_offsets=offsets_of(np.concatenate([part.relation_counts for part in parts])),
        sizes=np.concatenate([np.where(p.has_size[:, None], p.sizes, np.nan) for p in parts]),
        names=tuple(name for part in parts for name in part.names),
        photos=tuple(photos) if any(part.photos for part in parts) else None,
        features=np.concatenate(features) if features else None,
        maps=np.concatenate(maps) if maps else None,
        label_scores=np.concatenate(scores) if scored else None,
        has_boxes=all(part.has_boxes for part in parts),
    )
