"""Collecting scenes from formats that list no vocabulary, and name each box in free text."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from sgg_backbone.data.dataset import Dataset, Omission
from sgg_backbone.data.readers.records import Box, ImageRecord, join_with_photos
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.vocabulary import BACKGROUND, Vocabulary, name_key


class Rectangle(TypedDict):
    """A box by its top left corner, width and height."""

    x: float
    y: float
    w: float
    h: float


class Named(TypedDict):
    """An object with one name, or with several, of which the first counts."""

    name: NotRequired[str]
    names: NotRequired[list[str]]


def corners(box: Rectangle) -> Box:
    """Return (x1, y1, x2, y2)."""
    return box["x"], box["y"], box["x"] + box["w"], box["y"] + box["h"]


def first_name(record: Named) -> str:
    """Return an object's name, or "" if it has none."""
    return record.get("name") or next(iter(record.get("names", ())), "")


class Collector:
    """Builds a data set, numbering names as they are met, in lower case and with single spaces.

    Args:
        source: The file or folder that the user named.

    Attributes:
        split: The split that is being read, under which omissions are counted.
        key: `name_key`, cached.
    """

    def __init__(self, source: Path) -> None:
        self.source, self.split, self.key = source, "train", cache(name_key)
        self._classes, self._predicates = {BACKGROUND: 0}, {BACKGROUND: 0}
        self._splits: dict[str, Scenes] = {}
        self._omitted = Counter[tuple[str, Literal["boxes", "relations"], str]]()

    def add_box(self, image: ImageRecord, identity: Hashable, box: Box, name: str) -> None:
        """Add a box, unless its name is blank. An identity keeps its first box and name."""
        if identity in image.places:
            return
        if key := self.key(name):
            image.add_box(identity, box, self._classes.setdefault(key, len(self._classes)))
        else:
            self.omit("boxes", "have a blank name")

    def add_relation(
        self, image: ImageRecord, subject: Hashable, predicate: str, object_: Hashable
    ) -> None:
        """Relate two boxes by their identities, unless one is absent or the predicate is blank."""
        first, second = image.places.get(subject), image.places.get(object_)
        if not (key := self.key(predicate)):
            self.omit("relations", "have a blank name")
        elif first is None or second is None:
            self.omit("relations", "refer to an object that is unlisted or unnamed")
        else:
            number = self._predicates.setdefault(key, len(self._predicates))
            image.relations.append((first, second, number))

    def omit(self, kind: Literal["boxes", "relations"], reason: str) -> None:
        """Count a record that is left out."""
        self._omitted[self.split, kind, reason] += 1

    def add_split(self, images: Sequence[ImageRecord], places: Sequence[Path]) -> None:
        """End `split`, whose photos are in those of ``places`` that exist."""
        self._splits[self.split] = join_with_photos(images, self.source, places)

    def dataset(self) -> Dataset:
        """Return all that was added."""
        vocabulary = Vocabulary(tuple(self._classes), tuple(self._predicates))
        omissions = (Omission(s, kind, n, why) for (s, kind, why), n in self._omitted.items())
        return Dataset(vocabulary, self._splits, str(self.source), tuple(omissions))
