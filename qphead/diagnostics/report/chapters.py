"""The text and the figures of a diagnosis's HTML page."""

from collections.abc import Callable, Iterator
from functools import partial

from matplotlib.axes import Axes
from qiskit import QuantumCircuit

from qphead.diagnostics import plots
from qphead.diagnostics.ansatz import AnsatzDiagnosis
from qphead.diagnostics.report.findings import Finding, Findings, OnData
from qphead.diagnostics.report.page import Block, Chapter, Listing, Picture, panels
from qphead.diagnostics.results import printable
from qphead.diagnostics.standard_gates import in_standard_gates
from qphead.diagnostics.sweeps import Sweep

_MAX_DRAWN_GATES = 400
_SWEPT_FIGURES = ("gradient_variance", "equal_probability", "entropy", "meyer_wallach")

_RANDOM = (
    "Each ansatz starts from |0…0⟩, without the encoding before it, and with parameters drawn "
    "uniformly from [0, 2π). No trained "
    "weight and no data enters here. ± is one standard error. A lower KL is more expressive, down "
    "to the floor, which Haar-random states give at this sample size. Haar bins have equal Haar "
    "probability, and stay informative where equal widths put every fidelity into the first bin. "
    "The gradient variance is a mean over all parameters. An inert parameter cannot change any "
    "output: a layer's own, ⟨Z⟩ of any qubit for a circuit with inputs, and otherwise the "
    "probability of any bit string."
)
_GATES = (
    "Gates are those of one head. “Ansatz” is its trainable part, and “encoded” adds the circuit "
    "that loads its features."
)
_DEVICE = (
    " “Transpiled” is the whole circuit after Qiskit's transpiler, and “as run” is the shorter one "
    "that the device backend sends."
)
_FORWARD = " The forward pass is that of all heads, without the classical layers around them."
_WEIGHTS = {
    "trained": "The weights are the run's own. ",
    "current": "The weights are those that the layer had when it was diagnosed. ",
    "random": "A bare circuit has no values for its weights, so these are one random draw. ",
    "none": "",
}
_ON_DATA = (
    "The states are those of the data just before measurement. These figures describe the data "
    "together with the circuit, so they are not comparable with those over random parameters. "
    "Unless features are re-uploaded, the weights cancel in the KL, which then shows how the "
    "encoding spreads the data. The last row has the values of Haar-random states."
)


def chapters(report: Findings) -> list[Chapter]:
    """Return the comparisons, and then each circuit by itself."""
    comparison: list[Block] = [_RANDOM, *report.ansatz_tables()]
    for name, sweep in report.sweeps.items():
        comparison += _sweep_pictures(printable(name), sweep)
    result = [Chapter("Notes", report.notes())] if report.notes() else []
    result.append(Chapter(AnsatzDiagnosis.title, comparison))
    costs = [finding.cost for finding in report.findings]
    legend = (
        _GATES + _DEVICE * any(c.device for c in costs) + _FORWARD * any(c.forward for c in costs)
    )
    result += [Chapter("Cost", [legend, table]) for table in report.cost_tables()]
    for finding, circuit in zip(report.findings, report.circuits, strict=True):
        name = printable(finding.name)
        part = "ansatz" if finding.ansatz.num_parameters else "circuit"
        result.append(Chapter(f"{name}: {part}", [*_ansatz_blocks(finding, circuit)]))
        if found := finding.trained:
            result.append(Chapter(f"{name}: {found.title.lower()}", _data_blocks(name, found)))
    return result


def _ansatz_blocks(finding: Finding, circuit: QuantumCircuit) -> Iterator[Block]:
    yield from _drawing(in_standard_gates(circuit) if finding.cost.ansatz else circuit)
    found = finding.ansatz
    if not found.num_parameters:
        return
    drawn, captions = list[Callable[[Axes], object]](), []
    if found.expressibility:
        drawn.append(partial(plots.plot_fidelities, found.expressibility))
        drawn.append(partial(plots.plot_fidelities, found.expressibility, equal_probability=True))
        captions.append("fidelities in bins of equal width and of equal Haar probability")
    if found.gradient_variance:
        drawn.append(partial(plots.plot_gradient_variance, found.gradient_variance))
        captions.append("gradient variance by parameter")
    if found.fisher_information:
        drawn.append(partial(plots.plot_fisher_spectrum, found.fisher_information))
        captions.append("the quantum Fisher information's spectrum")
    if drawn:
        figure, axes = panels(min(len(drawn), 2), (len(drawn) + 1) // 2)
        for plot, ax in zip(drawn, axes, strict=True):
            plot(ax)
        yield Picture(figure, f"Random parameters: {'; '.join(captions)}.")
    if found.inert_parameters and (names := found.inert_parameters.names):
        yield printable(f"Inert parameters: {', '.join(names)}.")


def _drawing(circuit: QuantumCircuit) -> Iterator[Block]:
    shown = circuit.copy_empty_like()
    shown.global_phase = 0
    for each in circuit.data[:_MAX_DRAWN_GATES]:
        shown.append(each)
    yield Listing("\n".join(shown.draw("text", fold=-1, idle_wires=True).lines()))
    if len(shown) < len(circuit):
        yield f"The first {len(shown)} of {len(circuit):,} gates are drawn."


def _sweep_pictures(name: str, sweep: Sweep) -> Iterator[Picture]:
    for against in ("qubits", "layers"):
        if len({getattr(point, f"num_{against}") for point in sweep.points}) > 1:
            figure, axes = panels(2, 2)
            for ax, shown in zip(axes, _SWEPT_FIGURES, strict=True):
                plots.plot_sweep(sweep, ax, figure=shown, against=against)
            yield Picture(
                figure, f"The ansatz of {name} over random parameters, against {against}."
            )


def _data_blocks(name: str, found: OnData) -> list[Block]:
    by_head, *others = found.tables(name)
    blocks: list[Block] = [_WEIGHTS[found.weights] + _ON_DATA, by_head]
    if len(found.selected.heads) > 1:
        figure, axes = panels(2, 1)
        for ax, shown in zip(axes, ("entropy", "equal_probability"), strict=True):
            plots.plot_heads(found.selected, ax, figure=shown).set_title("")
        blocks.append(Picture(figure, f"{found.title}: each head."))
    return [*blocks, *others, *found.pictures()]
