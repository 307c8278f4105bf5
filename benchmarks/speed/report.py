"""The tables and the chart of the docs."""

import math
import string
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed.cases import TEMPLATE_CASES, WIDE_CASES, Case
from benchmarks.speed.contenders import BASELINE, CONTENDERS, OURS, PEERS
from benchmarks.speed.markdown import DASH, number, table
from benchmarks.speed.results import Cell, Results
from benchmarks.speed.summary import summary

START, END = "<!-- speed table -->", "<!-- end of speed table -->"
_LABELS = ["Circuit", "Qubits × layers", "Heads", "Batch"]
_BATCHED_PEERS = [name for name, peer in PEERS.items() if peer.samples is None]


def tables(results: Results, cases: list[Case]) -> str:
    parts = (summary, _leads, _widths, _all_times, _costs, _versions)
    return "\n\n".join(filter(None, (part(results, cases) for part in parts)))


def _label(case: Case) -> list[str]:
    size = f"{case.num_qubits} × {case.num_layers}"
    return [case.circuit, size, str(case.num_heads), str(case.batch)]


def _leads(results: Results, cases: list[Case]) -> str:
    rows = []
    for case in cases:
        fastest = results.fastest_peer(case)
        leads = [results.lead(case, name) for name in (BASELINE, "default.qubit", fastest)]
        rows.append(
            [*_label(case), *map(number, [results[case, OURS].ms, *leads]), fastest or DASH]
        )
    header = [*_LABELS, "ms", "× baseline", "× default.qubit", "× fastest peer", "Fastest peer"]
    return table("qphead's median time for forward plus backward, and its lead", header, rows)


def _widths(results: Results, cases: list[Case]) -> str:
    names = (OURS, BASELINE)
    rows = [
        [*_label(case), str(case.num_gates), *(number(results.nanoseconds(case, n)) for n in names)]
        for case in cases
        if case in WIDE_CASES
    ]
    return table("Nanoseconds for each amplitude and gate", [*_LABELS, "Gates", *names], rows)


def _all_times(results: Results, cases: list[Case]) -> str:
    marks: dict[str | None, str] = {}

    def shown(cell: Cell) -> str:
        if cell.ms is not None:
            return number(cell.ms)
        turns, letter = divmod(len(marks), 26)
        mark = marks.setdefault(cell.reason, string.ascii_lowercase[letter] * (turns + 1))
        return f"{DASH} ({mark})"

    rows = [[*_label(case), *(shown(results[case, n]) for n in CONTENDERS)] for case in cases]
    times = table("Median milliseconds for forward plus backward", [*_LABELS, *CONTENDERS], rows)
    notes = "\n".join(f"- ({mark}) {reason}" for reason, mark in marks.items())
    return f"{times}\n\n{notes}".strip()


def _costs(results: Results, cases: list[Case]) -> str:
    def shown(cell: Cell) -> str:
        return DASH if cell.ms is None else f"{cell.first_s:.2f} s, {cell.peak_mb:,.0f} MB"

    names = [OURS, BASELINE, *_BATCHED_PEERS]
    rows = [
        [*_label(case), *(shown(results[case, name]) for name in names)]
        for case in cases
        if case.num_qubits > 13 or (case.batch > 1 and case.ansatz in ("sel", "real_amplitudes"))
    ]
    title = "Building and the first call, and peak memory above the imports"
    return table(title, [*_LABELS, *names], rows)


def _versions(results: Results, cases: list[Case]) -> str:
    found = {
        f"{peer.distribution} {version}"
        for name, peer in PEERS.items()
        for case in cases
        if (version := results[case, name].version)
    }
    return f"Versions: {', '.join(sorted(found))}." if found else ""


def write_docs(results: Results, cases: list[Case], folder: Path) -> None:
    """Replace the tables in ``benchmarks.md``, and draw the chart."""
    page, text = folder / "benchmarks.md", tables(results, cases)
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    page.write_text(f"{before}{START}\n{text}\n{END}{rest.partition(END)[2]}", "utf-8")
    shown = [case for case in TEMPLATE_CASES if case.batch > 1 and case.circuit == "amplitude+sel"]
    shown += [case for case in cases if case.batch == 128 and case.circuit == "re-uploading"]
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axis = figure.subplots()
    for index, name in enumerate((OURS, *_BATCHED_PEERS)):
        places = [row + (index - 1.5) * 0.2 for row in range(len(shown))]
        times = [results[case, name].ms for case in shown]
        label = "PennyLane default.qubit" if name == "default.qubit" else name
        bars = axis.barh(places, [ms or math.nan for ms in times], 0.2, label=label)
        axis.bar_label(bars, [*map(number, times)], size=6)
    names = [f"{case.circuit}, {case.num_qubits} qubits, batch {case.batch}" for case in shown]
    axis.set_yticks(range(len(shown)), names, size=8)
    axis.set(xscale="log", xlabel="Forward plus backward (ms, lower is better)")
    axis.invert_yaxis()
    axis.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=8)
    figure.savefig(folder / "speed.png", dpi=130)
