"""Reading a published list of zero-shot triplets."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from sgg_backbone.data import Vocabulary
from sgg_backbone.data.vocabulary import index_of, name_key
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.io.tables import find_table

_ROLES = ("subject", "predicate", "object")
# "1.000" and "1,000" are each one in some countries, and a thousand in others.
_AMBIGUOUS = re.compile(r"\d{1,3}[.,]\d{3}")

_Column = tuple[int, Callable[[str], int]]
"""Where a column is, and what turns one of its cells into a number."""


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
    table = find_table(path, lambda cells: any(each.startswith(_ROLES) for each in _names(cells)))
    if table is None:
        raise DataError(f"{path} needs a first line that names a column subject or subject_idx.")
    header = _names(table.header)
    with located(path):
        columns = [_role_column(header, role, vocabulary) for role in _ROLES]
        if counted:
            columns.append((_place(header, "count"), _whole_number))
    rows = []
    for number, cells in table.rows():
        with located(f"{path}, line {number}"):
            rows.append([parse(cells[place]) for place, parse in columns])
    if not rows:
        raise DataError(f"{path} lists no triplet.")
    return np.array(rows)


def _names(cells: list[str]) -> list[str]:
    # numpy.savetxt puts "# " in front of its header.
    return [name_key(cell).lstrip("# ").replace(" ", "_") for cell in cells]


def _place(header: list[str], *names: str) -> int:
    """Return where the first of ``names`` that the header has stands in it."""
    name = next((name for name in names if name in header), "")
    if not name or header.count(name) > 1:
        raise DataError(
            f"needs a first line that names a column {' or '.join(names)} once, "
            f"but it starts with {[cell[:30] for cell in header[:6]]}."
        )
    return header.index(name)


def _role_column(header: list[str], role: str, vocabulary: Vocabulary) -> _Column:
    names = vocabulary.predicates if role == "predicate" else vocabulary.classes
    place, index = _place(header, role, f"{role}_idx"), index_of(names)

    def parse(cell: str) -> int:
        number = index.get(name_key(cell), 0) if header[place] == role else _whole_number(cell)
        if not 0 < number < len(names):
            raise DataError(
                f"the data has no {role} {cell!r}. Use a list that was made for its vocabulary; "
                "indices count from 1."
            )
        return number

    return place, parse


def _whole_number(cell: str) -> int:
    with suppress(ValueError):
        number = float(cell.replace(",", "."))
        if number.is_integer() and 0 <= number < 2**53 and not _AMBIGUOUS.fullmatch(cell.strip()):
            return int(number)
    raise DataError(f"a whole number with no thousands separator is needed, not {cell!r}.")
