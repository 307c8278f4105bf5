"""The text and the figures of a diagnosis's HTML page."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from qiskit import QuantumCircuit

from qphead.diagnostics import plots
from qphead.diagnostics.ansatz import AnsatzDiagnosis
from qphead.diagnostics.results import printable
from qphead.diagnostics.standard_gates import in_standard_gates
from qphead.diagnostics.states import FIGURES
from qphead.diagnostics.sweeps import Sweep
from qphead.diagnostics.trained import LayerDiagnosis
from qphead.experiments.diagnosis.checkpoints import Trajectory
from qphead.experiments.diagnosis.findings import METRICS, Finding, Findings
from qphead.experiments.page import Block, Chapter, Listing, Picture

_MAX_DRAWN_GATES = 400
_SWEPT_FIGURES = ("gradient_variance", "equal_probability", "entropy", "meyer_wallach")

_RANDOM = (
    "Each circuit starts from |0…0⟩, with parameters drawn uniformly from [0, 2π). No trained "
    "weight and no data enters here. ± is one standard error. A lower KL is more expressive, down "
    "to the floor, which Haar-random states give at this sample size. Haar bins have equal Haar "
    "probability, and stay informative where equal widths put every fidelity into the first bin. "
    "An inert parameter cannot change any output; for a file, the probability of any bit "
    "string."
)
_COST = (
    "Gates are those of one head: its ansatz alone, and encoded, with the circuit that loads its "
    "features. With a device, transpiled is the whole circuit after Qiskit's transpiler, and as "
    "run is the shorter one that the device backend sends. The forward pass is that of all "
    "heads, without the classical layers around them."
)
_TRAINED = (
    "The weights are the run's own, and the states are those of real pairs just before "
    "measurement. These figures describe the data together with the head, so they are not "
    "comparable with those over random parameters."
)


def chapters(report: Findings) -> list[Chapter]:
    """Return the comparisons, and then each circuit by itself."""
    comparison: list[Block] = [_RANDOM, *report.ansatz_tables()]
    for name, sweep in report.sweeps.items():
        comparison += _sweep_pictures(printable(name), sweep)
    result = [Chapter("Notes", report.notes())] if report.notes() else []
    result += [
        Chapter(AnsatzDiagnosis.title, comparison),
        Chapter("Cost", [_COST, report.cost_table()]),
    ]
    for finding, circuit in zip(report.findings, report.circuits, strict=True):
        name = printable(finding.name)
        result.append(Chapter(f"{name}: ansatz", [*_ansatz_blocks(finding, circuit)]))
        if finding.trained:
            by_head, by_checkpoint = finding.trained_tables()
            heads, course = _heads_picture(finding.trained), _course_picture(finding.trained)
            blocks: list[Block] = [_TRAINED, by_head, heads, by_checkpoint, course]
            result.append(Chapter(f"{name}: {LayerDiagnosis.title.lower()}", blocks))
    return result


def _ansatz_blocks(finding: Finding, circuit: QuantumCircuit) -> Iterator[Block]:
    shown = in_standard_gates(circuit)
    gates, shown.data = len(shown), shown.data[:_MAX_DRAWN_GATES]
    shown.global_phase = 0
    yield Listing("\n".join(shown.draw("text", fold=-1, idle_wires=True).lines()))
    if len(shown) < gates:
        yield f"The first {len(shown)} of {gates:,} gates are drawn."
    found = finding.ansatz
    figure, axes = _panels(2, 2 if found.num_parameters else 1)
    plots.plot_fidelities(found.expressibility, axes[0])
    plots.plot_fidelities(found.expressibility, axes[1], equal_probability=True)
    caption = "Random parameters: fidelities in bins of equal width and of equal Haar probability"
    if found.num_parameters:
        plots.plot_gradient_variance(found.gradient_variance, axes[2])
        plots.plot_fisher_spectrum(found.fisher_information, axes[3])
        caption += "; gradient variance by parameter; the quantum Fisher information's spectrum"
    yield Picture(figure, f"{caption}.")
    if found.inert_parameters.names:
        yield printable(f"Inert parameters: {', '.join(found.inert_parameters.names)}.")


def _sweep_pictures(name: str, sweep: Sweep) -> Iterator[Picture]:
    for against in ("qubits", "layers"):
        if len({getattr(point, f"num_{against}") for point in sweep.points}) > 1:
            figure, axes = _panels(2, 2)
            for ax, shown in zip(axes, _SWEPT_FIGURES, strict=True):
                plots.plot_sweep(sweep, ax, figure=shown, against=against)
            yield Picture(
                figure, f"The ansatz of {name} over random parameters, against {against}."
            )


def _heads_picture(run: Trajectory) -> Picture:
    figure, axes = _panels(2, 1)
    for ax, shown in zip(axes, ("entropy", "equal_probability"), strict=True):
        plots.plot_heads(run.selected, ax, figure=shown)
    return Picture(figure, f"Each trained head on data, at step {run.step}.")


def _course_picture(run: Trajectory) -> Picture:
    figure, (recall, *axes) = _panels(2, 2)
    epochs = [each.epoch for each in run.checkpoints]
    for key in METRICS:
        recall.plot(epochs, [each.metrics[key] for each in run.checkpoints], ".-", label=key)
    recall.set(ylabel="Validation recall")
    recall.legend(ncols=2)
    for ax, shown in zip(axes, _SWEPT_FIGURES[1:], strict=True):
        label, path = FIGURES[shown]
        value = attrgetter(f"{path}.value")
        values = np.array([list(map(value, each.layer.heads)) for each in run.checkpoints])
        ax.plot(epochs, values, color="C0", alpha=0.3, linewidth=1)
        ax.plot(epochs, values.mean(axis=1), ".-", color="C0", linewidth=2)
        ax.set(ylabel=label)
    for ax in (recall, *axes):
        ax.set(xlabel="epoch")
        for selected in (each.epoch for each in run.checkpoints if each.step == run.step):
            ax.axvline(selected, color="0.6", linestyle=":")
    return Picture(
        figure,
        "The trained head on data at each checkpoint. Thin lines are heads, the thick line is "
        "their mean, and the dotted one marks the selected checkpoint.",
    )


def _panels(columns: int, rows: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(5 * columns, 2.9 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)
