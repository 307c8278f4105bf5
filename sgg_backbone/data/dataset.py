"""A data set in memory, whatever format it was read from."""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.vocabulary import Vocabulary
from sgg_backbone.io.arrays import refuse
from sgg_backbone.io.errors import DataError, located

SPLITS = ("train", "val", "test")
VALIDATION_SHARE = 0.1
MAX_VALIDATION_IMAGES = 5000


class Omission(NamedTuple):
    """A count of records that a reader had to leave out of a split, and the reason."""

    split: str
    kind: Literal["boxes", "relations", "arrays"]
    number: int
    reason: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """Splits that share a vocabulary.

    Attributes:
        vocabulary: The names of the labels and predicates.
        splits: Any of ``"train"``, ``"val"`` and ``"test"``.
        source: The name of the data in error messages, usually its path.
        omissions: What the reader had to leave out.
    """

    vocabulary: Vocabulary
    splits: dict[str, Scenes]
    source: str = "The data set"
    omissions: tuple[Omission, ...] = ()

    def __post_init__(self) -> None:
        with located(self.source):
            if not self.splits or not set(self.splits) <= set(SPLITS):
                raise DataError(f"splits must be among {SPLITS}, but are {list(self.splits)}.")
            for name, scenes in self.splits.items():
                with located(f"{name} split"):
                    if not isinstance(scenes, Scenes):
                        raise DataError(
                            f"Scenes are needed, not {type(scenes).__name__}. Make them with "
                            "Scenes.from_graphs(graphs)."
                        )
                    _check_range(scenes, self.vocabulary)
            widths = {
                name: 0 if scenes.features is None else scenes.features.shape[1]
                for name, scenes in self.splits.items()
                if len(scenes.boxes)
            }
            if len(set(widths.values())) > 1:
                raise DataError(f"splits need features of one width, but have {widths}.")
        vars(self).update(
            splits={name: self.splits[name] for name in SPLITS if name in self.splits}
        )

    @property
    def has_boxes(self) -> bool:
        """False where the files have no boxes, and placeholders stand in for them."""
        return all(scenes.has_boxes for scenes in self.splits.values())

    def split(self, name: str) -> Scenes:
        """Return a split. If there is no such split, the error lists those that exist."""
        if name not in self.splits:
            raise DataError(f"{self.source} has no {name!r} split, only {', '.join(self.splits)}.")
        return self.splits[name]

    def with_validation(self) -> "Dataset":
        """Return the data with a ``"val"`` split, held out of training if there is none.

        A tenth of the training images that have relations, 5,000 at most, are picked by a hash of
        their names, so that no seed or order of records changes the choice.
        """
        train = self.split("train")
        if "val" in self.splits and len(self.splits["val"].relations):
            return self
        related = np.flatnonzero(train.relation_counts)
        if len(related) < 2:
            raise DataError(
                f"{self.source}: training and validation need at least 2 images with relations, "
                f"but the training split has {len(related)}."
            )
        count = min(max(round(VALIDATION_SHARE * len(related)), 1), MAX_VALIDATION_IMAGES)
        held = np.zeros(len(train), bool)
        held[related[shuffled_by_name([train.names[i] for i in related])[:count]]] = True
        parts = {"train": train.select(~held), "val": train.select(held)}
        return replace(self, splits=self.splits | parts)

    def for_scoring(self, split: str) -> "Dataset":
        """Return the data with validation held out as in training, if that changes ``split``."""
        return self.with_validation() if split != "test" and "train" in self.splits else self

    def without_boxes(self) -> "Dataset":
        """Return the data with placeholders in place of its boxes."""
        return replace(self, splits={name: s.without_boxes() for name, s in self.splits.items()})

    def with_vocabulary(self, vocabulary: Vocabulary) -> "Dataset":
        """Return the data numbered as in a run's vocabulary, which must have all its names."""
        if vocabulary == self.vocabulary:
            return self
        classes, predicates = self.vocabulary.indices_in(vocabulary)
        for kind, names, indices in (
            ("classes", self.vocabulary.classes, classes),
            ("predicates", self.vocabulary.predicates, predicates),
        ):
            if missing := [names[i] for i in np.flatnonzero(indices == 0)[1:]]:
                raise DataError(
                    f"{self.source} does not match the run's vocabulary, which lacks "
                    f"{len(missing)} of its {kind}, such as {', '.join(map(repr, missing[:5]))}. "
                    "Keep the run's names with `qphead data convert DATA --out NEW --vocabulary "
                    "RUN`, or train a new run on this data."
                )
        splits = {name: s.renumbered(classes, predicates) for name, s in self.splits.items()}
        return replace(self, vocabulary=vocabulary, splits=splits)


def shuffled_by_name(names: list[str], seed: int = 0) -> np.ndarray:
    """Return a random-looking order of images that depends on their names and the seed alone."""
    texts = (f"{seed}:{name}".encode(errors="replace") for name in names)
    return np.argsort([hashlib.sha256(text).hexdigest() for text in texts], kind="stable")


def _check_range(scenes: Scenes, vocabulary: Vocabulary) -> None:
    labels, predicates = scenes.labels, scenes.relations[:, 2]
    refuse(
        labels > vocabulary.num_classes,
        lambda i: (
            f"{scenes.describe_box(i)} has label {labels[i]}, "
            f"but the vocabulary has {vocabulary.num_classes} classes."
        ),
    )
    refuse(
        predicates > vocabulary.num_predicates,
        lambda i: (
            f"{scenes.describe_relation(i)} has predicate {predicates[i]}, "
            f"but the vocabulary has {vocabulary.num_predicates} predicates."
        ),
    )
