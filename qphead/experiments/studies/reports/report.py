"""A study's results, as plain data and as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from qphead.diagnostics.results import Table
from qphead.experiments.studies.design import plain_value
from qphead.experiments.studies.folder import FORMAT_VERSION
from qphead.experiments.studies.plausibility import plausibility_table
from qphead.experiments.studies.reports.columns import as_metric, table_of
from qphead.experiments.studies.results import Difference, Row, compare
from qphead.experiments.studies.scores import PROTOCOLS
from qphead.experiments.studies.spec import Study, TableSpec


@dataclass(frozen=True)
class Comparison:
    """One of a study's tables, at one point of the grid."""

    spec: TableSpec
    title: str
    rows: Sequence[Row]
    baseline: Row | None
    differences: Sequence[Difference]

    def tables(self) -> list[Table]:
        """Return the rows, and their differences from the baseline if there is one."""
        columns, by_variant = self.spec.columns, bool(self.spec.variants)
        if len({len(row.outcomes) for row in self.rows}) > 1:
            columns = (*columns, "Seeds")
        tables = [table_of(self.title, self.rows, columns, by_variant)]
        if self.baseline and self.differences:
            rows = {row.name: row for row in self.rows}
            names = {name: row.arm.variant if by_variant else name for name, row in rows.items()}
            headings = {as_metric(column): column for column in columns}
            protocols = {each.protocol for each in self.differences}
            items: dict[str, dict[str, str]] = {}
            for each in self.differences:
                items.setdefault(each.row, {})[headings[each.protocol, each.metric]] = str(each)
            cells = [
                (names[row], text | rows[row].scoring(protocols)) for row, text in items.items()
            ]
            title = f"{self.title}, minus {names.get(self.baseline.name, self.baseline.name)}"
            tables.append(Table.down(title, "", cells))
        return tables


@dataclass(frozen=True, eq=False, repr=False)
class StudyReport:
    """A study's results.

    Attributes:
        folder: Holds ``report.html`` and the other files.
        data: What the data set is called.
        predicates: Their names, by index.
        groups: "head", "body" or "tail" for each predicate's index, the commonest first.
        rows: One for each arm with a finished run.
        failures: Why each failed job failed.
        plausibility: The comparison of methods that rank unseen triplets, if the study has one.
        left_out_images: How many of the split's images are not scored, because some run was
            trained or validated on them; None if a source run has no record of its images.
    """

    study: Study
    folder: Path
    data: str
    split: str
    predicates: Sequence[str]
    groups: Mapping[int, str]
    rows: Sequence[Row]
    failures: Mapping[str, str]
    plausibility: Mapping[str, Any] | None
    left_out_images: int | None = 0

    @property
    def left_out_note(self) -> str:
        """A sentence on `left_out_images`, or nothing if the whole split is held out."""
        if self.left_out_images is None:
            return (
                "Some runs start from one that was stored without a record of its training images, "
                f"so any in the {self.split} split cannot be left out."
            )
        return bool(self.left_out_images) * (
            f"Left out of the {self.split} split, in every row: {self.left_out_images:,} images "
            "that a run was trained or validated on."
        )

    def rows_of(self, variants: Sequence[str]) -> list[Row]:
        """Return the rows of these variants, in their order; with none named, all rows."""
        named = [
            row for name in dict.fromkeys(variants) for row in self.rows if row.arm.variant == name
        ]
        return named if variants else list(self.rows)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The study's tables. One that lists variants is repeated for each point of the grid."""
        comparisons = []
        for spec in self.study.tables or [TableSpec(title="Results")]:
            parts: dict[str, list[Row]] = {}
            for row in self.rows_of(spec.variants):
                parts.setdefault(row.arm.point if spec.variants else "", []).append(row)
            for point, rows in parts.items():
                title = f"{spec.title} ({point})" if point else spec.title
                baseline = self._baseline(spec, rows, point)
                metrics = list(filter(None, map(as_metric, spec.columns)))
                found = [
                    compare(row, baseline, *metric)
                    for row in rows
                    for metric in metrics
                    if baseline and row is not baseline
                ]
                comparisons.append(Comparison(spec, title, rows, baseline, [*filter(None, found)]))
        return comparisons

    def _baseline(self, spec: TableSpec, rows: list[Row], point: str) -> Row | None:
        if spec.baseline is None:
            return None if self.study.tables else rows[0]
        options = self.rows_of([spec.baseline])
        fitting = [row for row in options if row.arm.point == point] or options
        return fitting[0] if fitting else None

    @property
    def differences(self) -> list[Difference]:
        """Each difference in the tables, once."""
        return list(dict.fromkeys(d for each in self.comparisons for d in each.differences))

    def to_dict(self) -> dict[str, Any]:
        """Return the content of ``results.json``. Metrics are fractions."""
        return {
            "format_version": FORMAT_VERSION,
            "title": self.study.title,
            "data": self.data,
            "split": self.split,
            "left_out_images": self.left_out_images,
            "seeds": list(self.study.seeds),
            "rows": {row.name: self._row(row) for row in self.rows},
            "differences": [asdict(each) for each in self.differences],
            "plausibility": self.plausibility,
            "failures": dict(self.failures),
        }

    def _row(self, row: Row) -> dict[str, Any]:
        candidates = zip(row.arm.candidates, row.tuning, strict=True)
        recalls = row.by_predicate()
        return {
            "task": row.task,
            "balances": row.balances,
            "metrics": {protocol: _plain(row.metrics(protocol)) for protocol in PROTOCOLS},
            "groups": _plain(row.by_group(self.groups)),
            "predicates": _plain({self.predicates[i]: each for i, each in recalls.items()}),
            "trade_off": [_plain(point) for point in row.trade_off()],
            "costs": _plain(row.costs()),
            "circuit": dict(row.circuit),
            "tuning": [
                {
                    "settings": plain_value(each.settings),
                    "validation": score and asdict(score),
                    "chosen": i == row.chosen,
                }
                for i, (each, score) in enumerate(candidates)
            ],
            "runs": [
                {"folder": f"runs/{each.run}", "config": each.config.model_dump(mode="json")}
                | each.scores.labels
                | {"metrics": {protocol: each.scores.metrics(protocol) for protocol in PROTOCOLS}}
                for each in row.outcomes.values()
            ],
        }

    def tables(self) -> list[Table]:
        """Return the study's own tables with their differences, as text. Metrics are percent."""
        tables = [table for each in self.comparisons for table in each.tables()]
        if self.plausibility and self.study.plausibility:
            tables.append(plausibility_table(self.study.plausibility, self.plausibility))
        return tables

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.tables())


def _plain(spreads: Mapping[str, Any]) -> dict[str, Any]:
    return {key: asdict(spread) for key, spread in spreads.items()}
