"""Hashes of a run's data, to check that stored results were made from the same input."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qphead.experiments.config.run import Config
from sgg_backbone.data import Dataset
from sgg_backbone.data.stored import chunks
from sgg_backbone.features.networks import NetworkName
from sgg_backbone.io.cache import content_digest
from sgg_backbone.nn import distributed

_TRAINING = ("train", "val")


def fingerprint(dataset: Dataset, splits: Sequence[str] = _TRAINING) -> str:
    """Hash the names and the annotations of some splits, wherever their files lie."""
    digest = hashlib.sha256()
    digest.update("\n".join(dataset.vocabulary.classes + dataset.vocabulary.predicates).encode())
    for scenes in map(dataset.split, splits):
        arrays = [scenes.boxes, scenes.labels, scenes.box_offsets]
        arrays += [scenes.relations, scenes.relation_offsets]
        if scenes.features is not None:
            # Only a sample, as in stored folders' hashes. `visual_fingerprint` reads every row.
            arrays.append(scenes.features[:: len(scenes.features) // 1000 + 1])
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def visual_fingerprint(
    dataset: Dataset, photos: bool, splits: Sequence[str] = _TRAINING
) -> str | None:
    """Hash the splits' ``photos``, or else the features that came with them; None for neither."""
    digest, found = hashlib.sha256(), False
    for scenes in map(dataset.split, splits):
        if photos and scenes.photos:
            digest.update(content_digest(scenes.photos))
        elif not photos and scenes.features is not None:
            for rows in (scenes.features, scenes.maps):
                for chunk in () if rows is None else chunks(rows):
                    digest.update(chunk.data)
        else:
            continue
        digest.update(scenes.sizes.tobytes())
        found = True
    return digest.hexdigest() if found else None


def input_fingerprints(dataset: Dataset, config: Config) -> dict[str, str]:
    """Hash what training reads besides the annotations, under the names that errors use."""
    photos = config.reads_photos
    found = {"photos" if photos else "features": visual_fingerprint(dataset, photos)}
    if config.features and not photos:
        found["features"] = content_digest([Path(config.features)]).hex()
    if config.detector and (path := Path(NetworkName.parse(config.detector).source)).is_absolute():
        files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
        found["detections"] = content_digest(files).hex()
    return {name: value for name, value in found.items() if value}


def require_same_on_all_processes(identity: object, source: str) -> None:
    """Refuse data whose fingerprints differ between the processes of ``torchrun``."""
    if any(each != identity for each in distributed.on_each(lambda: identity)):
        raise ValueError(f"{source} differs between the machines. Give each the same data.")
