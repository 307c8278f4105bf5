"""Diagnostics of the states that a layer produces from real data, with its current weights."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from qphead.arguments import whole_number
from qphead.backends.protocols import check_layer
from qphead.diagnostics.measures.cost import evaluating
from qphead.diagnostics.measures.entanglement import checked_subsystem
from qphead.diagnostics.measures.fidelity import bin_count
from qphead.diagnostics.random_states import CPU, chunk_rows, finite, head_simulator
from qphead.diagnostics.results import Result, Table
from qphead.diagnostics.states import FIGURES, StateFigures, measure_pairs
from qphead.layer import QuantumLayer

MIN_ROWS = 4


@dataclass(frozen=True)
class LayerDiagnosis(Result):
    """A layer's states just before measurement, head by head. The data vary, not the weights."""

    title = "Trained head on data"

    heads: tuple[StateFigures, ...]
    num_rows: int
    mode: str = field(default="trained on data", init=False)

    def summary(self) -> dict[str, str]:
        """Return each figure's mean over the heads."""
        return {
            label: f"{statistics.fmean(attrgetter(path)(head).value for head in self.heads):.4f}"
            for label, path in FIGURES.values()
        }

    def table(self) -> Table:
        """Return a row for each head, and one for Haar-random states."""
        heads = [
            {label: attrgetter(path)(h) for label, path in FIGURES.values()} for h in self.heads
        ]
        rows = [(str(i), {label: str(e) for label, e in h.items()}) for i, h in enumerate(heads)]
        haar = {label: f"{estimate.haar:.4f}" for label, estimate in heads[0].items()}
        return Table.down(self.title, "Head", [*rows, ("Haar", haar)])


@torch.no_grad()
def diagnose_layer(
    layer: QuantumLayer,
    features: Tensor,
    *,
    subsystem: Iterable[int] | None = None,
    num_bins: int = 75,
    seed: int = 0,
) -> LayerDiagnosis:
    """Return each head's figures on data, by exact simulation whatever the layer's backend.

    The rows are shuffled into disjoint pairs, which the standard errors take to be independent.
    Fidelities are within a pair, and entanglement is that of its first state. Unless the circuit
    re-uploads its inputs, the weights cancel in a fidelity, which then describes the features.

    Args:
        layer: The circuits, with their weights.
        features: ``(..., layer.in_features)``; for a `QPHead`, ``head.encode(x)``.
        subsystem: The qubits whose entropy is taken. By default, the first half.
        num_bins: Bins of the fidelities' histogram.
        seed: Fixes the pairs.
    """
    check_layer(layer)
    width, heads = layer.num_qubits, layer.num_heads
    chosen, num_bins = checked_subsystem(subsystem, width), bin_count(num_bins)
    with evaluating(layer):
        rows, weight = layer.circuit_arguments(checked_rows(layer, features))
    order = np.random.default_rng(whole_number("seed", seed, least=0)).permutation(len(rows))
    pairs = torch.from_numpy(order[: len(rows) // 2 * 2]).view(-1, 2)
    simulator = head_simulator(layer.definition)
    weights = weight.to(CPU, torch.float64).view(heads, weight.numel() // heads)

    def states(indices: Tensor) -> Tensor:
        inputs = rows[indices].double().view(len(indices), heads, layer.in_features // heads)
        return finite(simulator(inputs.transpose(0, 1), weights)).flatten(0, 1)

    samples = np.empty((heads, len(pairs), 3))
    size = chunk_rows(width, layer.definition.num_features)
    for start in range(0, len(pairs), size):
        part = measure_pairs(map(states, pairs[start : start + size].T), chosen, range(width))
        samples[:, start : start + size] = part.view(heads, -1, 3).numpy()
    figures = tuple(StateFigures.of(each, width, chosen, num_bins) for each in samples)
    return LayerDiagnosis(figures, pairs.numel())


def checked_rows(layer: QuantumLayer, features: Tensor) -> Tensor:
    """Return the features as ``(rows, in_features)`` on the CPU, or refuse them."""
    features = torch.as_tensor(features, device=CPU)
    if features.shape[-1:] != (layer.in_features,) or features.shape[:-1].numel() < MIN_ROWS:
        raise ValueError(
            f"At least {MIN_ROWS} rows of the layer's {layer.in_features} features are needed, but "
            f"the shape is {tuple(features.shape)}. For a QPHead, pass head.encode(x)."
        )
    if features.is_complex() or not features.isfinite().all():
        raise ValueError("The features must be real and finite, but some are not.")
    return features.flatten(0, -2)
