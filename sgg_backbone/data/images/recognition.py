"""Recognising the same image in another split or data set, whatever its name, id and scale."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path, PureWindowsPath
from typing import Self

import numpy as np
from PIL import Image

from sgg_backbone.data.scenes import Scenes
from sgg_backbone.io.arrays import as_floats, as_integers, offsets_of, ranges
from sgg_backbone.io.cache import file_digests, read_once
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.photos import read_photo

# Two weighted means of (x1, y1, x2, y2). No sum of small multiples of one weight gives another.
_WEIGHTS = np.sqrt([[2, 17], [3, 13], [29, 5], [31, 7]])
_WEIGHTS /= _WEIGHTS.sum(0)
# Errors as a share of the image: float32 and four decimals, and rounding to whole pixels.
_EXACT, _ROUNDED = 5e-6, 4e-3
# A photo, features or a layout under more names than this tells nothing of any one image.
_MOST_NAMES = 2
# Under an equal name a layout still counts, unless over this share of the known images have it.
_MOST_SHARE = 0.1
_THUMBNAIL = 4
_APPEARANCE = _THUMBNAIL**2
# How far resizing and compression may move a thumbnail, in grey levels, and unit-length features.
_PHOTO_CHANGE, _FEATURE_CHANGE = 6.0, 0.3


@dataclass(frozen=True, eq=False)
class KnownImages:
    """Fingerprints of I images with B boxes, from which the images cannot be rebuilt.

    An image is recognised by its photo's bytes, by its labels and features, or by its layout: one
    scale factor takes all its boxes, two at least, to boxes of the other image with equal labels.

    - Under different names, the other image may have extra boxes only of classes that were cut,
      the two must look alike, and the layout must be rare, unlike a fixed camera's.
    - Under the same name, it may have any extra boxes, and the boxes may differ by rounding. A name
      alone proves nothing.

    Attributes:
        names: ``[I]``: a hash of each file name, without its folder and extension.
        photos: ``[I]``: a hash of each photo, or 0 for none.
        features: ``[I]``: a hash of each image's labels and features, or 0 for none.
        appearances: ``[I, 16]``: a summary of the photo or the features, or zeros for neither.
            Those of an image and its resized copy are less than 1 apart.
        box_counts: ``[I]``; 0 where the boxes are placeholders.
        labels: ``[B]``.
        sketches: ``[B, 2]``: two weighted means of each box's four coordinates.
    """

    names: np.ndarray
    photos: np.ndarray
    features: np.ndarray
    appearances: np.ndarray
    box_counts: np.ndarray
    labels: np.ndarray
    sketches: np.ndarray

    def __post_init__(self) -> None:
        names = as_integers(self.names, "names", (None,))
        count = len(names)
        box_counts = as_integers(self.box_counts, "box_counts", (count,))
        total = int(np.abs(box_counts).sum())
        vars(self).update(
            names=names,
            photos=as_integers(self.photos, "photos", (count,)),
            features=as_integers(self.features, "features", (count,)),
            appearances=as_floats(
                self.appearances, "appearances", (count, _APPEARANCE), np.float32
            ),
            box_counts=box_counts,
            labels=as_integers(self.labels, "labels", (total,)),
            sketches=as_floats(self.sketches, "sketches", (total, 2), np.float32),
        )

    @classmethod
    def of(cls, scenes: Scenes, photos: bool = False) -> Self:
        """Describe some images. Their photos are read only with ``photos``."""
        stems = (PureWindowsPath(name).stem.casefold() for name in scenes.names)
        rows = slice(None if scenes.has_boxes else 0)
        features, appearances = _summarise_features(scenes)
        digests: Sequence[bytes | None] = [None] * len(scenes)
        if photos and scenes.photos:
            digests, appearances = file_digests(scenes.photos), _summarise_photos(scenes.photos)
        return cls(
            names=_hashes(stem.encode(errors="replace") for stem in stems),
            photos=_telling(digests, scenes.names),
            features=_telling(features, scenes.names),
            appearances=appearances,
            box_counts=scenes.box_counts * scenes.has_boxes,
            labels=scenes.labels[rows],
            sketches=scenes.boxes[rows] @ _WEIGHTS,
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the images of all parts, whose labels must follow one vocabulary."""
        return cls(*(np.concatenate([getattr(p, key.name) for p in parts]) for key in fields(cls)))

    def recognise(self, others: Self) -> np.ndarray:
        """Return a mask of the ``others`` that are among these images."""
        found = (others.photos != 0) & np.isin(others.photos, self.photos)
        # Features may follow from the labels alone, so where both have boxes, those must agree too.
        boxless = np.isin(others.features, self.features[self.box_counts == 0])
        equal = np.isin(others.features, self.features) & (others.features != 0)
        found |= equal & (boxless | (others.box_counts == 0))
        layouts = _Layouts(self, others.labels), _Layouts(others, self.labels)
        for image in np.flatnonzero(~found & (others.box_counts > 0)).tolist():
            found[image] = any(_matches(*layouts, image))
        return found


class _Index:
    """Finds the rows of ``keys`` that lie within ``radius`` of any query."""

    def __init__(self, keys: np.ndarray, radius: float = 0) -> None:
        self._order, self._radius = np.argsort(keys), radius
        self._keys = keys[self._order]

    def near(self, queries: np.ndarray) -> np.ndarray:
        starts = self._keys.searchsorted(queries - self._radius, "left")
        ends = self._keys.searchsorted(queries + self._radius, "right")
        return self._order[ranges(starts, ends - starts)]


class _Layouts:
    """One side of a comparison, indexed by its boxes, names and features.

    Attributes:
        uncut_counts: ``[I]``: how many of each image's boxes have a class that the other side has.
    """

    def __init__(self, images: KnownImages, other_labels: np.ndarray) -> None:
        self.images, self._offsets = images, offsets_of(images.box_counts)
        self._owners = np.repeat(np.arange(len(images.names)), images.box_counts)
        # A number for each box that encodes its label and position, at any scale.
        self._shapes = 8.0 * images.labels + np.arctan2(*images.sketches.T.astype(np.float64))
        self._by_shape = _Index(self._shapes, _EXACT)
        self.by_name, self.by_features = _Index(images.names), _Index(images.features)
        uncut = np.isin(images.labels, other_labels)
        self.uncut_counts = np.bincount(self._owners[uncut], minlength=len(images.names))

    def rows(self, image: int) -> slice:
        return slice(*self._offsets[image : image + 2])

    def shapes(self, image: int) -> np.ndarray:
        return self._shapes[self.rows(image)]

    def sharing(self, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the images that have any of these boxes, and how many each has."""
        votes = np.bincount(self._owners[self._by_shape.near(shapes)])
        images = np.flatnonzero(votes > 0)
        return images, votes[images]

    def names_with(self, shapes: np.ndarray) -> int:
        """Return under how many names there is an image with all these boxes."""
        images, votes = self.sharing(shapes)
        return len(np.unique(self.images.names[images[votes >= len(shapes)]]))


def _matches(known: _Layouts, new: _Layouts, image: int) -> Iterator[bool]:
    """Yield, for each known image that a new one might be, whether it is."""
    ours, theirs, shapes = known.images, new.images, new.shapes(image)

    def same_layout(each: int, error: float) -> bool:
        own, boxes = known.rows(each), new.rows(image)
        same_label = ours.labels[own, None] == theirs.labels[boxes]
        return _same_layout(ours.sketches[own], theirs.sketches[boxes], same_label, error)

    def look_alike(each: int) -> bool:
        first, second = ours.appearances[each], theirs.appearances[image]
        # Features are summarised over all boxes, so a cut vocabulary changes their summary.
        comparable = first.any() and second.any() and ours.box_counts[each] == len(shapes)
        return not comparable or bool(np.linalg.norm(first - second) < 1)

    def shared(each: int) -> np.ndarray:
        return min(known.shapes(each), shapes, key=len)

    if theirs.features[image]:
        for each in known.by_features.near(theirs.features[[image]]):
            yield same_layout(each, _ROUNDED)

    for each in known.by_name.near(theirs.names[[image]]):
        if same_layout(each, _ROUNDED):
            names = known.names_with(shared(each))
            usual = names > _MOST_SHARE * len(ours.names)
            yield names <= _MOST_NAMES or (not usual and look_alike(each))

    alike, votes = known.sharing(shapes)
    enough = votes >= np.minimum(ours.box_counts[alike], len(shapes)).clip(2)
    alike = alike[enough & (known.uncut_counts[alike] == new.uncut_counts[image])]
    # A shortcut for a fixed camera, whose every frame is a candidate.
    if len(np.unique(ours.names[alike[:100]])) <= _MOST_NAMES:
        for each in alike:
            if look_alike(each) and same_layout(each, _EXACT):
                yield all(side.names_with(shared(each)) <= _MOST_NAMES for side in (known, new))


def _same_layout(first: np.ndarray, second: np.ndarray, alike: np.ndarray, error: float) -> bool:
    """Whether one scale takes every box of the shorter list to an ``alike`` one of the longer."""
    if len(first) > len(second):
        first, second, alike = second, first, alike.T
    if not alike.any(1).all() or len(np.unique(first, axis=0)) < 2:
        return False
    lengths = [np.linalg.norm(each.astype(np.float64), axis=1) for each in (first, second)]
    anchor = lengths[0].argmax()
    for partner in np.flatnonzero(alike[anchor] & (lengths[1] > 0)):
        scaled = first * (lengths[1][partner] / lengths[0][anchor])
        close = alike & (np.abs(scaled[:, None] - second).max(2) <= error * lengths[1][partner])
        if close.any(1).all():
            return True
    return False


def _summarise_features(scenes: Scenes) -> tuple[list[bytes | None], np.ndarray]:
    """Return a digest of each image's labels and features, and a random projection of their mean.

    With neither boxes nor features, the image's name stands in for the features.
    """
    digests: list[bytes | None] = [None] * len(scenes)
    appearances = np.zeros((len(scenes), _APPEARANCE))
    if scenes.features is None and scenes.has_boxes:
        return digests, appearances
    width = 0 if scenes.features is None else scenes.features.shape[1]
    # Runs store the result, and RandomState's stream is the same in every release of NumPy.
    projection = np.random.RandomState(0).normal(size=(width, _APPEARANCE))
    for image, name in enumerate(scenes.names):
        rows, content = slice(*scenes.box_offsets[image : image + 2]), name.encode(errors="replace")
        if scenes.features is not None:
            features = np.asarray(scenes.features[rows], np.float32)
            content, total = features.tobytes(), features.sum(0, np.float64) @ projection
            appearances[image] = total / (np.linalg.norm(total) * _FEATURE_CHANGE or 1)
        digests[image] = hashlib.sha256(scenes.labels[rows].tobytes() + content).digest()
    return digests, appearances


def _summarise_photos(photos: Sequence[Path]) -> np.ndarray:
    """Return the grey levels of each photo's thumbnail, sorted so that turning changes nothing."""
    thumbnails = read_once("thumbnails", photos, _thumbnail, _APPEARANCE)
    # Levels count from 1, since zeros stand for a photo that cannot be read.
    levels = [
        [1 + level for level in sorted(each)] if each else [0] * _APPEARANCE for each in thumbnails
    ]
    return np.array(levels) / (_PHOTO_CHANGE * _THUMBNAIL)


def _thumbnail(photo: Path) -> bytes | None:
    try:
        pixels = read_photo(photo, 64).pixels
    except DataError:  # Code that needs the pixels reports it.
        return None
    return pixels.convert("L").resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BILINEAR).tobytes()


def _telling(contents: Sequence[bytes | None], names: Sequence[str]) -> np.ndarray:
    """Hash each content, with 0 for a placeholder, which occurs under many names."""
    hashes = _hashes(contents)
    counts = Counter(each for each, _ in set(zip(hashes.tolist(), names, strict=True)))
    return hashes * np.array([counts[each] <= _MOST_NAMES for each in hashes.tolist()], bool)


def _hashes(contents: Iterable[bytes | None]) -> np.ndarray:
    digests = (hashlib.sha256(each).digest()[:8] if each else bytes(8) for each in contents)
    return np.frombuffer(b"".join(digests), "<i8").copy()
