"""Reading CSV files as spreadsheets save them."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import open_text

_SEPARATORS = ",;\t|"
_HEADER_LINES, _HEADER_LENGTH = 20, 2**16


class Table(NamedTuple):
    """A CSV file whose header has been found.

    Attributes:
        header: The names of the columns, as written.
        header_line: The header's line, from 1. Those above it are titles and comments.
    """

    path: Path
    header: list[str]
    header_line: int
    separator: str

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the number and the cells of each line with any, at least one for each column."""
        width = len(self.header)
        try:
            with open_text(self.path) as file:
                lines = islice(file, self.header_line, None)
                reader = csv.reader(
                    lines, delimiter=self.separator, skipinitialspace=True, strict=True
                )
                for cells in reader:
                    number = self.header_line + reader.line_num
                    if len(cells) > width and "".join(cells[width:]).strip():
                        raise DataError(
                            f"{self.path}, line {number}: {len(cells)} cells, but the header "
                            f"names {width}."
                        )
                    if any(map(str.strip, cells)):
                        yield number, cells + [""] * (width - len(cells))
        except (UnicodeError, csv.Error) as error:
            raise DataError(
                f"{self.path} is not CSV text: {error}. Save it as CSV in UTF-8."
            ) from None


def find_table(path: str | Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Return the table that starts at the first line which ``is_header`` accepts, if any."""
    with open_text(path, errors="replace") as file:
        lines = file.read(_HEADER_LENGTH).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, line in enumerate(lines[:_HEADER_LINES], 1):
        separator = max(_SEPARATORS, key=line.count)
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if is_header(cells):
                return Table(Path(path), cells, number, separator)
    return None
