"""A diagnosis as JSON and as HTML."""

from dataclasses import asdict
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qphead.diagnostics.report.findings import Findings

if TYPE_CHECKING:
    from qphead.diagnostics.report.page import Chapter


class Report(Findings):
    """The result of `diagnose`, as tables, as plain data or as a page."""

    def to_dict(self) -> dict[str, Any]:
        """Return everything as plain data that strict JSON can hold."""
        return {
            "settings": dict(self.settings),
            "circuits": [asdict(finding) for finding in self.findings],
            "gradient_decay": {
                name: [decay.to_dict() for decay in sweep.decays]
                for name, sweep in self.sweeps.items()
            },
        }

    def chapters(self) -> list["Chapter"]:
        """Return the page's chapters, which another page can include."""
        # Matplotlib takes a second to import, which a table alone should not wait for.
        from qphead.diagnostics.report.chapters import chapters

        return chapters(self)

    def write_html(self, path: str | Path) -> None:
        """Write the tables, drawings and plots as one self-contained page."""
        from qphead.diagnostics.report.page import write_page

        write_page(path, "Circuit diagnostics", self.chapters())

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.tables()), *self.notes()])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes())
        return "".join(table._repr_html_() for table in self.tables()) + notes
