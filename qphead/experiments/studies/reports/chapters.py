"""The chapters of a study's page."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import median_low

from qphead.diagnostics.report.page import Block, Chapter, Picture
from qphead.diagnostics.results import Table, printable
from qphead.diagnostics.statistics import Spread
from qphead.experiments.studies.design import describe
from qphead.experiments.studies.plausibility import plausibility_note, plausibility_table
from qphead.experiments.studies.reports import figures
from qphead.experiments.studies.reports.columns import ANSATZ, CIRCUIT_COSTS, COSTS, table_of
from qphead.experiments.studies.reports.report import StudyReport
from qphead.experiments.studies.results import RESAMPLES, Row
from qphead.experiments.studies.scores import PROTOCOLS
from qphead.experiments.studies.spec import CurvesSpec

MAX_HIGHLIGHTED = 10


def chapters_of(report: StudyReport) -> list[Chapter]:
    """Return the whole page: the study's own tables and curves, then what every study has."""
    chapters = [Chapter("About", list(_about(report)))]
    for spec, group in groupby(report.comparisons, lambda each: each.spec):
        tables = [table for each in group for table in each.tables()]
        chapters.append(Chapter(spec.title, [*filter(None, [spec.note]), *tables]))
    if report.plausibility and (title := report.study.plausibility):
        table = plausibility_table(title, report.plausibility)
        chapters.append(Chapter(title, [plausibility_note(report.plausibility), table]))
    chapters += [Chapter(each.title, list(_curves(report, each))) for each in report.study.curves]
    if report.rows:
        shown = report.rows_of(report.study.highlight)[:MAX_HIGHLIGHTED]
        chapters += [
            Chapter("Both protocols", [_both_protocols(report.rows, k) for k in (100, 50)]),
            Chapter("Tuning", list(_tuning(report.rows))),
            Chapter("Recall by predicate", list(_predicates(report, shown))),
            Chapter("Recall against mean recall", [_trade_off(shown)]),
            Chapter("Parameters and time", list(_costs(report.rows))),
            Chapter("Circuits", list(_circuits(report.rows))),
        ]
    return [chapter for chapter in chapters if chapter.blocks]


def _about(report: StudyReport) -> Iterator[Block]:
    study = report.study
    tasks = ", ".join(dict.fromkeys(row.task for row in report.rows)) or "none finished"
    if report.failures:
        yield "These jobs failed, and what needs them is left out below."
        yield from (printable(f"{name}: {cause}") for name, cause in report.failures.items())
    yield from filter(None, map(str.strip, study.description.split("\n\n")))
    yield (
        f"Data: {report.data}, {report.split} split. Task: {tasks}. Seeds: "
        f"{', '.join(map(str, study.seeds))}. Metrics are percentages: the mean over seeds, ± the "
        "standard deviation where there are several. Checkpoints and settings were chosen on "
        "validation images."
        + " These are the same images, so the figures are optimistic."
        * (report.split == "val")
    )
    yield from filter(None, [report.left_out_note])
    yield (
        "A row's balance goes from 0, which favours R, to 1, which favours mR, so rows with other "
        "balances differ in more than their models. Where seeds chose several, all are listed."
    )
    yield (
        "A metric follows the standard protocol, which ranks all pairs of boxes, unless its name "
        "starts with “pairs”. Those follow QPredSGG's protocol, which ranks the raw logits of the "
        "annotated pairs alone and is far easier."
    )
    yield (
        f"A difference is in points, with a 95% interval from {RESAMPLES:,} paired resamples of "
        "the images. The interval holds the trained models fixed, so a star marks only a "
        "difference whose interval excludes 0 and whose sign is the same at every seed. Nothing is "
        "corrected for the number of comparisons."
    )
    if suppressed := [row.name for row in report.rows if row.first.scores.labels["relational_nms"]]:
        which = "all rows" if len(suppressed) == len(report.rows) else "; ".join(suppressed)
        yield printable(f"Relational NMS is used, under the standard protocol, by {which}.")


def _both_protocols(rows: Sequence[Row], k: int) -> Table:
    names = ("R", "mR", "F", "zR", "pairs R", "pairs mR")
    return table_of(f"All rows at {k}", rows, ["Seeds", *(f"{name}@{k}" for name in names)])


def _curves(report: StudyReport, spec: CurvesSpec) -> Iterator[Block]:
    rows = report.rows_of(spec.variants)
    rows = [row for row in rows if any(each.checkpoints for each in row.outcomes.values())]
    if not rows:
        return
    yield from filter(None, [spec.note])
    caption = "Validation recall at each checkpoint: the mean over seeds, and their range."
    for start in range(0, len(rows), 3):
        yield Picture(figures.draw_validations(rows[start : start + 3]), caption)
    for protocol in PROTOCOLS:
        items = [
            (row.name, _peaks(row, protocol) | {"Task": row.first.config.task}) for row in rows
        ]
        yield Table.down(f"Peaks on validation (median epoch), {protocol} protocol", "", items)


def _peaks(row: Row, protocol: str) -> dict[str, str]:
    peaks = {}
    for metric in figures.CURVE_METRICS:
        curves = figures.validation_curves(row, protocol, metric)
        epochs = [row.first.history.validations[place].epoch for place in curves.argmax(1)]
        peaks[metric] = f"{Spread.of(curves.max(1).tolist()).text()} ({median_low(epochs):.3g})"
    return peaks


def _tuning(rows: Sequence[Row]) -> Iterator[Block]:
    items = []
    for row in rows:
        if len(row.tuning) > 1:
            text = [score.text() if score else "failed" for score in row.tuning]
            text[row.chosen] += " (chosen)"
            headings = [printable(describe(each.settings)) for each in row.arm.candidates]
            items.append((row.name, dict(zip(headings, text, strict=True))))
    if items:
        yield (
            "Each of these rows had the same candidates and seeds, and only the chosen one was "
            "scored. The validation score is F@100, with zR for mR where a run selects by zR."
        )
        yield Table.down("Validation score", "", items)


def _predicates(report: StudyReport, shown: Sequence[Row]) -> Iterator[Block]:
    yield (
        "Head, body and tail are the thirds of the predicates, from the commonest in training to "
        "the rarest. Predicates that the split lacks are left out. predicates.csv has every value."
    )
    items = [
        (
            row.name,
            {g: each.text() for g, each in row.by_group(report.groups).items()} | row.scoring(),
        )
        for row in report.rows
    ]
    yield Table.down("Mean R@100 of each group's predicates", "", items)
    if shown:
        figure = figures.draw_predicates(shown, report.groups, report.predicates)
        yield Picture(figure, "R@100 of each predicate, as a mean over seeds.")


def _trade_off(shown: Sequence[Row]) -> Block:
    caption = (
        "Each line is one row's trained models as the balance goes from 0 (right) to 1. The large "
        "marker is the row as the tables have it. The curves choose nothing."
    )
    return Picture(figures.draw_trade_off(shown), caption) if shown else "No such row finished."


def _costs(rows: Sequence[Row]) -> Iterator[Block]:
    yield (
        "Means over seeds. Training includes validation, and its wall time grows when runs share "
        "a machine. Inference is the model's own work: CPU time on a CPU, and wall time on a GPU."
    )
    sizes = [column for column in COSTS if column.endswith("parameters")]
    yield table_of("Parameters", rows, sizes)
    yield table_of("Time", rows, [column for column in COSTS if column not in sizes])


def _circuits(rows: Sequence[Row]) -> Iterator[Block]:
    if quantum := [row for row in rows if row.circuit]:
        yield (
            "The ansatz of each head, over 5,000 pairs of uniformly random parameters, so nothing "
            "here depends on training. The forward pass is that of all of a head's circuits on "
            "2,048 rows. For a trained head, run: qphead diagnose RUN --data DATA"
        )
        yield table_of("Expressibility, entanglement and gradients", quantum, ANSATZ)
        yield table_of("Cost of the circuits", quantum, CIRCUIT_COSTS)
