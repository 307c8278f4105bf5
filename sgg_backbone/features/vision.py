"""Feature extraction and object detection for photos, with the results cached on disk."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgg_backbone.data import Scenes
from sgg_backbone.data.images.alignment import with_photo_sizes
from sgg_backbone.data.readers.confinement import require_inside
from sgg_backbone.data.stored import StoredRows
from sgg_backbone.features import detectors, extractors
from sgg_backbone.features.detection_files import detections_for, entries_for, read_detections
from sgg_backbone.features.detectors import DEFAULT_DETECTOR, Detections, Detector, as_detections
from sgg_backbone.features.extractors import DEFAULT_EXTRACTOR, Extractor, same_signature
from sgg_backbone.features.files.reader import FeatureFile
from sgg_backbone.features.networks import IMAGENET, NetworkName
from sgg_backbone.features.store import Layout, Pieces, Store
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.photos import Photo, check_photos, read_photo

# A stored run may have used ImageNet's normalisation for these networks, in place of their own. Its
# signature shows that, and it keeps it. The two normalisations get separate caches.
_RENORMALISED = ("torchvision/efficientnet_v2_l",)


class Vision:
    """A feature extractor and an object detector, whose results are cached in a `Store` on disk.

    Each network is loaded only if its results are not yet in the cache.

    Args:
        extractor: A name or a folder, as for `load_extractor`, or a feature file.
        detector: A name or a folder, as for `load_detector`, or a JSON file of detections.
        device: Where they run.
        signature: The `Extractor.signature` that a model was trained with. An extractor with
            other weights is refused.

    Attributes:
        signature: As given, or else of the first extractor or store that was used.
        stores: The cache folders that were used.
    """

    def __init__(
        self,
        extractor: str | Path = DEFAULT_EXTRACTOR,
        detector: str | Path = DEFAULT_DETECTOR,
        device: torch.device | str = "cpu",
        signature: list[float] | None = None,
    ) -> None:
        self.extractor_name, self.detector_name = map(NetworkName.parse, (extractor, detector))
        self.device, self.signature = device, signature
        self._renormalised = self.extractor_name.source in _RENORMALISED
        self.stores: list[Path] = []
        self._expected: list[Path] = []
        self._checked: set[Path] = set()

    @property
    def detects_from_file(self) -> bool:
        """Whether the detections are a user's own."""
        return self.detector_name.source.lower().endswith(".json")

    @cached_property
    def file(self) -> FeatureFile | None:
        """The feature file that stands in for the photos and both networks, if there is one."""
        if not self.extractor_name.is_feature_file:
            return None
        file = FeatureFile(self.extractor_name.source)
        if not same_signature(self.signature or file.signature, file.signature):
            raise DataError(
                f"{file.path} holds features of {file.extractor!r}, but the run was trained on "
                "another extractor's. Give a file of that extractor, or train a new run."
            )
        self.signature = self.signature or file.signature
        return file

    @cached_property
    def extractor(self) -> Extractor:
        """The loaded extractor."""
        extractor = extractors.load_extractor(str(self.extractor_name), self.device)
        if self._renormalised and self.signature:
            candidates = extractor, replace(extractor, normalisation=IMAGENET)
            distances = [math.dist(self.signature, each.signature) for each in candidates]
            extractor = candidates[np.argmin(distances)]
        self._require_signature(extractor.signature, self.extractor_name)
        return extractor

    @cached_property
    def detector(self) -> Detector:
        """The loaded detector; the default one where the detections are from a file."""
        name = DEFAULT_DETECTOR if self.detects_from_file else str(self.detector_name)
        return detectors.load_detector(name, self.device)

    def expect(self, *splits: Scenes) -> None:
        """Note the splits that will be used, so that all photos are checked before any is run."""
        self._expected += [photo for scenes in splits for photo in require_photos(scenes)]

    def describe(self, scenes: Scenes) -> Scenes:
        """Return the scenes with features and maps, from a store that is built if need be."""
        scenes, (_, _, upright) = with_photo_sizes(scenes)
        inputs = [scenes.boxes, scenes.box_offsets, scenes.sizes]
        if self._renormalised and self.extractor.normalisation != IMAGENET:
            inputs.append(np.array(self.extractor.normalisation))
        store = self._store(
            "features", self.extractor_name, scenes, *inputs, np.flatnonzero(upright)
        )
        if store.notes:
            self._require_signature(store.notes["signature"], store.path)
        if not store.finished:
            self._fill(store, partial(_extract, self.extractor, scenes, upright))
        return replace(
            scenes,
            sizes=_extents(scenes, store),
            features=StoredRows(store.array("boxes")),
            maps=StoredRows(store.array("maps")),
        )

    def detect(self, scenes: Scenes) -> list[Detections]:
        """Return each image's detections, in the coordinates of its annotated boxes."""
        if self.detects_from_file:
            return detections_for(scenes, self._listed, self.detector_name.source)
        scenes, (_, _, upright) = with_photo_sizes(scenes)
        store = self._store("detections", self.detector_name, scenes, np.flatnonzero(upright))
        if not store.finished:
            self._fill(store, partial(_detect, self.detector, upright))
        classes = store.notes["classes"]
        images = zip(np.asarray(store.array("candidates")), _extents(scenes, store), strict=True)
        return [as_detections(candidates, classes, size) for candidates, size in images]

    @cached_property
    def _listed(self) -> dict[str, Any]:
        listed = read_detections(self.detector_name.source)
        # All splits at once, since a name such as 0001.jpg may stand for another photo in each.
        entries_for(self._expected, listed, self.detector_name.source)
        return listed

    def _store(self, kind: str, network: NetworkName, scenes: Scenes, *inputs: np.ndarray) -> Store:
        store = Store(kind, network, require_photos(scenes), *inputs)
        self.stores.append(store.path)
        return store

    def _fill(self, store: Store, compute: Callable[[Store], None]) -> None:
        """Check the photos, and compute a store unless another process has done so meanwhile."""
        photos = dict.fromkeys([*self._expected, *store.photos])
        check_photos(photo for photo in photos if photo not in self._checked)
        self._checked.update(photos)
        with store.locked():
            if not store.finished:
                compute(store)

    def _require_signature(self, signature: list[float], origin: object) -> None:
        self.signature = self.signature or signature
        if not same_signature(self.signature, signature):
            raise DataError(
                f"{origin} gives other features than those that the run or its stores began with: "
                "the extractor's weights differ. Use the first weights, or train a new run, with "
                "QPHEAD_CACHE set to a new folder."
            )


class OnePhoto(NamedTuple):
    """`Vision`'s two methods for a scene whose photo is in memory. Nothing is cached."""

    vision: Vision
    photo: Photo

    def describe(self, scene: Scenes) -> Scenes:
        """Return the scene, whose boxes are in the photo's pixels, with features and a map."""
        extractor, size = self.vision.extractor, self.photo.size
        pixels = extractor.prepare(self.photo)
        features, coarse = extractor.describe(pixels, scene.boxes / np.tile(size, 2))
        return replace(scene, sizes=np.array([size]), features=features, maps=coarse[None])

    def detect(self, scene: Scenes) -> list[Detections]:
        """Return the photo's detections."""
        return [self.vision.detector.detect(self.photo)]


def require_photos(scenes: Scenes) -> tuple[Path, ...]:
    """Return the scenes' photos, or raise an error if they have none or may not open some."""
    if scenes.photos is None:
        raise DataError(
            "Visual features and detections need photos, but the data has none. Put them where "
            "docs/data.md says, or work from labels and boxes alone (PredCls, no --features)."
        )
    require_inside(scenes.photos)
    return scenes.photos


def _extents(scenes: Scenes, store: Store) -> np.ndarray:
    """Return ``[I, 2]``: the photos' widths and heights in the boxes' coordinates."""
    pixels = np.asarray(store.array("sizes"), np.float64)
    return pixels * (scenes.sizes.max(1) / pixels.max(1))[:, None]


def _extract(extractor: Extractor, scenes: Scenes, upright: np.ndarray, store: Store) -> None:
    features, coarse = extractor.probe
    layout: Layout = {
        "boxes": ((len(scenes.boxes), features.shape[1]), np.float16),
        "maps": ((len(scenes), *coarse.shape), np.float16),
        "sizes": ((len(scenes), 2), np.int32),
    }

    def prepare(image: int) -> tuple[Tensor, Any]:
        photo = read_photo(store.photos[image], extractor.side, upright=upright[image])
        return extractor.prepare(photo), photo.size

    def compute(image: int, prepared: tuple[Tensor, Any]) -> Pieces:
        pixels, size = prepared
        first, end = scenes.box_offsets[image : image + 2]
        scale = max(size) / scenes.sizes[image].max()
        boxes, maps = extractor.describe(pixels, scenes.boxes[first:end] * scale / np.tile(size, 2))
        return {"boxes": (first, boxes), "maps": (image, maps), "sizes": (image, size)}

    notes = {"side": extractor.side, "signature": extractor.signature} | _origin(store)
    store.fill(layout, notes, prepare, compute)


def _detect(detector: Detector, upright: np.ndarray, store: Store) -> None:
    layout: Layout = {
        "candidates": ((len(store.photos), detectors.MAX_CANDIDATES, 6), np.float32),
        "sizes": ((len(store.photos), 2), np.int32),
    }

    def prepare(image: int) -> tuple[Tensor, Any]:
        photo = read_photo(store.photos[image], detector.long_side, upright=upright[image])
        return detector.prepare(photo), photo.size

    def compute(image: int, prepared: tuple[Tensor, Any]) -> Pieces:
        pixels, size = prepared
        return {"candidates": (image, detector.candidates(pixels)), "sizes": (image, size)}

    notes = {"side": detector.side, "classes": detector.classes} | _origin(store)
    store.fill(layout, notes, prepare, compute)


def _origin(store: Store) -> dict[str, Any]:
    return {"photo_folders": sorted({str(photo.absolute().parent) for photo in store.photos})[:10]}
