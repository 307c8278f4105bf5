"""One self-contained HTML page of paragraphs, tables, listings and figures. All text is escaped."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qphead.backends.atomic_write import write_atomically
from qphead.diagnostics.results import Table


@dataclass(frozen=True)
class Listing:
    """Text whose columns must line up, such as a circuit's drawing."""

    text: str


@dataclass(frozen=True)
class Picture:
    """A figure, with a caption that says what it shows."""

    figure: Figure
    caption: str

    def source(self) -> str:
        """Return the figure as a data URL. An SVG shown that way runs no script."""
        buffer = io.BytesIO()
        # The browser draws the text, since it has fonts for scripts that Matplotlib's lacks.
        with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.figure.savefig(buffer, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


Block = str | Table | Listing | Picture


@dataclass(frozen=True)
class Chapter:
    """A heading and its content, in which a string is a paragraph."""

    heading: str
    blocks: Sequence[Block]


def panels(columns: int, rows: int) -> tuple[Figure, list[Axes]]:
    """Return a figure of the page's usual size, and its axes row by row."""
    figure = Figure(figsize=(5 * columns, 2.9 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def write_page(path: str | Path, title: str, chapters: Sequence[Chapter]) -> None:
    """Write a page that needs no other file, no network and no script."""
    environment = Environment(
        loader=PackageLoader("qphead.diagnostics.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests |= {
        "table": lambda block: isinstance(block, Table),
        "listing": lambda block: isinstance(block, Listing),
        "picture": lambda block: isinstance(block, Picture),
    }
    versions = ", ".join(f"{name} {version(name)}" for name in ("qphead", "qiskit", "torch"))
    template = environment.get_template("page.html")
    page = template.render(title=title, chapters=chapters, versions=versions)
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode())
