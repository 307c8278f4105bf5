"""The results of diagnosing some circuits, and their tables."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from qiskit import QuantumCircuit

from qphead.diagnostics.ansatz import AnsatzDiagnosis
from qphead.diagnostics.outputs import OutputDiagnosis
from qphead.diagnostics.report.costs import BATCH_SIZE, Cost
from qphead.diagnostics.results import Table, printable
from qphead.diagnostics.sweeps import Decay, Sweep
from qphead.diagnostics.trained import LayerDiagnosis

if TYPE_CHECKING:
    from qphead.diagnostics.report.page import Block

_Columns = list[tuple[str, dict[str, str]]]


@dataclass(frozen=True)
class OnData:
    """A layer's states on data.

    Attributes:
        weights: "current" for a layer's own, "trained" for a run's, "random" for a bare circuit,
            which has no values for its weights, and "none" for a circuit without any.
    """

    selected: LayerDiagnosis
    weights: str

    @property
    def title(self) -> str:
        """Says which weights met the data."""
        titles = {"trained": LayerDiagnosis.title, "none": "States on data"}
        return titles.get(self.weights, f"{self.weights.capitalize()} weights on data")

    def describe_rows(self) -> str:
        """Return what the rows are."""
        return f"{self.selected.num_rows:,} rows"

    def notes(self) -> list[str]:
        """Return what was left out."""
        return []

    def tables(self, name: str) -> list[Table]:
        """Return the figures by head, and any further tables."""
        heads = self.selected.table()
        title = printable(f"{self.title}: {name}, {self.describe_rows()}")
        return [Table(title, heads.columns, heads.rows)]

    def pictures(self) -> list["Block"]:
        """Return the figures that follow the further tables."""
        return []


@dataclass(frozen=True)
class Finding:
    """All that was measured of one circuit.

    Attributes:
        kind: "circuit", "layer", "head" or "model"; or "file", "preset" or "run".
        source: The preset's name, or the path.
        ansatz: The circuit over random parameters, whatever weights it has.
        trained: Its own weights on data; ``None`` without data.
        notes: What was left out and why, and what is easily misread.
    """

    name: str
    kind: str
    source: str
    ansatz: AnsatzDiagnosis | OutputDiagnosis
    cost: Cost
    trained: OnData | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Findings:
    """The results for several circuits, side by side.

    Attributes:
        settings: The sample size, bins and seed.
        sweeps: For each preset that was resized, its sizes together.
        circuits: What is drawn of each finding: its ansatz, if it has one.
    """

    settings: dict[str, int]
    findings: tuple[Finding, ...]
    sweeps: dict[str, Sweep]
    circuits: tuple[QuantumCircuit, ...] = field(repr=False)

    def ansatz_tables(self) -> list[Table]:
        """Return the comparison over random parameters, and how swept gradients decay."""
        sampling = "{num_samples:,} pairs, {num_bins} bins, seed {seed}".format(**self.settings)
        columns = [(each.name, each.ansatz.summary()) for each in self.findings]
        tables = [
            Table.across(f"{AnsatzDiagnosis.title}: {sampling}", _filled(columns, "left out"))
        ]
        if decays := [(name, s.summary()) for name, s in self.sweeps.items() if s.decays]:
            tables.append(Table.across(f"{Decay.title}; about 0.5 is a barren plateau", decays))
        return tables

    def cost_tables(self) -> list[Table]:
        """Return the comparison of costs, unless none was measured."""
        title, columns = Cost.title, [(each.name, each.cost.summary()) for each in self.findings]
        if timed := [each.cost.forward for each in self.findings if each.cost.forward]:
            title += f": exact simulation of {BATCH_SIZE} rows, CPU threads: {timed[0].threads}"
        return [Table.across(title, _filled(columns, "–"))] if any(c for _, c in columns) else []

    def tables(self) -> list[Table]:
        """Return all tables. No table mixes random parameters with trained ones."""
        on_data = [
            t for each in self.findings if each.trained for t in each.trained.tables(each.name)
        ]
        return [*self.ansatz_tables(), *self.cost_tables(), *on_data]

    def notes(self) -> list[str]:
        """Return each note once, after the names that it is about."""
        names: dict[str, list[str]] = {}
        for finding in self.findings:
            for note in finding.notes:
                name = f"Preset {finding.source}" if finding.kind == "preset" else finding.name
                names.setdefault(note, []).append(name)
        return [printable(f"{', '.join(dict.fromkeys(v))}: {note}") for note, v in names.items()]


def _filled(columns: _Columns, text: str) -> _Columns:
    """Put ``text`` where a column lacks a row that another has."""
    fullest_first = sorted((cells for _, cells in columns), key=len, reverse=True)
    gaps = {label: text for cells in fullest_first for label in cells}
    return [(name, gaps | cells) for name, cells in columns]
