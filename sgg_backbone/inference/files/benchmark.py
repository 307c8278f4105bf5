"""The files that Scene-Graph-Benchmark.pytorch writes for a folder of photos."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from sgg_backbone.data.readers.folders import child
from sgg_backbone.data.readers.records import Name, read_records, validated
from sgg_backbone.inference.files.records import Entry, Header
from sgg_backbone.io.errors import DataError, located

RESIZE = (600, 1000)
"""Its configurations' ``INPUT.MIN_SIZE_TEST`` and ``INPUT.MAX_SIZE_TEST``."""

_INFO = "custom_data_info.json"


class _Info(TypedDict):
    idx_to_files: list[Name]
    ind_to_classes: list[Name]
    ind_to_predicates: list[Name]


class _Image(TypedDict):
    bbox: list[Any]
    bbox_labels: list[int]
    bbox_scores: list[Any]
    rel_pairs: list[tuple[int, int]]
    rel_labels: NotRequired[list[int]]
    rel_scores: NotRequired[list[Any]]
    rel_all_scores: NotRequired[list[Any]]


def is_benchmark(first: Any) -> bool:
    """Whether a JSON object with this first value is a ``custom_prediction.json``."""
    return isinstance(first, dict) and "bbox" in first


def read_benchmark(
    content: Iterable[tuple[Any, Any]], path: Path
) -> tuple[Header, Iterator[Entry]]:
    """Return a ``custom_prediction.json``, with the names that the file beside it has."""
    file = child(path.parent, _INFO)
    if file is None:
        raise DataError(
            f"it names no photo, class or predicate, so it needs the {_INFO} that "
            f"Scene-Graph-Benchmark wrote with it. Put that in {path.parent}."
        )
    info = read_records(file, _Info)
    names = {"classes": info["ind_to_classes"], "predicates": info["ind_to_predicates"]}
    return validated(names | {"task": "sgdet"}, Header), _entries(content, info["idx_to_files"])


def _entries(content: Iterable[tuple[Any, Any]], photos: list[str]) -> Iterator[Entry]:
    for key, record in content:
        with located(f"image {key}"):
            if not 0 <= (number := validated(key, int)) < len(photos):
                raise DataError(
                    f"{_INFO} lists {len(photos)} photos. Use the two files of one run."
                )
            image = validated(record, _Image)
            fields: dict[str, Any] = {
                "name": photos[number],
                "boxes": image["bbox"],
                "labels": image["bbox_labels"],
                "scores": image["bbox_scores"],
            }
            if "rel_all_scores" in image:
                fields |= {"pairs": image["rel_pairs"], "predicate_scores": image["rel_all_scores"]}
            else:  # It is most of the file, so people take it out.
                columns: tuple[list[Any], ...] = (
                    image["rel_pairs"],
                    image.get("rel_labels", []),
                    image.get("rel_scores", []),
                )
                if len({len(column) for column in columns}) > 1:
                    raise DataError("it needs rel_all_scores, or each pair's label and score.")
                fields["relations"] = [(*pair, *rest) for pair, *rest in zip(*columns, strict=True)]
            yield validated(fields, Entry)


def resized(size: np.ndarray, short: int, long: int) -> np.ndarray:
    """Return the width and height at which the network saw a photo of this shape.

    The short side becomes ``short``, or less if the long side would then exceed ``long``.
    """
    least, most = sorted(size.tolist())
    side = min(short, round(long * least / most))
    return np.maximum(side * size.astype(np.float64) // least, 1)
