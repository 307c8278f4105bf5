"""One split of a data set, as flat arrays with offsets."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sgg_backbone.data.stored import Rows, StoredRows, take
from sgg_backbone.graphs import (
    MAX_BOXES,
    SceneGraph,
    box_extents,
    check_annotations,
    check_boxes,
    placeholder_boxes,
)
from sgg_backbone.io.arrays import as_floats, as_integers, offsets_of, ranges, refuse
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.photos import photo_size


@dataclass(frozen=True, eq=False, repr=False)
class Scenes:
    """The annotations of I images, with B boxes and R relations in all.

    Attributes:
        boxes: ``[B, 4]`` float32, ``(x1, y1, x2, y2)``.
        labels: ``[B]``, from 1.
        box_offsets: ``[I + 1]``; image ``i`` has rows ``box_offsets[i]:box_offsets[i + 1]``.
        relations: ``[R, 3]`` rows of (subject, object, predicate); boxes count within the image.
        relation_offsets: ``[I + 1]``.
        sizes: ``[I, 2]`` float32, width and height in the boxes' coordinates. A row given as NaN
            is unknown, and becomes the extent of the image's boxes.
        names: One for each image.
        photos: Where each image's photo should be, or ``None`` for data without photos.
            `sgg_backbone.data.images.alignment.align_photos` maps the boxes onto them.
        features: ``[B, D]``, or ``None``. A memory map stays on disk, even after `select`.
        maps: ``[I, rows, columns, C]`` coarse feature maps that cover ``sizes``, or ``None``.
            Union boxes' features are pooled from them.
        label_scores: ``[B]``, where the labels are predicted; ``None`` where they are annotated.
        has_boxes: False where the boxes are placeholders, which models must not read.
        fallback_sizes: ``[I, 2]``, filled in on construction: the extents that stand in for
            unknown sizes, and NaN for the other images. See `has_size`.
    """

    boxes: np.ndarray
    labels: np.ndarray
    box_offsets: np.ndarray
    relations: np.ndarray
    relation_offsets: np.ndarray
    sizes: np.ndarray
    names: tuple[str, ...]
    photos: tuple[Path, ...] | None = None
    features: Rows | None = None
    maps: Rows | None = None
    label_scores: np.ndarray | None = None
    has_boxes: bool = True
    fallback_sizes: np.ndarray | None = None

    def __post_init__(self) -> None:
        boxes = as_floats(self.boxes, "boxes", (None, 4), np.float32)
        relations = as_integers(self.relations, "relations", (None, 3))
        vars(self).update(
            names=tuple(self.names),
            boxes=boxes,
            labels=as_integers(self.labels, "labels", (len(boxes),)),
            box_offsets=self._as_offsets("box_offsets", len(boxes)),
            relations=relations,
            relation_offsets=self._as_offsets("relation_offsets", len(relations)),
        )
        counts = self.box_counts
        refuse(
            counts > MAX_BOXES,
            lambda i: f"image {self.names[i]!r} has {counts[i]} boxes; the limit is {MAX_BOXES}.",
        )
        check_boxes(boxes, self.describe_box)
        limits = np.repeat(counts, self.relation_counts)
        check_annotations(self.labels, relations, limits, self.describe_box, self.describe_relation)
        if self.photos is not None and len(self.photos) != len(self):
            raise DataError(f"{len(self)} images need as many photos, not {len(self.photos)}.")
        sizes, fallback_sizes = self._as_sizes()
        vars(self).update(sizes=sizes, fallback_sizes=fallback_sizes, features=self._as_features())
        if self.maps is not None and (len(self.maps.shape) != 4 or len(self.maps) != len(self)):
            raise DataError(
                f"maps must have shape [{len(self)}, rows, columns, width], "
                f"but has {list(self.maps.shape)}."
            )
        if self.label_scores is not None:
            scores = as_floats(self.label_scores, "label_scores", (len(boxes),), np.float32)
            vars(self).update(label_scores=scores)

    @classmethod
    def from_graphs(
        cls,
        graphs: Iterable[SceneGraph],
        sizes: Any = None,
        features: Any = None,
        *,
        names: Sequence[str] | None = None,
        photos: Sequence[str | Path] | None = None,
    ) -> "Scenes":
        """Join the graphs of single images.

        Args:
            graphs: One for each image.
            sizes: ``[I, 2]`` widths and heights; by default the photos' or the boxes' extent.
            features: One ``[B, D]`` array, or a list with an ``[n, D]`` array for each image.
            names: By default the images' numbers.
            photos: A path for each image.
        """
        graphs = list(graphs)
        names = [str(i) for i in range(len(graphs))] if names is None else list(map(str, names))
        for kind, given in (("names", names), ("photos", photos)):
            if given is not None and len(given) != len(graphs):
                raise DataError(f"{len(graphs)} graphs need as many {kind}, not {len(given)}.")
        paths = None if photos is None else tuple(map(Path, photos))
        if sizes is None:
            sizes = list(map(photo_size, paths)) if paths else np.full((len(graphs), 2), np.nan)
        if isinstance(features, list | tuple):
            features = _join_features(features, graphs, names)
        return cls(
            boxes=np.concatenate([np.empty((0, 4), np.float32), *(g.boxes for g in graphs)]),
            labels=np.concatenate([np.empty(0, np.int64), *(g.labels for g in graphs)]),
            box_offsets=offsets_of([len(g.boxes) for g in graphs]),
            relations=np.concatenate([np.empty((0, 3), np.int64), *(g.relations for g in graphs)]),
            relation_offsets=offsets_of([len(g.relations) for g in graphs]),
            sizes=sizes,
            names=tuple(names),
            photos=paths,
            features=features,
        )

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> SceneGraph:
        image = range(len(self))[operator.index(index)]
        boxes = slice(*self.box_offsets[image : image + 2])
        relations = slice(*self.relation_offsets[image : image + 2])
        return SceneGraph(self.boxes[boxes], self.labels[boxes], self.relations[relations])

    def __iter__(self) -> Iterator[SceneGraph]:
        return (self[image] for image in range(len(self)))

    def __repr__(self) -> str:
        boxes, relations = len(self.boxes), len(self.relations)
        return f"Scenes({len(self)} images, {boxes} boxes, {relations} relations)"

    @property
    def box_counts(self) -> np.ndarray:
        """``[I]``: the number of boxes in each image."""
        return np.diff(self.box_offsets)

    @property
    def relation_counts(self) -> np.ndarray:
        """``[I]``: the number of relations in each image."""
        return np.diff(self.relation_offsets)

    @property
    def has_size(self) -> np.ndarray:
        """``[I]``: False where an image's size is unknown, and its boxes' extent stands in."""
        return (self.sizes != self.fallback_sizes).any(1)

    @property
    def union_width(self) -> int:
        """The width of a union box's features, whether stored or pooled from `maps`; 0 for none."""
        if isinstance(self.features, StoredRows) and self.features.unions:
            return self.features.unions.values.shape[1]
        return 0 if self.maps is None else self.maps.shape[-1]

    def select(self, indices: Any) -> "Scenes":
        """Return the images that an index array, a mask or a slice picks, in that order."""
        images = np.arange(len(self))[indices].reshape(-1)
        box_counts, relation_counts = self.box_counts[images], self.relation_counts[images]
        boxes = ranges(self.box_offsets[images], box_counts)
        return Scenes(
            boxes=self.boxes[boxes],
            labels=self.labels[boxes],
            box_offsets=offsets_of(box_counts),
            relations=self.relations[ranges(self.relation_offsets[images], relation_counts)],
            relation_offsets=offsets_of(relation_counts),
            sizes=self.sizes[images],
            names=tuple(self.names[i] for i in images.tolist()),
            photos=None if self.photos is None else tuple(self.photos[i] for i in images.tolist()),
            features=take(self.features, boxes),
            maps=take(self.maps, images),
            label_scores=None if self.label_scores is None else self.label_scores[boxes],
            has_boxes=self.has_boxes,
            fallback_sizes=None if self.fallback_sizes is None else self.fallback_sizes[images],
        )

    def select_boxes(self, rows: np.ndarray) -> "Scenes":
        """Return all images with only the boxes that a mask keeps, and the relations among them."""
        ends, new_rows = self.relation_boxes(), offsets_of(rows)
        related = rows[ends].all(1)
        box_offsets = new_rows[self.box_offsets]
        local = new_rows[ends] - np.repeat(box_offsets[:-1], self.relation_counts)[:, None]
        return replace(
            self,
            boxes=self.boxes[rows],
            labels=self.labels[rows],
            box_offsets=box_offsets,
            relations=np.column_stack([local, self.relations[:, 2]])[related],
            relation_offsets=offsets_of(related)[self.relation_offsets],
            features=take(self.features, np.flatnonzero(rows)),
            label_scores=None if self.label_scores is None else self.label_scores[rows],
        )

    def select_relations(self, rows: np.ndarray) -> "Scenes":
        """Return all images and boxes with only the relations that a mask keeps."""
        offsets = offsets_of(rows)[self.relation_offsets]
        return replace(self, relations=self.relations[rows], relation_offsets=offsets)

    def renumbered(self, classes: np.ndarray, predicates: np.ndarray) -> "Scenes":
        """Return the scenes with label ``i`` as ``classes[i]``, and predicates likewise."""
        relations = np.column_stack([self.relations[:, :2], predicates[self.relations[:, 2]]])
        return replace(self, labels=classes[self.labels], relations=relations)

    def unannotated(self, images: np.ndarray) -> "Scenes":
        """Drop the relations of the images that a mask picks, so that metrics skip those images."""
        return self.select_relations(np.repeat(~images, self.relation_counts))

    def without_boxes(self) -> "Scenes":
        """Return the scenes as files with no boxes give them: with `placeholder_boxes`."""
        if not self.has_boxes:
            return self
        indices = ranges(np.zeros(len(self), np.int64), self.box_counts)
        unknown = np.full_like(self.sizes, np.nan)
        return replace(self, boxes=placeholder_boxes(indices), sizes=unknown, has_boxes=False)

    def relation_boxes(self) -> np.ndarray:
        """Return ``[R, 2]``: each relation's subject and object as rows of ``boxes``."""
        starts = np.repeat(self.box_offsets[:-1], self.relation_counts)
        return self.relations[:, :2] + starts[:, None]

    def triplet_counts(self) -> np.ndarray:
        """Return sorted rows of (subject class, predicate, object class, count)."""
        subjects, objects = self.labels[self.relation_boxes()].T
        triplets = np.stack([subjects, self.relations[:, 2], objects])
        shape = tuple(triplets.max(1, initial=0) + 1)
        keys, counts = np.unique(np.ravel_multi_index(tuple(triplets), shape), return_counts=True)
        return np.column_stack([*np.unravel_index(keys, shape), counts])

    def describe_box(self, row: int) -> str:
        """Name a row of ``boxes`` by its image, for a message."""
        return self._describe("box", self.box_offsets, row)

    def describe_relation(self, row: int) -> str:
        """Name a row of ``relations`` by its image, for a message."""
        return self._describe("relation", self.relation_offsets, row)

    def _describe(self, kind: str, offsets: np.ndarray, row: int) -> str:
        image = np.searchsorted(offsets, row, side="right") - 1
        return f"image {self.names[image]!r}, {kind} {row - offsets[image]}"

    def _as_offsets(self, name: str, total: int) -> np.ndarray:
        offsets = as_integers(getattr(self, name), name, (len(self) + 1,))
        if offsets[0] != 0 or offsets[-1] != total or (offsets[1:] < offsets[:-1]).any():
            raise DataError(f"{name} must rise from 0 to {total}, but is {offsets}.")
        return offsets

    def _as_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        sizes = as_floats(self.sizes, "sizes", (len(self), 2), np.float32)
        unknown = np.isnan(sizes).any(1, keepdims=True)
        if unknown.any():
            sizes = np.where(unknown, box_extents(self.boxes, self.box_offsets), sizes)
        if self.fallback_sizes is not None and self.fallback_sizes.shape == sizes.shape:
            unknown |= (sizes == self.fallback_sizes).all(1, keepdims=True)
        refuse(
            (sizes <= 0) | np.isinf(sizes),
            lambda i: (
                f"image {self.names[i]!r} needs a positive size, but has {sizes[i].tolist()}."
            ),
        )
        return sizes, np.where(unknown, sizes, np.float32(np.nan))

    def _as_features(self) -> Rows | None:
        if self.features is None:
            return None
        if isinstance(self.features, StoredRows):
            if len(self.features) != len(self.boxes):
                raise DataError(
                    f"{len(self.boxes)} boxes need as many features, not {len(self.features)}."
                )
            return self.features
        features = as_floats(self.features, "features", (len(self.boxes), None))
        if isinstance(features, np.memmap):
            return StoredRows(features)
        refuse(
            ~np.isfinite(features),
            lambda i: f"{self.describe_box(i)} has features that are not finite.",
        )
        return features


def _join_features(
    features: Sequence[Any], graphs: Sequence[SceneGraph], names: Sequence[str]
) -> np.ndarray | None:
    if len(features) != len(graphs):
        raise DataError(f"{len(graphs)} graphs need as many feature arrays, not {len(features)}.")
    parts: list[np.ndarray] = []
    for part, graph, name in zip(features, graphs, names, strict=True):
        shape = (len(graph.boxes), parts[0].shape[1] if parts else None)
        if len(array := as_floats(part, f"The features of image {name!r}", shape)):
            parts.append(array)
    return np.concatenate(parts) if parts else None
