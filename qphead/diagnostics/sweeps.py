"""One ansatz over widths and depths: the check for a barren plateau."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from qphead.circuits.ansatze import AnsatzLike, build_ansatz
from qphead.diagnostics.ansatz import AnsatzDiagnosis, diagnose_circuit
from qphead.diagnostics.random_states import simulable
from qphead.diagnostics.results import Estimate, Result, Table

# Variances under this are rounding errors of a gradient that is zero.
NO_VARIANCE = 1e-24


@dataclass(frozen=True)
class SweepPoint:
    """One size of the ansatz."""

    num_qubits: int
    num_layers: int
    diagnosis: AnsatzDiagnosis


@dataclass(frozen=True)
class Decay(Estimate):
    """The factor by which each added qubit multiplies the gradient variance, at one depth.

    It is about 1/2 on a barren plateau, and near 1 without one. The standard error is that of
    sampling, and does not say how well an exponential fits.
    """

    title = "Gradient variance over random parameters, against width"

    num_layers: int

    def summary(self) -> dict[str, str]:
        return {f"Factor for each added qubit, depth {self.num_layers}": str(self)}


@dataclass(frozen=True)
class Sweep(Result):
    """The diagnoses of one ansatz at several sizes, and a decay for each depth with two widths."""

    title = "Ansatz over random parameters, by size"

    points: tuple[SweepPoint, ...]
    decays: tuple[Decay, ...]

    @classmethod
    def of(cls, points: Sequence[SweepPoint]) -> "Sweep":
        """Fit ln(variance) against the number of qubits, by least squares, for each depth."""
        decays = []
        for depth in sorted({point.num_layers for point in points}):
            found = {
                point.num_qubits: point.diagnosis.gradient_variance
                for point in points
                if point.num_layers == depth
                and point.diagnosis.gradient_variance.value > NO_VARIANCE
            }
            if len(found) > 1:
                centred = np.array(list(found)) - np.mean(list(found))
                weights = centred / (centred @ centred)
                values, errors = np.array([(v.value, v.stderr) for v in found.values()]).T
                factor = math.exp(weights @ np.log(values))
                decays.append(Decay(factor, factor * math.hypot(*weights * errors / values), depth))
        return cls(tuple(points), tuple(decays))

    def summary(self) -> dict[str, str]:
        return {name: text for decay in self.decays for name, text in decay.summary().items()}

    def table(self) -> Table:
        """Return a column for each size."""
        columns = [
            (f"{p.num_qubits} qubits, depth {p.num_layers}", p.diagnosis.summary())
            for p in self.points
        ]
        return Table.across(self.title, columns)

    def _repr_html_(self) -> str:
        decays = [Table.across(Decay.title, [("", self.summary())])] if self.decays else []
        return "".join(table._repr_html_() for table in [self.table(), *decays])


def sweep(
    template: AnsatzLike,
    num_qubits: Iterable[int],
    num_layers: Iterable[int],
    **options: Any,
) -> Sweep:
    """Diagnose an ansatz at every width with every depth.

    ``template`` is a name or a function, as ``QuantumLayer`` takes for its ansatz. ``options`` go
    to `diagnose_circuit`. A size that cannot be simulated is refused first.
    """
    if not (isinstance(template, str) or callable(template)):
        raise TypeError(
            f"A sweep needs an ansatz's name or function, not a {type(template).__name__}, which "
            "has one size. Use diagnose_circuit for that."
        )
    sizes = list(product(num_qubits, num_layers))
    if not sizes:
        raise ValueError("A sweep needs at least one width and one depth, but a list is empty.")
    circuits = {
        (int(width), int(depth)): simulable(build_ansatz(template, width, depth)[0])
        for width, depth in sizes
    }
    return Sweep.of([SweepPoint(*s, diagnose_circuit(c, **options)) for s, c in circuits.items()])
