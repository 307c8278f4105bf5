"""Recognising the same image in another split or data set, whatever its name, id and scale."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import PureWindowsPath
from typing import Self

import numpy as np

from sgg_backbone.data.scenes import Scenes
from sgg_backbone.io.arrays import as_floats, as_integers, ranges
from sgg_backbone.io.cache import file_digests

# Two weighted means of (x1, y1, x2, y2). No sum of small multiples of one weight gives another.
_WEIGHTS = np.sqrt([[2, 17], [3, 13], [29, 5], [31, 7]])
_WEIGHTS /= _WEIGHTS.sum(0)
# Errors as a share of the image: float32 and four decimals, and rounding to whole pixels.
_EXACT, _ROUNDED = 5e-6, 4e-3


@dataclass(frozen=True, eq=False)
class KnownImages:
    """Fingerprints of I images with B boxes, from which the images cannot be rebuilt.

    An image is recognised by either of two things. One is its content: its photo's bytes or, in
    data with no boxes, its labels and features. The other is its layout: one scale factor takes
    all the boxes of one image, two at least, to boxes of the other that have the same labels. Where
    the two have the same file name, the boxes may also differ by rounding. A name alone proves
    nothing.

    Attributes:
        names: ``[I]``: a hash of each file name, without its folder and extension.
        contents: ``[I]``: a hash of each image's content, or 0 for none.
        box_counts: ``[I]``; 0 where the boxes are placeholders.
        labels: ``[B]``.
        sketches: ``[B, 2]``: two weighted means of each box's four coordinates.
    """

    names: np.ndarray
    contents: np.ndarray
    box_counts: np.ndarray
    labels: np.ndarray
    sketches: np.ndarray

    def __post_init__(self) -> None:
        names = as_integers(self.names, "names", (None,))
        counts = as_integers(self.box_counts, "box_counts", (len(names),))
        total = int(np.abs(counts).sum())
        vars(self).update(
            names=names,
            contents=as_integers(self.contents, "contents", (len(names),)),
            box_counts=counts,
            labels=as_integers(self.labels, "labels", (total,)),
            sketches=as_floats(self.sketches, "sketches", (total, 2), np.float32),
        )

    @classmethod
    def of(cls, scenes: Scenes, photos: bool = False) -> Self:
        """Describe some images. With ``photos``, their photos are read and count as content."""
        stems = (PureWindowsPath(name).stem.casefold() for name in scenes.names)
        rows = slice(None if scenes.has_boxes else 0)
        return cls(
            names=_hashes(stem.encode(errors="replace") for stem in stems),
            contents=_contents(scenes, photos),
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
        found = (others.contents != 0) & np.isin(others.contents, self.contents)
        owners = np.repeat(np.arange(len(self.names)), self.box_counts)
        by_shape = _Index(self._shapes(), others._shapes(), _EXACT)
        by_name = _Index(self.names, others.names, 0)
        own_starts, starts = (each.box_counts.cumsum() - each.box_counts for each in (self, others))
        for image in np.flatnonzero(~found & (others.box_counts > 1)):
            boxes = slice(starts[image], starts[image] + others.box_counts[image])
            alike, votes = np.unique(owners[by_shape.near(boxes)], return_counts=True)
            enough = votes >= np.minimum(self.box_counts[alike], others.box_counts[image]).clip(2)
            candidates = dict.fromkeys(alike[enough], _EXACT)
            candidates |= dict.fromkeys(by_name.near(slice(image, image + 1)), _ROUNDED)
            for known, error in candidates.items():
                own = slice(own_starts[known], own_starts[known] + self.box_counts[known])
                same_label = self.labels[own, None] == others.labels[boxes]
                if _same_layout(self.sketches[own], others.sketches[boxes], same_label, error):
                    found[image] = True
                    break
        return found

    def _shapes(self) -> np.ndarray:
        """Return a number for each box that encodes its label and position, at any scale."""
        return 8.0 * self.labels + np.arctan2(*self.sketches.T.astype(np.float64))


class _Index:
    """For each query, the rows of ``keys`` that lie within ``radius`` of it."""

    def __init__(self, keys: np.ndarray, queries: np.ndarray, radius: float) -> None:
        self._order = np.argsort(keys)
        ordered = keys[self._order]
        self._starts = ordered.searchsorted(queries - radius, "left")
        self._counts = ordered.searchsorted(queries + radius, "right") - self._starts

    def near(self, queries: slice) -> np.ndarray:
        return self._order[ranges(self._starts[queries], self._counts[queries])]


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


def _contents(scenes: Scenes, photos: bool) -> np.ndarray:
    if photos and scenes.photos:
        hashes = _hashes(file_digests(scenes.photos))
    elif scenes.has_boxes:
        return np.zeros(len(scenes), np.int64)
    else:
        hashes = _hashes(_without_boxes(scenes, image) for image in range(len(scenes)))
    # One photo under many names is a placeholder, and tells nothing of any one image.
    names = Counter(each for each, _ in set(zip(hashes.tolist(), scenes.names, strict=True)))
    return hashes * np.array([names[each] <= 2 for each in hashes.tolist()], bool)


def _without_boxes(scenes: Scenes, image: int) -> bytes:
    """Identify an image that has no boxes by its labels, and its features or else its name."""
    rows = slice(*scenes.box_offsets[image : image + 2])
    if scenes.features is None:
        return scenes.labels[rows].tobytes() + scenes.names[image].encode(errors="replace")
    return scenes.labels[rows].tobytes() + np.asarray(scenes.features[rows], np.float32).tobytes()


def _hashes(contents: Iterable[bytes | None]) -> np.ndarray:
    digests = (hashlib.sha256(each).digest()[:8] if each else bytes(8) for each in contents)
    return np.frombuffer(b"".join(digests), "<i8").copy()
