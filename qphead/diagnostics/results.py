"""What all results share: named rows of text, plain data for JSON, and a table in a notebook."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from html import escape
from typing import Any, ClassVar

import numpy as np


@dataclass(frozen=True)
class Table:
    """Text in rows and columns, for a terminal, a page or a notebook."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]

    @classmethod
    def down(
        cls, title: str, corner: str, items: Sequence[tuple[str, Mapping[str, str]]]
    ) -> "Table":
        """Return a table with a row for each named item, and a column for each of their keys."""
        fullest_first = sorted((cells for _, cells in items), key=len, reverse=True)
        keys = list(dict.fromkeys(key for cells in fullest_first for key in cells))
        rows = [(name, *(cells.get(key, "") for key in keys)) for name, cells in items]
        return cls(
            printable(title), (corner, *keys), tuple(tuple(map(printable, row)) for row in rows)
        )

    @classmethod
    def across(cls, title: str, items: Sequence[tuple[str, Mapping[str, str]]]) -> "Table":
        """Return a table with a column for each named item, and a row for each of their keys."""
        table = cls.down(title, "", items)
        columns, *rows = zip(table.columns, *table.rows, strict=True)
        return cls(table.title, columns, tuple(rows))

    def parts(self, width: int) -> list["Table"]:
        """Cut the table into ones of at most ``width`` characters, each with the first column."""
        labels, first, *others = zip(self.columns, *self.rows, strict=True)
        groups = [[labels, first]]
        for column in others:
            # Each column has a border and two spaces.
            if sum(max(map(len, each)) + 3 for each in [*groups[-1], column]) >= width:
                groups.append([labels])
            groups[-1].append(column)
        lines = [tuple(zip(*group, strict=True)) for group in groups]
        return [Table(self.title, each[0], each[1:]) for each in lines]

    def __str__(self) -> str:
        lines = (self.columns, *self.rows)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        texts = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([self.title, *texts])

    def _repr_html_(self) -> str:
        # Notebooks typeset what lies between dollar signs, except under this class.
        head = "".join(f"<th>{escape(name)}</th>" for name in self.columns)
        body = "".join(
            f"<tr><th>{escape(label)}</th>{''.join(f'<td>{escape(c)}</td>' for c in cells)}</tr>"
            for label, *cells in self.rows
        )
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(self.title)}</caption>'
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        )


@dataclass(frozen=True)
class Result(ABC):
    """A frozen result that is made of numbers, text and tuples alone."""

    title: ClassVar[str]

    @abstractmethod
    def summary(self) -> dict[str, str]:
        """Return the main figures as text, under their names."""

    def table(self) -> Table:
        """Return the summary as a table."""
        return Table.across(self.title, [("", self.summary())])

    def to_dict(self) -> dict[str, Any]:
        """Return every field as plain data that strict JSON can hold."""
        return asdict(self)

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


@dataclass(frozen=True)
class Estimate(Result):
    """A sampled quantity. ``stderr`` estimates the spread of ``value`` over seeds."""

    value: float
    stderr: float

    def __str__(self) -> str:
        return with_error(self.value, self.stderr)


def mean_and_stderr(samples: np.ndarray) -> tuple[Any, Any]:
    """Return the mean over the first axis and its standard error, as floats or lists of them."""
    # Taking the first sample off makes the error of equal samples exactly 0.
    spread = (samples - samples[0]).std(axis=0, ddof=1)
    return samples.mean(axis=0).tolist(), (spread / math.sqrt(len(samples))).tolist()


def with_error(value: float, stderr: float) -> str:
    """Return "value ± error", with the digits that make the error 3 to 29 in the last place."""
    if stderr < 1e-12:
        return f"{round(value, 10) + 0.0:.5g}"
    places = max(0, -math.floor(math.log10(stderr / 3)))
    return f"{value:.{places}f} ± {stderr:.{places}f}"


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot inject terminal escape sequences."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
