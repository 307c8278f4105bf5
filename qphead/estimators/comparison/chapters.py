"""The chapters of a comparison's page that precede the circuit's diagnostics."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from qphead.diagnostics.report.page import Chapter, Picture
from qphead.diagnostics.results import Table, printable
from qphead.estimators.comparison.models import CIRCUIT, CONSTANT, DESCRIPTIONS, ModelScores
from qphead.estimators.heads import PLAIN_HEADS

_METHOD = (
    "Every model was trained and scored on the same folds. A score is the mean over their test "
    "rows, ± the standard deviation between folds. A star marks a lead whose interval excludes 0.",
    "The intervals are Nadeau and Bengio's corrected resampled t intervals, which allow for the "
    "training rows that folds share. Bonferroni's correction widens them, so that they hold for "
    "all controls together. They do not allow for other circuits that were tried on this data.",
    "The circuit and its controls had the same training, and the same settings to choose from on "
    "rows held out of each training fold. A projection is a trained classical layer in front of "
    "the circuit; it can make up for almost any circuit. Baselines were fitted as they were given.",
    "The diagnostics below are those of the circuit that the first fold trained.",
)


def chapters(
    findings: Sequence[str],
    scores: Table,
    models: Mapping[str, ModelScores],
    left_out: Mapping[str, str],
    units: tuple[float, int],
) -> list[Chapter]:
    """Return the verdict, the scores, the models and the method."""
    caption = (
        "The trained circuit's score minus each control's: single folds in grey, and their mean "
        "with its interval. To the right of 0, the circuit is ahead."
    )
    figure = _draw_leads(models, units[0], scores.columns[1])
    details = [(each.label, _details(each)) for each in models.values()]
    return [
        Chapter("Verdict", list(map(printable, findings))),
        Chapter("Scores", [scores, *left_out.values(), Picture(figure, caption)]),
        Chapter(
            "Models",
            [Table.down("Trained parameters, time, and the commonest settings", "Model", details)],
        ),
        Chapter("Method", _METHOD),
    ]


def _details(model: ModelScores) -> dict[str, str]:
    cells = {
        "What it is": DESCRIPTIONS[model.name][1] if model.name in DESCRIPTIONS else "A baseline",
        "Parameters": "" if model.num_parameters is None else f"{model.num_parameters:,}",
        "Fit (s)": f"{model.fit_seconds:.2f}",
    }
    if all(model.settings):
        rate = Counter(each["learning_rate"] for each in model.settings).most_common(1)[0][0]
        cells["Learning rate"] = f"{rate:g}"
        if model.name not in PLAIN_HEADS:
            count = sum(each["projection"] for each in model.settings)
            cells["Projected folds"] = f"{count} of {len(model.settings)}"
    return cells


def _draw_leads(models: Mapping[str, ModelScores], scale: float, score_name: str) -> Figure:
    controls = [(each, each.lead) for each in models.values() if each.lead]
    # The lead over a constant guess would dwarf the others.
    controls = [each for each in controls if each[0].name != CONSTANT] or controls
    figure = Figure(figsize=(8, 0.9 + 0.4 * len(controls)), layout="constrained")
    ax = figure.subplots()
    for place, (model, lead) in enumerate(controls):
        gaps = scale * np.subtract(models[CIRCUIT].scores, model.scores)
        ax.plot(gaps, place + np.linspace(0.12, 0.32, len(gaps)), ".", color="0.65", markersize=4)
        colour = "C0" if lead.low > 0 else "C3" if lead.high < 0 else "0.2"
        margin = scale * (lead.high - lead.difference)
        ax.errorbar(scale * lead.difference, place, xerr=margin, fmt="o", color=colour, capsize=4)
    ax.axvline(0, color="0.3", linewidth=0.8)
    labels = [printable(model.label)[:40] for model, _ in controls]
    ax.set_yticks(range(len(controls)), labels, parse_math=False)
    ax.set_ylim(len(controls) - 0.4, -0.5)
    ax.set_xlabel(f"{score_name}: the circuit's lead", parse_math=False)
    ax.grid(axis="x", alpha=0.3)
    return figure
