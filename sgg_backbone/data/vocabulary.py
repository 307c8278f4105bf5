"""The names of classes and predicates."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sgg_backbone.io.errors import DataError

BACKGROUND = "__background__"

# Byte-order marks, zero-width spaces, overrides of the writing direction, and what XML forbids.
_INVISIBLE = re.compile("[\ufeff\u200b\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def tidy(name: str) -> str:
    """Return a name with single spaces, composed accents and no control characters."""
    text = _CONTROLS.sub(" ", _INVISIBLE.sub("", name))
    return " ".join(unicodedata.normalize("NFC", text).split())


def name_key(name: str) -> str:
    """Return the form in which names are compared, which ignores letter case and spacing."""
    return tidy(name).casefold()


def index_of(names: Sequence[str]) -> dict[str, int]:
    """Map the key of each name but background to its index."""
    return {name_key(name): index for index, name in enumerate(names) if index}


def distinct_names(names: Iterable[str]) -> list[str]:
    """Return the first spelling of each name, leaving out background."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name_key(name), name)
    return [name for key, name in first.items() if key != BACKGROUND]


@dataclass(frozen=True)
class Vocabulary:
    """``classes[label]`` and ``predicates[predicate]`` are names; index 0 is background."""

    classes: tuple[str, ...]
    predicates: tuple[str, ...]

    def __post_init__(self) -> None:
        vars(self).update(
            classes=_checked(self.classes, "classes"),
            predicates=_checked(self.predicates, "predicates"),
        )

    @classmethod
    def from_names(cls, classes: Iterable[str], predicates: Iterable[str]) -> "Vocabulary":
        """Number the names from 1, in the order given."""
        return cls((BACKGROUND, *classes), (BACKGROUND, *predicates))

    @property
    def num_classes(self) -> int:
        """The number of classes, without background."""
        return len(self.classes) - 1

    @property
    def num_predicates(self) -> int:
        """The number of predicates, without background."""
        return len(self.predicates) - 1

    def indices_in(self, other: "Vocabulary") -> tuple[np.ndarray, np.ndarray]:
        """Return the index in ``other`` of each class and each predicate; 0 where it has none."""
        return _indices(self.classes, other.classes), _indices(self.predicates, other.predicates)


def _indices(names: Sequence[str], others: Sequence[str]) -> np.ndarray:
    index = index_of(others)
    return np.array([0, *(index.get(name_key(name), 0) for name in names[1:])])


def _checked(given: Iterable[str], kind: str) -> tuple[str, ...]:
    names = tuple(given)
    seen: dict[str, int] = {}
    for index, name in enumerate(names):
        if not isinstance(name, str) or not tidy(name):
            raise DataError(f"{kind}[{index}] must be a name, but is {name!r}.")
        if index and (first := seen.setdefault(name_key(name), index)) != index:
            raise DataError(f"{kind} {first} and {index} are both named {name!r}. Rename one.")
    if not names or name_key(names[0]).strip("_") != "background":
        raise DataError(
            f"{kind}[0] must be {BACKGROUND!r}, but the list starts with {list(names[:1])}. "
            "Vocabulary.from_names adds it."
        )
    return tuple(map(tidy, names))
