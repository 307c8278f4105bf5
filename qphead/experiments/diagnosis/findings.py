"""The results of diagnosing some circuits, and their tables."""

from dataclasses import dataclass, field

from qiskit import QuantumCircuit

from qphead.diagnostics.ansatz import AnsatzDiagnosis
from qphead.diagnostics.results import Table, printable
from qphead.diagnostics.sweeps import Decay, Sweep
from qphead.experiments.diagnosis.checkpoints import Trajectory
from qphead.experiments.diagnosis.costs import BATCH_SIZE, Cost

METRICS = ("R@100", "mR@100")


@dataclass(frozen=True)
class Finding:
    """All that was measured of one circuit.

    Attributes:
        kind: "preset", "run" or "file".
        source: The preset's name, or the path.
        ansatz: The circuit over random parameters, whatever weights a run has.
        trained: A run's own weights on data; ``None`` without a run or without data.
        notes: What was left out, or is easily misread.
    """

    name: str
    kind: str
    source: str
    ansatz: AnsatzDiagnosis
    cost: Cost
    trained: Trajectory | None
    notes: tuple[str, ...]

    def trained_tables(self) -> list[Table]:
        """Return the selected checkpoint by head, and all checkpoints beside their metrics."""
        run = self.trained
        if run is None:
            return []
        heads = run.selected.table()
        mode = f"{heads.title}: {printable(self.name)}"
        pairs = f"{run.selected.num_rows:,} annotated pairs of the {run.split} split"
        rows = [
            (
                f"{each.epoch:.1f}" + "*" * (each.step == run.step),
                {key: f"{each.metrics[key]:.3f}" for key in METRICS} | each.layer.summary(),
            )
            for each in run.checkpoints
        ]
        means = "validation recall (standard protocol), and means over the heads; * was selected"
        return [
            Table(f"{mode}, step {run.step}, {pairs}", heads.columns, heads.rows),
            Table.down(f"{mode}, by checkpoint: {means}", "Epoch", rows),
        ]


@dataclass(frozen=True)
class Findings:
    """The results for several circuits, side by side.

    Attributes:
        settings: The sample size, bins and seed.
        sweeps: For each preset that was resized, its sizes together.
        circuits: The ansatz of each finding.
    """

    settings: dict[str, int]
    findings: tuple[Finding, ...]
    sweeps: dict[str, Sweep]
    circuits: tuple[QuantumCircuit, ...] = field(repr=False)

    def ansatz_tables(self) -> list[Table]:
        """Return the comparison over random parameters, and how swept gradients decay."""
        sampling = "{num_samples:,} pairs, {num_bins} bins, seed {seed}".format(**self.settings)
        columns = [(each.name, each.ansatz.summary()) for each in self.findings]
        tables = [Table.across(f"{AnsatzDiagnosis.title}: {sampling}", columns)]
        if decays := [(name, s.summary()) for name, s in self.sweeps.items() if s.decays]:
            tables.append(Table.across(f"{Decay.title}; about 0.5 is a barren plateau", decays))
        return tables

    def cost_table(self) -> Table:
        """Return the comparison of costs."""
        threads = self.findings[0].cost.forward.threads
        title = f"{Cost.title}: exact simulation of {BATCH_SIZE} rows, CPU threads: {threads}"
        return Table.across(title, [(each.name, each.cost.summary()) for each in self.findings])

    def tables(self) -> list[Table]:
        """Return all tables. No table mixes random parameters with trained ones."""
        trained = [table for each in self.findings for table in each.trained_tables()]
        return [*self.ansatz_tables(), self.cost_table(), *trained]

    def notes(self) -> list[str]:
        """Return each note once, after the names that it is about."""
        names: dict[str, list[str]] = {}
        for finding in self.findings:
            for note in finding.notes:
                name = f"Preset {finding.source}" if finding.kind == "preset" else finding.name
                names.setdefault(note, []).append(name)
        return [printable(f"{', '.join(dict.fromkeys(v))}: {note}") for note, v in names.items()]
