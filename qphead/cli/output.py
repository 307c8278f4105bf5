"""Printing: results go to standard output, progress to standard error."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

# Names come from users' files, so nothing is read as markup.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def print_json(result: Mapping[str, Any]) -> None:
    """Print one strict JSON object."""
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print rows under their column names."""
    table = Table(*columns, title=title or None, title_justify="left")
    for row in rows:
        table.add_row(*map(str, row))
    out.print(table)
