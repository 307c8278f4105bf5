"""Plots of results. Each draws on the given axes, or on the current ones, and returns them."""

from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from qphead.arguments import choice
from qphead.diagnostics.measures.fidelity import Expressibility
from qphead.diagnostics.measures.fisher import FisherInformation
from qphead.diagnostics.measures.gradients import GradientVariance
from qphead.diagnostics.states import FIGURES
from qphead.diagnostics.sweeps import Sweep
from qphead.diagnostics.trained import LayerDiagnosis

_HAAR: dict[str, Any] = {"color": "0.2", "linestyle": "--", "linewidth": 1.2}
_SWEPT = FIGURES | {"gradient_variance": ("Gradient variance", "gradient_variance")}
_SIZES = {"qubits": ("qubits", "layers"), "layers": ("layers", "qubits")}


def plot_fidelities(
    result: Expressibility, ax: Axes | None = None, *, equal_probability: bool = False
) -> Axes:
    """Draw the histogram of fidelities beside that of Haar-random states.

    With ``equal_probability``, the bins are those of equal Haar probability, drawn equally wide.
    """
    ax = _axes(ax)
    shown = result.equal_probability if equal_probability else result
    edges, shares = np.array(result.edges), np.array(shown.counts) / shown.num_samples
    haar = np.exp(shown.haar_log_probabilities)
    ax.stairs(shares, edges, fill=True, alpha=0.75, label="circuit")
    ax.stairs(haar, edges, baseline=None, label="Haar", **_HAAR)
    last = np.flatnonzero(np.maximum(shares, haar) >= 0.5 / shown.num_samples).max(initial=0)
    ax.set(
        xlabel="Haar quantile of the fidelity" if equal_probability else "fidelity",
        ylabel="share of pairs",
        xlim=(0, edges[min(last + 2, len(shares))]),
        ylim=(0, 1.3 * max(shares.max(), haar.max())),
        title=f"KL {shown} (floor {shown.floor:.4f})",
    )
    ax.legend(ncols=2, loc="upper right")
    return ax


def plot_gradient_variance(result: GradientVariance, ax: Axes | None = None) -> Axes:
    """Draw each parameter's gradient variance with its standard error."""
    ax = _axes(ax)
    ax.errorbar(range(len(result.variances)), result.variances, result.stderrs, fmt=".")
    ax.axhline(result.value, color="C1", linewidth=1.2, zorder=1)
    ax.set(xlabel="parameter", ylabel=f"variance of ∂⟨{result.observable}⟩")
    ax.set_title(f"Mean variance {result}")
    return _whole_ticks(ax)


def plot_fisher_spectrum(result: FisherInformation, ax: Axes | None = None) -> Axes:
    """Draw the eigenvalues that are not zero, on a logarithmic scale."""
    ax, rank = _axes(ax), result.rank
    ax.errorbar(range(1, rank + 1), result.eigenvalues[:rank], result.stderrs[:rank], fmt=".")
    ax.set(
        xlabel="eigenvalue, largest first",
        ylabel="quantum Fisher information",
        xlim=(0, len(result.eigenvalues) + 1),
        yscale="log"
        if rank and result.eigenvalues[0] > 10 * result.eigenvalues[rank - 1]
        else "linear",
        title=f"Rank {rank} of {result.max_rank}",
    )
    return _whole_ticks(ax)


def plot_heads(result: LayerDiagnosis, ax: Axes | None = None, *, figure: str = "entropy") -> Axes:
    """Draw a figure of each head on data, with its standard error.

    ``figure`` is "entropy", "meyer_wallach", "expressibility" or "equal_probability".
    """
    label, path = choice("figure", figure, FIGURES)
    ax, found = _axes(ax), list(map(attrgetter(path), result.heads))
    ax.bar(range(len(found)), [e.value for e in found], yerr=[e.stderr for e in found], alpha=0.75)
    ax.axhline(found[0].haar, label="Haar", **_HAAR)
    ax.set(xlabel="head", ylabel=label, title=result.title)
    ax.margins(y=0.3)
    ax.legend(loc="upper right")
    return _whole_ticks(ax)


def plot_sweep(
    result: Sweep,
    ax: Axes | None = None,
    *,
    figure: str = "gradient_variance",
    against: str = "qubits",
) -> Axes:
    """Draw a figure against "qubits" or "layers", with a line for each value of the other.

    ``figure`` is "gradient_variance", or one of those of `plot_heads`.
    """
    label, path = choice("figure", figure, _SWEPT)
    along, other = choice("against", against, _SIZES)
    ax, lines = _axes(ax), dict[int, list[tuple[int, float, float]]]()
    for point in result.points:
        found = attrgetter(path)(point.diagnosis)
        row = getattr(point, f"num_{along}"), found.value, found.stderr
        lines.setdefault(getattr(point, f"num_{other}"), []).append(row)
    for size, rows in sorted(lines.items()):
        places, values, errors = zip(*sorted(rows), strict=True)
        ax.errorbar(places, values, errors, fmt=".-", label=str(size))
    heights = [value for rows in lines.values() for _, value, _ in rows]
    if max(heights) > 10 * min(heights) > 1e-9:
        ax.set_yscale("log")
    ax.set(xlabel=along, ylabel=label)
    ax.legend(title=other)
    return _whole_ticks(ax)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    # Importing pyplot picks a window system, which a caller with its own axes may not want.
    from matplotlib import pyplot

    return pyplot.gca()


def _whole_ticks(ax: Axes) -> Axes:
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return ax
