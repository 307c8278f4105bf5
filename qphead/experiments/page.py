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
from matplotlib.figure import Figure

from qphead.diagnostics.results import Table
from sgg_backbone.io.files import atomic_write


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


def write_page(path: str | Path, title: str, chapters: Sequence[Chapter]) -> None:
    """Write a page that needs no other file, no network and no script."""
    environment = Environment(
        loader=PackageLoader("qphead.experiments"),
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
    with atomic_write(Path(path).expanduser()) as temporary:
        temporary.write_text(page, encoding="utf-8")
