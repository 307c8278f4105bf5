"""Reading a data set's splits for a run, with their visual features and detections."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qphead.experiments.config.run import Config
from qphead.experiments.devices import choose_device
from sgg_backbone.data import Dataset, load_dataset
from sgg_backbone.features.detectors import DEFAULT_DETECTOR
from sgg_backbone.features.extractors import DEFAULT_EXTRACTOR
from sgg_backbone.features.file_lookup import images_of, observe_file
from sgg_backbone.features.files.writer import new_feature_file, write_features
from sgg_backbone.features.networks import NetworkName
from sgg_backbone.features.observation import Observation, observe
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


def training_dataset(data: Dataset | str | Path) -> Dataset:
    """Return the data with a validation split, and refuse a vocabulary that is too large."""
    dataset = as_dataset(data)
    classes, predicates = dataset.vocabulary.num_classes, dataset.vocabulary.num_predicates
    if classes > MAX_CLASSES or predicates > MAX_PREDICATES:
        raise DataError(
            f"Training takes at most {MAX_CLASSES:,} classes and {MAX_PREDICATES:,} predicates, "
            f"but {dataset.source} has {classes:,} and {predicates:,}. Keep the commonest with "
            "`qphead data convert DATA --out NEW --classes 150 --predicates 50`."
        )
    return dataset.with_validation()


def with_data_defaults(config: Config, dataset: Dataset) -> Config:
    """Fill in the defaults that depend on the data: the length of training and the networks."""
    recipe = config.training
    if recipe.epochs is None and recipe.steps is None:
        steps = config.model.default_steps(
            int(np.count_nonzero(dataset.split("train").relation_counts))
        )
        config = config.model_copy(update={"training": recipe.model_copy(update={"steps": steps})})
    return with_networks(config, dataset)


def with_networks(config: Config, dataset: Dataset) -> Config:
    """Return the settings with the default extractor and detector, where the task needs them."""
    if config.task == "sgdet" and not dataset.has_boxes:
        raise DataError(f"SGDet needs annotated boxes and photos, but {dataset.source} has none.")
    from_file = config.features is not None and not config.reads_photos
    if from_file and (config.start_from or config.frozen_backbone):
        config = config.model_copy(update={"detector": None})  # It came with the earlier run.
    require_one_detector(config.features, config.detector)
    if from_file:
        return config
    own_features = any(scenes.features is not None for scenes in dataset.splits.values())
    defaults = {}
    if config.task == "sgdet" or (config.task == "sgcls" and not own_features):
        defaults["features"] = config.features or DEFAULT_EXTRACTOR
    if config.task == "sgdet":
        defaults["detector"] = config.detector or DEFAULT_DETECTOR
    return config.model_copy(
        update={key: str(NetworkName.parse(name)) for key, name in defaults.items()}
    )


def require_one_detector(features: str | Path | None, detector: str | Path | None) -> None:
    """Refuse a detector beside a feature file, which has features of its own detections alone."""
    if detector and any(NetworkName(str(each)).is_feature_file for each in (features, detector)):
        raise ValueError(
            "A feature file holds its own detections. Give it as --features, with no --detector."
        )


def vision_for(
    config: Config, device: torch.device | str, signature: list[float] | None = None
) -> Vision:
    """Return the run's networks. Nothing is loaded until it is used."""
    names = config.features or DEFAULT_EXTRACTOR, config.detector or DEFAULT_DETECTOR
    return Vision(*names, device=device, signature=signature)


def observe_splits(
    vision: Vision, config: Config, dataset: Dataset, *splits: str
) -> list[Observation]:
    """Return splits with the features and detections that the task needs, computed or cached."""
    chosen, photos = [dataset.split(name) for name in splits], config.reads_photos
    most = config.max_detections if config.features and config.task == "sgdet" else 0
    if vision.file:
        return [observe_file(vision.file, scenes, most) for scenes in chosen]
    if photos:
        with located(dataset.source):
            vision.expect(*chosen)
    return observe(vision, chosen, features=photos, max_detections=most)


def store_features(
    data: Dataset | str | Path,
    config: Config,
    device: torch.device | str = "auto",
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Extract and cache the features that a run with ``config`` reads, and return a summary.

    With ``out``, they are also written to that feature file, which needs no photos.
    """
    if out and config.features and not config.reads_photos:
        raise ValueError(f"{config.features} is a feature file already. Copy it instead.")
    out = out and new_feature_file(out)
    dataset = as_dataset(data)
    if "train" in dataset.splits and np.count_nonzero(dataset.split("train").relation_counts) > 1:
        dataset = dataset.with_validation()
    config = config.model_copy(update={"features": config.features or DEFAULT_EXTRACTOR})
    config = with_networks(config, dataset)
    vision = vision_for(config, choose_device(device))
    names = [name for name, scenes in dataset.splits.items() if len(scenes)]
    observed = dict(zip(names, observe_splits(vision, config, dataset, *names), strict=True))
    if out:
        images = (image for each in observed.values() for image in images_of(each))
        write_features(out, images, Path(str(config.features)).name, vision.signature)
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
        "file": str(out) if out else None,
    }
