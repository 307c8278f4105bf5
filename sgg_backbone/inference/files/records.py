"""The header and the entries of a file of predictions."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat

from sgg_backbone.data.readers.records import Box, Name
from sgg_backbone.data.vocabulary import Vocabulary, index_of, name_key
from sgg_backbone.graphs import Prediction
from sgg_backbone.io.errors import DataError

FORMAT = "qphead predictions 1"

_Task = Annotated[
    Literal["predcls", "sgcls", "sgdet"], BeforeValidator(lambda name: name_key(str(name)))
]
_cached_index = cache(index_of)
# What other tools call index 0, without spaces and punctuation.
_BACKGROUNDS = {
    "background",
    "bg",
    "na",
    "none",
    "null",
    "noobject",
    "norelation",
    "norelationship",
}


class _Record(BaseModel):
    # A misspelt optional key would silently change the figures.
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")


class Header(_Record):
    """What holds for all images of a file.

    Attributes:
        split: The one that was predicted, which matters where the splits repeat their names.
        classes: With ``predicates``, the names that indices stand for. Background may lead.
        has_boxes: False if the model saw no boxes, so that placeholders stand in for them.
        scoring: The settings that the scores were computed with, for the reader's information.
        left_out: The names of images that are not to be scored, since the model has seen them.
        seen_triplets: Rows of (subject class, predicate, object class) that it was trained on.
    """

    format: Literal["qphead predictions 1"] | None = None
    task: _Task | None = None
    split: str | None = None
    classes: list[Name] | None = None
    predicates: list[Name] | None = None
    has_boxes: bool = True
    scoring: dict[str, bool | int | float | str] = {}
    left_out: list[Name] = []
    seen_triplets: list[tuple[int, int, int]] | None = None

    def vocabulary(self, data: Vocabulary) -> Vocabulary:
        """Return the file's vocabulary, by default that of the ``data``, whose names it needs."""
        own = Vocabulary.from_names(
            _without_background(self.classes, data.classes),
            _without_background(self.predicates, data.predicates),
        )
        kinds = {"classes": data.classes, "predicates": data.predicates}
        for (kind, names), indices in zip(kinds.items(), data.indices_in(own), strict=True):
            if missing := [repr(names[i]) for i in np.flatnonzero(indices == 0)[1:]]:
                raise DataError(
                    f"its {kind} must include the data's, but lack {len(missing)}, such as "
                    f"{', '.join(missing[:5])}. Score it on data with the model's vocabulary."
                )
        return own


class Entry(_Record):
    """One image's predictions: ``pairs`` with ``predicate_scores``, or ``relations``.

    Attributes:
        size: The width and height of the image that the boxes lie in.
        relations: Rows of subject box, object box, predicate and score.
    """

    name: Name
    size: tuple[PositiveFloat, PositiveFloat] | None = None
    boxes: list[Box]
    labels: list[int | str]
    scores: list[float] | None = Field(
        None, validation_alias=AliasChoices("scores", "label_scores")
    )
    pairs: list[tuple[int, int]] | None = None
    predicate_scores: list[list[float]] | None = None
    relations: list[tuple[int, int, int | str, float]] | None = None

    def prediction(self, vocabulary: Vocabulary, scale: np.ndarray) -> Prediction:
        """Return the checked prediction, with x and y multiplied by the two ``scale`` factors."""
        given = [part is not None for part in (self.pairs, self.predicate_scores, self.relations)]
        if given not in ([True, True, False], [False, False, True]):
            raise DataError('it needs either "relations", or "pairs" and "predicate_scores".')
        pairs: Any = self.pairs
        scores: Any = self.predicate_scores
        if self.relations is not None:
            pairs = [row[:2] for row in self.relations]
            predicates = _indices(
                [r[2] for r in self.relations], vocabulary.predicates, "predicate"
            )
            scores = np.zeros((len(pairs), len(vocabulary.predicates)))
            scores[np.arange(len(pairs)), predicates] = [row[3] for row in self.relations]
            if (lowest := scores.min(initial=0)) < 0:
                raise DataError(f"a relation's score must be a probability, but one is {lowest}.")
        return Prediction(
            np.reshape(self.boxes, (-1, 4)) * np.tile(scale, 2),
            _indices(self.labels, vocabulary.classes, "class"),
            np.ones(len(self.boxes)) if self.scores is None else np.array(self.scores),
            pairs,
            scores,
            sparse=self.relations is not None,
        )


def _without_background(names: list[str] | None, data: tuple[str, ...]) -> Sequence[str]:
    """Return the names from index 1. A name of the ``data`` is never taken for background."""
    if not names:
        return data[1:]
    first = name_key(names[0])
    leads = re.sub(r"[\W_]", "", first) in _BACKGROUNDS and first not in index_of(data)
    return names[1:] if leads else names


def _indices(given: Sequence[int | str], names: tuple[str, ...], kind: str) -> np.ndarray:
    """Look up names or indices. Digits in a string are an index only if nothing has that name."""
    index, found = _cached_index(names), []
    for each in given:
        if isinstance(each, int):
            number = each
        else:
            number = index.get(key := name_key(each), int(key) if key.isdecimal() else 0)
        if not 0 < number < len(names):
            raise DataError(
                f"a {kind} must be a name in the vocabulary or an index from 1 to "
                f"{len(names) - 1}, but one is {each!r}. If the model has other names or another "
                "order, list them in the header."
            )
        found.append(number)
    return np.array(found, np.int64)
