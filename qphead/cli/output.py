"""Printing: results go to standard output, progress to standard error."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sgg_backbone.io.errors import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def harmless(text: str) -> str:
    """Escape terminal control characters, except line ends and tabs."""
    return "\n".join(map(printable, text.split("\n")))


class _Console(Console):
    """Names come from users' files, so nothing is read as markup or as a control character."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, stderr=stderr)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(harmless(text), **options)


out, err = _Console(), _Console(stderr=True)


def print_json(result: Mapping[str, Any]) -> None:
    """Print one strict JSON object."""
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print rows under their column names."""
    table = Table(*columns, title=title or None, title_justify="left")
    for row in rows:
        table.add_row(*map(str, row))
    out.print(table)
