"""What a run sees of a data set: the one way in for training, evaluation and all that follows."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from qphead.experiments.config.run import Config
from qphead.experiments.config.tcar import usual_steps
from qphead.experiments.devices import choose_device
from qphead.experiments.runs.seen_images import SeenImages, require_unseen
from sgg_backbone.data import Dataset, Scenes, load_dataset
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.features.detectors import DEFAULT_DETECTOR
from sgg_backbone.features.extractors import DEFAULT_EXTRACTOR, same_signature
from sgg_backbone.features.labeller import Labeller
from sgg_backbone.features.networks import NetworkName
from sgg_backbone.features.observation import Observation, with_detections
from sgg_backbone.features.vision import Vision
from sgg_backbone.io.errors import DataError, located

# Models keep tables over pairs of classes, and every pair of boxes has a score for each predicate.
MAX_CLASSES, MAX_PREDICATES = 5000, 1000


def as_dataset(data: Dataset | str | Path) -> Dataset:
    """Return a data set, reading it if given its path."""
    if not isinstance(data, Dataset | str | os.PathLike):
        raise TypeError(
            f"data must be a Dataset or its path, not {type(data).__name__}. "
            'For scenes of your own, use Dataset(vocabulary, {"train": scenes, "test": others}).'
        )
    return data if isinstance(data, Dataset) else load_dataset(data)


def training_data(data: Dataset | str | Path) -> Dataset:
    """Return a data set with a validation split, unless it has too many names to train on."""
    dataset = as_dataset(data)
    classes, predicates = dataset.vocabulary.num_classes, dataset.vocabulary.num_predicates
    if classes > MAX_CLASSES or predicates > MAX_PREDICATES:
        raise DataError(
            f"Training takes at most {MAX_CLASSES:,} classes and {MAX_PREDICATES:,} predicates, "
            f"but {dataset.source} has {classes:,} and {predicates:,}. Keep the commonest with "
            "`qphead data convert DATA --out NEW --classes 150 --predicates 50`."
        )
    return dataset.with_validation()


def completed(config: Config, dataset: Dataset) -> Config:
    """Return the settings with the defaults that depend on the data, which is `training_data`."""
    recipe = config.training
    if config.model.name == "tcar" and recipe.epochs is None and recipe.steps is None:
        steps = usual_steps(int(np.count_nonzero(dataset.split("train").relation_counts)))
        config = config.model_copy(update={"training": recipe.model_copy(update={"steps": steps})})
    return with_networks(config, dataset)


def with_networks(config: Config, dataset: Dataset) -> Config:
    """Return the settings with the default extractor and detector, where the task needs them."""
    if config.task == "sgdet" and not dataset.has_boxes:
        raise DataError(f"SGDet needs annotated boxes and photos, but {dataset.source} has none.")
    own_features = any(scenes.features is not None for scenes in dataset.splits.values())
    defaults = {}
    if config.task == "sgdet" or (config.task == "sgcls" and not own_features):
        defaults["features"] = config.features or DEFAULT_EXTRACTOR
    if config.task == "sgdet":
        defaults["detector"] = config.detector or DEFAULT_DETECTOR
    return config.model_copy(
        update={key: str(NetworkName.parse(name)) for key, name in defaults.items()}
    )


def vision_for(
    config: Config, device: torch.device | str, signature: list[float] | None = None
) -> Vision:
    """Return the run's networks. Nothing is loaded until it is used."""
    names = config.features or DEFAULT_EXTRACTOR, config.detector or DEFAULT_DETECTOR
    return Vision(*names, device=device, signature=signature)


def observe(vision: Vision, config: Config, dataset: Dataset, *splits: str) -> list[Observation]:
    """Return splits with their features and detections, and build the stores that are missing."""
    chosen = [dataset.split(name) for name in splits]
    if config.features is None:
        return list(map(Observation, chosen))
    with located(dataset.source):
        vision.expect(*chosen)
    if config.task != "sgdet":
        return [Observation(vision.describe(scenes)) for scenes in chosen]
    return with_detections(vision, chosen, config.max_detections)


class Prepared(NamedTuple):
    """What training a backbone needs.

    Attributes:
        val: The validation images that have relations, as annotated.
        val_seen: The same images, with the boxes and labels that the task gives the backbone.
    """

    train: Scenes
    statistics: TrainingStatistics
    labeller: Labeller | None
    val: Scenes
    val_seen: Scenes


def prepare_training(
    config: Config, dataset: Dataset, seen: SeenImages, device: torch.device
) -> Prepared:
    """Get the features of the training and validation splits, and train the labeller.

    Validation leaves out the images that are among the ``seen`` training images.
    """
    left_out = seen.among(dataset.split("val"), "val", config.features is not None)
    require_unseen(dataset.split("val"), left_out, "val", dataset.source)
    vision = vision_for(config, device)
    train, val = observe(vision, config, dataset, "train", "val")
    scenes = train.for_training()
    labels_given = config.task == "predcls"
    labeller = None if labels_given else train.fit_labeller(dataset.vocabulary, config.seed)
    statistics = TrainingStatistics.count(scenes, dataset.vocabulary, vision.signature)
    related = (val.annotated.relation_counts > 0) & ~left_out
    truth, given = val.annotated.select(related), val.as_seen(labeller).select(related)
    return Prepared(scenes, statistics, labeller, truth, given)


def require_same_features(run: object, first: TrainingStatistics, now: TrainingStatistics) -> None:
    """Refuse to train a run further on features from other weights under the same name."""
    signatures = first.extractor_signature, now.extractor_signature
    if all(signatures) and not same_signature(*signatures):
        raise DataError(
            f"The extractor's weights differ from those that {run} was trained with. Put the first "
            "weights back, or train a new run from the start."
        )


def store_features(
    data: Dataset | str | Path, config: Config, device: torch.device | str = "auto"
) -> dict[str, Any]:
    """Build the stores that training and evaluating with ``config`` read, and describe them."""
    dataset = as_dataset(data)
    if "train" in dataset.splits and np.count_nonzero(dataset.split("train").relation_counts) > 1:
        dataset = dataset.with_validation()
    config = config.model_copy(update={"features": config.features or DEFAULT_EXTRACTOR})
    config = with_networks(config, dataset)
    vision = vision_for(config, choose_device(device))
    names = [name for name, scenes in dataset.splits.items() if len(scenes)]
    observed = dict(zip(names, observe(vision, config, dataset, *names), strict=True))
    described = [o.annotated.features for o in observed.values()]
    return {
        "features": config.features,
        "detector": config.detector,
        "width": max((rows.shape[1] for rows in described if rows is not None), default=0),
        "splits": {
            name: {
                "images": len(annotated),
                "boxes": len(annotated.boxes),
                "detections": len(detected.names) if detected else 0,
            }
            for name, (annotated, detected, *_) in observed.items()
        },
        "stores": list(map(str, vision.stores)),
        "bytes": sum(file.stat().st_size for store in vision.stores for file in store.iterdir()),
    }
