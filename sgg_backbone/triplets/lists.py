"""Reading a published list of zero-shot triplets."""

import csv
import io
import json
from pathlib import Path

import numpy as np

from sgg_backbone.data import Vocabulary
from sgg_backbone.data.vocabulary import index_of, name_key
from sgg_backbone.errors import DataError

_ROLES = ("subject", "predicate", "object")


def read_triplets(path: str | Path, vocabulary: Vocabulary) -> np.ndarray:
    """Return the distinct rows of subject class, predicate and object class in a CSV file.

    Published lists differ in column order, so a header must name the columns: ``subject``,
    ``predicate`` and ``object`` hold names, and ``subject_idx``, ``predicate_idx`` and
    ``object_idx`` hold indices in ``vocabulary``, counted from 1.
    """
    return np.unique(_read(path, vocabulary, counted=False), axis=0)


def read_triplet_counts(path: str | Path, vocabulary: Vocabulary) -> np.ndarray:
    """Return the rows of such a file with a fourth column, its ``count``."""
    return _read(path, vocabulary, counted=True)


def _read(path: str | Path, vocabulary: Vocabulary, counted: bool) -> np.ndarray:
    content = Path(path).expanduser().read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
        header, *lines = list(csv.reader(io.StringIO(text, newline=""))) or [[]]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DataError(f"{path} is not CSV text: {error}. Save it as CSV in UTF-8.") from None
    header = [name_key(cell) for cell in header]
    columns = []
    for role in _ROLES:
        names = vocabulary.predicates if role == "predicate" else vocabulary.classes
        if role in header:
            columns.append((header.index(role), index_of(names)))
        elif f"{role}_idx" in header:
            columns.append((header.index(f"{role}_idx"), {str(i): i for i in range(1, len(names))}))
        else:
            raise DataError(
                f"{path} needs a first line that names a column {role} or {role}_idx, with commas "
                f"between the columns, but it starts with {header[:6]}."
            )
    triplets = []
    for number, cells in enumerate(lines, start=2):
        if not "".join(cells).strip():
            continue
        for role, (column, index) in zip(_ROLES, columns, strict=True):
            cell = cells[column] if column < len(cells) else ""
            if name_key(cell) not in index:
                raise DataError(
                    f"{path}, line {number}: the data has no {role} {cell!r}. Use a list that was "
                    "made for its vocabulary; indices count from 1."
                )
            triplets.append(index[name_key(cell)])
        if counted:
            count = dict(zip(header, cells, strict=False)).get("count", "").strip()
            if not count.isdecimal() or len(count) > 15:
                raise DataError(
                    f"{path}, line {number}: count must be a whole number, not {count!r}."
                )
            triplets.append(int(count))
    if not triplets:
        raise DataError(f"{path} lists no triplet.")
    return np.reshape(triplets, (-1, 3 + counted))
