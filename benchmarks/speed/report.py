"""The table and the chart of the docs."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.speed.cases import Case

Results = dict[Case, dict[str, dict[str, Any]]]

PEERS = ("default.qubit", "TensorCircuit", "DeepQuantum", "lightning.qubit", "EstimatorQNN")
START, END = "<!-- speed table -->", "<!-- end of speed table -->"


def tables(results: Results) -> str:
    """Return the medians, then first calls and memory, as Markdown."""
    times = [["Circuit", "Qubits × layers", "Batch", "qphead", "Bare products", *PEERS]]
    times[0] += ["× default.qubit", "× fastest peer"]
    costs = [["Circuit", "Qubits × layers", "Batch", "qphead", *PEERS[:3]]]
    for case, row in results.items():
        label = [case.circuit, f"{case.num_qubits} × {case.num_layers}", str(case.batch)]
        ours, peers = row["qphead"], {name: row[name]["ms"] for name in PEERS if name in row}
        values = [ours["ms"], ours["products_ms"], *map(peers.get, PEERS)]
        ratios = [peers.get("default.qubit"), min(peers.values(), default=None)]
        times.append(
            label + [*map(_number, values)] + [_number(r and r / ours["ms"]) for r in ratios]
        )
        if case.batch > 1 and case.circuit.endswith(("sel", "amplitudes")):
            cells = [row.get(name) for name in ("qphead", *PEERS[:3])]
            costs.append(
                label
                + [f"{c['first_s']:.2f} s, {c['peak_mb']:,.0f} MB" if c else "–" for c in cells]
            )
    return (
        f"Median milliseconds for forward plus backward:\n\n{_markdown(times)}\n\n"
        f"Building and the first call, and peak memory above the imports:\n\n{_markdown(costs)}"
    )


def write_docs(results: Results, folder: Path) -> None:
    """Replace the table in ``benchmarks.md``, and draw the chart."""
    page = folder / "benchmarks.md"
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    page.write_text(f"{before}{START}\n{tables(results)}\n{END}{rest.partition(END)[2]}", "utf-8")
    shown = [c for c in results if c.batch > 1 and c.circuit in ("amplitude+sel", "re-uploading")]
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axis = figure.subplots()
    for index, name in enumerate(("qphead", *PEERS[:3])):
        places = [row + (index - 1.5) * 0.2 for row in range(len(shown))]
        times = [results[case][name]["ms"] for case in shown]
        label = "PennyLane default.qubit" if name == "default.qubit" else name
        axis.bar_label(axis.barh(places, times, 0.2, label=label), [*map(_number, times)], size=6)
    names = [f"{case.circuit}, {case.num_qubits} qubits, batch {case.batch}" for case in shown]
    axis.set_yticks(range(len(shown)), names, size=8)
    axis.set(xscale="log", xlabel="Forward plus backward (ms, lower is better)")
    axis.invert_yaxis()
    axis.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=8)
    figure.savefig(folder / "speed.png", dpi=130)


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _markdown(rows: list[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(rows[0]) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])
