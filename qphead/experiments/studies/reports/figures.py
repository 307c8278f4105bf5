"""The figures of a study's report. Matplotlib's mathtext is off for users' names."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qphead.diagnostics.results import printable
from qphead.experiments.studies.results import GROUPS, Row
from qphead.experiments.studies.scores import PROTOCOLS

CURVE_METRICS = ("R@50", "R@100", "mR@50", "mR@100")
_MARKERS = "osD^v<>PX*"
_LONGEST_LABEL = 48


def draw_trade_off(rows: Sequence[Row]) -> Figure:
    """Plot mR@100 against R@100 as the balance goes from 0 to 1."""
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    ax = figure.subplots()
    for place, row in enumerate(rows):
        curve = [
            [100 * point[key].mean for point in row.trade_off()] for key in ("R@100", "mR@100")
        ]
        (line,) = ax.plot(*curve, ".-", linewidth=1.2)
        own = [100 * row.metrics("standard")[key].mean for key in ("R@100", "mR@100")]
        ax.plot(*own, _MARKERS[place % 10], color=line.get_color(), markersize=8, label="row")
    ax.set(xlabel="R@100 (%)", ylabel="mR@100 (%)")
    ax.grid(alpha=0.3)
    _legend(figure, ax, rows)
    return figure


def draw_predicates(rows: Sequence[Row], groups: Mapping[int, str], names: Sequence[str]) -> Figure:
    """Plot each predicate's recall, from the commonest to the rarest."""
    present = rows[0].first.scores.by_predicate()
    order = [index for index in groups if index in present]
    figure = Figure(figsize=(12.5, 5), layout="constrained")
    ax = figure.subplots()
    for place, row in enumerate(rows):
        recalls = row.by_predicate()
        values = [100 * recalls[i].mean if i in recalls else np.nan for i in order]
        ax.plot(values, _MARKERS[place % 10], markersize=4, alpha=0.8, label="row")
    for shade, group in zip(("0.92", "1", "0.92"), GROUPS, strict=True):
        if places := [place for place, index in enumerate(order) if groups[index] == group]:
            ax.axvspan(places[0] - 0.5, places[-1] + 0.5, color=shade, zorder=0)
            ax.text((places[0] + places[-1]) / 2, 104, group, ha="center")
    ticks = range(0, len(order), len(order) // 90 + 1)
    labels = [_short(names[order[tick]], 20) for tick in ticks]
    upright = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
    ax.set_xticks(ticks, labels, minor=False, fontsize=8, parse_math=False, **upright)
    ax.set(ylabel="R@100 (%)", ylim=(-3, 111), xlim=(-0.5, len(order) - 0.5))
    _legend(figure, ax, rows)
    return figure


def draw_validations(rows: Sequence[Row]) -> Figure:
    """Plot validation recall against epochs: a column for each row, a line for each protocol."""
    figure = Figure(figsize=(1.6 + 3.4 * len(rows), 5.6), layout="constrained")
    axes = figure.subplots(len(PROTOCOLS), len(rows), sharey="row", sharex="col", squeeze=False)
    for row, column in zip(rows, axes.T, strict=True):
        epochs = [each.epoch for each in row.first.history.validations]
        for protocol, ax in zip(PROTOCOLS, column, strict=True):
            for metric in CURVE_METRICS:
                values = 100 * validation_curves(row, protocol, metric)
                style = "o-" if metric.endswith("100") else ".--"
                (line,) = ax.plot(epochs, values.mean(0), style, markersize=4, label=metric)
                bounds = values.min(0), values.max(0)
                ax.fill_between(epochs, *bounds, color=line.get_color(), alpha=0.15, linewidth=0)
            ax.grid(alpha=0.3)
        column[0].set_title(_short(row.name, 34), parse_math=False)
        column[-1].set_xlabel("epoch")
    for protocol, ax in zip(PROTOCOLS, axes[:, 0], strict=True):
        ax.set(ylabel=f"{protocol} protocol (%)", ylim=(0, None))
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def validation_curves(row: Row, protocol: str, metric: str) -> np.ndarray:
    """Return a validation metric as ``[seed, checkpoint]``."""
    seeds = [outcome.validations(protocol) for outcome in row.outcomes.values()]
    return np.array([[metrics[metric] for metrics in seed] for seed in seeds if seed])


def _legend(figure: Figure, ax: Axes, rows: Sequence[Row]) -> None:
    handles, labels = ax.get_legend_handles_labels()
    legend = figure.legend(handles, labels, loc="outside right upper", fontsize=9)
    # Set afterwards, since a legend drops labels that start with an underscore.
    for text, row in zip(legend.get_texts(), rows, strict=True):
        text.set(text=_short(row.name, _LONGEST_LABEL), parse_math=False)


def _short(name: str, length: int) -> str:
    name = printable(name)
    return name if len(name) <= length else name[: length - 1] + "…"
