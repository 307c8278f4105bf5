"""Writing a study's report as HTML, JSON, CSV and LaTeX, with users' names escaped in each."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from qphead.diagnostics.report.page import write_page
from qphead.diagnostics.results import Table, printable
from qphead.experiments.studies.reports.chapters import chapters_of
from qphead.experiments.studies.reports.latex import as_latex
from qphead.experiments.studies.reports.report import StudyReport
from qphead.experiments.studies.results import Row
from qphead.experiments.studies.scores import PROTOCOLS
from sgg_backbone.io.files import atomic_write, write_json

Record = Mapping[str, Any]

_DIFFERENCE = (
    *("row", "baseline", "protocol", "metric", "difference", "low", "high", "clear"),
    *("task", "balance", "baseline_task", "baseline_balance"),
)


def write_report(report: StudyReport) -> None:
    """Write each of `qphead.experiments.studies.folder.REPORT_FILES`."""
    folder, chapters = report.folder, chapters_of(report)
    write_json(folder / "results.json", report.to_dict(), indent=1)
    _write_csv(folder / "runs.csv", list(_runs(report)))
    _write_csv(folder / "summary.csv", list(_summary(report)))
    _write_csv(folder / "differences.csv", list(_differences(report)), _DIFFERENCE)
    _write_csv(folder / "predicates.csv", list(_predicates(report)))
    tables = [block for each in chapters for block in each.blocks if isinstance(block, Table)]
    with atomic_write(folder / "tables.tex") as temporary:
        temporary.write_text(as_latex(tables), encoding="utf-8")
    write_page(folder / "report.html", printable(report.study.title), chapters)


def _runs(report: StudyReport) -> Iterator[Record]:
    for row in report.rows:
        for seed, outcome in row.outcomes.items():
            for protocol in PROTOCOLS:
                names = {"row": row.name, "seed": seed, "folder": f"runs/{outcome.run}"}
                labels = outcome.scores.labels
                if protocol != "standard":
                    labels = labels | {"balance": 0.0, "relational_nms": False}
                yield names | {"protocol": protocol} | labels | outcome.scores.metrics(protocol)


def _summary(report: StudyReport) -> Iterator[Record]:
    for row in report.rows:
        for protocol in PROTOCOLS:
            for metric, spread in row.metrics(protocol).items():
                names = {"row": row.name, "protocol": protocol, "metric": metric}
                seeds = {"seeds": len(row.outcomes)}
                yield names | seeds | asdict(spread) | _scoring(row, protocol)


def _differences(report: StudyReport) -> Iterator[Record]:
    rows = {row.name: row for row in report.rows}
    for each in report.differences:
        own, other = (_scoring(rows[name], each.protocol) for name in (each.row, each.baseline))
        yield asdict(each) | own | {f"baseline_{key}": text for key, text in other.items()}


def _scoring(row: Row, protocol: str = "standard") -> dict[str, str]:
    return {"task": row.task, "balance": row.scoring([protocol]).get("Balance", "0")}


def _predicates(report: StudyReport) -> Iterator[Record]:
    for row in report.rows:
        for index, spread in row.by_predicate().items():
            names = {"predicate": report.predicates[index], "group": report.groups[index]}
            yield {"row": row.name} | names | {"metric": "R@100"} | asdict(spread) | _scoring(row)


def _write_csv(path: Path, records: Sequence[Record], columns: Sequence[str] = ()) -> None:
    columns = columns or list(dict.fromkeys(key for each in records for key in each))
    with atomic_write(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_as_text(each.get(key)) for key in columns] for each in records)


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from reading a name as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
