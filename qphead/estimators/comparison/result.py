"""The result of `compare_controls`, as text, as plain data and as a page."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from html import escape
from pathlib import Path
from typing import Any

from qphead.diagnostics import Report
from qphead.diagnostics.results import Table, printable
from qphead.diagnostics.statistics import Spread
from qphead.estimators.comparison.models import CIRCUIT, ModelScores
from qphead.estimators.comparison.verdict import Outcome, outcome_of, sentences

CONFIDENCE = 0.95
PERCENTAGES = ("accuracy", "balanced_accuracy", "f1", "precision", "recall", "roc_auc")


@dataclass(frozen=True, repr=False)
class Comparison:
    """A trained circuit beside its controls.

    Attributes:
        task: "classification" or "regression".
        scoring: The name of the score, of which more is better.
        num_folds: The folds of all repeats together.
        models: The trained circuit, under "quantum", then each control and baseline by its name.
        left_out: Why a control was not trained, by its name.
        diagnostics: Those of the first fold's trained circuit, on that fold's training rows.
    """

    task: str
    scoring: str
    num_rows: int
    num_folds: int
    random_state: int | None
    models: Mapping[str, ModelScores]
    left_out: Mapping[str, str]
    diagnostics: Report

    @property
    def outcome(self) -> Outcome:
        """How the circuit stands to the classical controls.

        "better" if it clearly beats them all, "worse" if one clearly beats it, or else "unclear".
        Beating a constant guess alone, or only the circuit's own variants, is "unclear".
        """
        return outcome_of(list(self.models.values()))

    @property
    def verdict(self) -> str:
        """The answer in plain words, with what training and entanglement add."""
        return printable(" ".join(self.findings()))

    @property
    def units(self) -> tuple[float, int]:
        """The factor and the decimal places with which scores are shown."""
        if self.scoring.startswith(PERCENTAGES):
            return 100, 1
        size = abs(self.models[CIRCUIT].score.mean)
        return 1, 3 if self.scoring == "r2" or not size else max(
            0, 2 - math.floor(math.log10(size))
        )

    @property
    def score_name(self) -> str:
        """The score, with its unit, as a heading."""
        name = {"r2": "R²", "accuracy": "Accuracy"}.get(self.scoring, self.scoring)
        return printable(name) + " (%)" * (self.units[0] == 100)

    def findings(self) -> list[str]:
        """Return the verdict's sentences, the answer first."""
        unit = " points" if self.units[0] == 100 else f" in {self.score_name}"
        models = list(self.models.values())
        return list(sentences(models, lambda gap: Spread(gap, None).text(*self.units) + unit))

    def table(self) -> Table:
        """Return each model's score, and the circuit's lead over it."""
        lead = f"Circuit's lead [{CONFIDENCE:.0%} interval]"
        items = []
        for each in self.models.values():
            gap = each.lead.text(*self.units) if each.lead else ""
            items.append((each.label, {self.score_name: each.score.text(*self.units), lead: gap}))
        title = f"{self.task.capitalize()} of {self.num_rows:,} rows, over {self.num_folds} folds"
        return Table.down(title, "Model", items)

    def to_dict(self) -> dict[str, Any]:
        """Return everything as plain data that strict JSON can hold."""
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        return plain | {
            "outcome": self.outcome,
            "verdict": self.verdict,
            "confidence": CONFIDENCE,
            "models": {n: asdict(each) | asdict(each.score) for n, each in self.models.items()},
            "left_out": dict(self.left_out),
            "diagnostics": self.diagnostics.to_dict(),
        }

    def write_html(self, path: str | Path) -> None:
        """Write the verdict, the scores and the circuit's diagnostics as one HTML page."""
        # Matplotlib takes a second to import, which the verdict alone should not wait for.
        from qphead.diagnostics.report.page import write_page
        from qphead.estimators.comparison.chapters import chapters

        own = chapters(self.findings(), self.table(), self.models, self.left_out, self.units)
        write_page(path, "Does the circuit help?", [*own, *self.diagnostics.chapters()])

    def __repr__(self) -> str:
        return "\n\n".join([str(self.table()), self.verdict, *self.left_out.values()])

    def _repr_html_(self) -> str:
        notes = [self.verdict, *self.left_out.values()]
        return self.table()._repr_html_() + "".join(f"<p>{escape(each)}</p>" for each in notes)
