"""The columns that a study's table can name: metrics, settings, costs and circuit diagnostics."""

import re
from collections.abc import Iterable, Sequence

from qphead.diagnostics.results import Table
from qphead.experiments.config.run import SCHEMA
from qphead.experiments.config.schema import flatten, suggestion
from qphead.experiments.studies.design import value_text
from qphead.experiments.studies.results import Row

_METRIC = re.compile(r"(pairs )?((?:ng-)?(?:R|mR|F|zR)@(?:20|50|100))")
# A heading, and the key in `Row.costs` with the decimal places to show.
COSTS = {
    "Model parameters": ("model_parameters", 0),
    "Head parameters": ("head_parameters", 0),
    "Trained parameters": ("trained_parameters", 0),
    "Classical parameters": ("classical_parameters", 0),
    "Quantum parameters": ("quantum_parameters", 0),
    "Steps": ("steps", 0),
    "Training (s)": ("seconds", 0),
    "Training (CPU s)": ("cpu_seconds", 0),
    "Inference (ms an image)": ("inference_milliseconds", 2),
}
ANSATZ = ("KL from Haar", "KL, Haar bins", "Entropy (nats)", "Meyer-Wallach", "Gradient variance")
CIRCUIT_COSTS = (
    *("Qubits", "Two-qubit gates", "Forward pass (ms)", "Operator calls"),
    *("aten::mul calls", "aten::einsum calls"),
)
_OTHERS = ("Seeds", "Chosen", "Quantum share", "Task", "Balance")


def as_metric(column: str) -> tuple[str, str] | None:
    """Return the protocol and metric of a column such as "mR@100" or "pairs mR@100", or None."""
    match = _METRIC.fullmatch(column)
    return match and ("annotated-pairs" if match[1] else "standard", match[2])


def check_columns(columns: Iterable[str]) -> None:
    """Refuse a column that no row could fill."""
    known = [*COSTS, *ANSATZ, *CIRCUIT_COSTS, *_OTHERS, *SCHEMA.options]
    for column in columns:
        if column not in known and not as_metric(column):
            raise ValueError(
                f"A table has the unknown column {column!r}. Give a metric such as 'mR@100' or "
                f"'pairs mR@100', a setting, or a cost such as 'Steps'.{suggestion(column, known)}"
            )


def table_of(
    title: str, rows: Sequence[Row], columns: Sequence[str], by_variant: bool = False
) -> Table:
    """Return rows under these columns, less the columns that apply to none of them.

    A table of metrics ends with each row's task and balance.
    """
    if protocols := {metric[0] for metric in map(as_metric, columns) if metric}:
        columns = [*columns, *(key for row in rows[:1] for key in row.scoring(protocols))]
    items = [(row.arm.variant if by_variant else row.name, _cells(row, columns)) for row in rows]
    used = [column for column in columns if any(text[column] for _, text in items)]
    return Table.down(title, "", [(name, {c: text[c] for c in used}) for name, text in items])


def _settings(row: Row) -> dict[str, object]:
    """Return the settings behind a row's figures: those of inference win over the run's."""
    config = row.first.config
    unused = set() if config.model.has_head else {"head"}
    inference = row.arm.inference.model_dump()
    inference["calibration.bonus"] = inference.pop("bonus")
    given = {key: value for key, value in inference.items() if value is not None}
    return dict(flatten(config.model_dump(mode="json", exclude=unused))) | given


def _cells(row: Row, columns: Iterable[str]) -> dict[str, str]:
    costs = row.costs()
    tuned = row.arm.candidates[row.chosen].settings
    share = costs["quantum_parameters"].mean / max(costs["model_parameters"].mean, 1)
    text = {key: value_text(value) for key, value in _settings(row).items() if value is not None}
    # The gradient variance's name goes on to give its observable.
    text |= {key.partition(", ⟨")[0]: value for key, value in row.circuit.items()}
    text |= {
        "Seeds": str(len(row.outcomes)),
        "Chosen": ", ".join(map(value_text, tuned.values())),
        "Quantum share": f"{100 * share:.2g}%" if share else "",
    }
    text |= row.scoring()
    for heading, (key, places) in COSTS.items():
        if key in costs:
            text[heading] = f"{costs[key].mean:,.{places}f}"
    result = {}
    for column in columns:
        if metric := as_metric(column):
            spread = row.metrics(metric[0]).get(metric[1])
            text[column] = spread.text() if spread else ""
        result[column] = text.get(column, "")
    return result
