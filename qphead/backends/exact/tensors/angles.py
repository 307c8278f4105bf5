"""All angles of a plan from the inputs and weights, and the backward pass to those."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from qphead.backends.exact.compile.angles import Angle, Sources
from qphead.backends.exact.tensors.linear import Place, Sparse

# A tensor ``(heads, batch or 1, entries)`` for each source.
Values = dict[int, Tensor]

# Each function's derivative by each of its arguments.
_DERIVATIVES: dict[str, Callable[..., tuple[Tensor, ...]]] = {
    "Mul": lambda a, b: (b, a),
    "Pow": lambda a, b: (b * a ** (b - 1 + (b == 0)), a**b * (a + (a == 0)).log()),
    "Abs": lambda a: (a.sign(),),
    "sign": lambda a: (torch.zeros_like(a),),
    "sin": lambda a: (a.cos(),),
    "cos": lambda a: (-a.sin(),),
    "tan": lambda a: (a.cos() ** -2,),
    "asin": lambda a: ((1 - a * a) ** -0.5,),
    "acos": lambda a: (-((1 - a * a) ** -0.5),),
    "atan": lambda a: (1 / (1 + a * a),),
    "exp": lambda a: (a.exp(),),
    "log": lambda a: (1 / a,),
}


class _Affine:
    def __init__(self, angles: Sequence[Angle], sources: Sources, place: Place) -> None:
        entries = defaultdict(list)
        for column, angle in enumerate(angles):
            for variable, value in angle.terms:
                entries[variable.source].append((variable.position, column, value))
        self._constant = place.tensor(np.array([[[angle.constant for angle in angles]]], float))
        self._maps = {
            source: Sparse(own, (sources.sizes[source], len(angles)), place)
            for source, own in entries.items()
        }

    def __call__(self, values: Values) -> Tensor:
        return sum((each(values[source]) for source, each in self._maps.items()), self._constant)

    def backward(self, gradient: Tensor, totals: Values) -> None:
        for source, each in self._maps.items():
            totals[source] += each(gradient, transposed=True).sum_to_size(totals[source].shape)


class Angles:
    """Computes the angles of all steps together: those that a batch shares, and the others."""

    def __init__(self, steps: Sequence[list[Angle]], sources: Sources, place: Place) -> None:
        self._formulas = [
            (each, [_Affine(column, sources, place) for column in zip(*each.calls, strict=True)])
            for each in sources.formulas()
        ]
        self._groups = []
        for per_sample in (False, True):
            own = [
                k for k, step in enumerate(steps) if any(a.per_sample for a in step) == per_sample
            ]
            if own:
                angles = _Affine(list(chain(*(steps[k] for k in own))), sources, place)
                self._groups.append((own, [len(steps[k]) for k in own], angles))

    def __call__(self, values: Values) -> list[Tensor]:
        """Return each step's angles, and add the formulas' values to ``values``."""
        for formula, arguments in self._formulas:
            function = getattr(torch, formula.name.lower())
            values[formula.source] = function(*(each(values) for each in arguments))
        found: dict[int, Tensor] = {}
        for own, sizes, angles in self._groups:
            found.update(zip(own, angles(values).split(sizes, dim=2), strict=True))
        return [found[k] for k in range(len(found))]

    def backward(self, values: Values, slopes: Sequence[Tensor]) -> Values:
        """Map the gradient of each step's angles to those of the sources."""
        totals = {source: torch.zeros_like(each) for source, each in values.items()}
        for own, _, angles in self._groups:
            angles.backward(torch.cat([slopes[k] for k in own], dim=2), totals)
        for formula, arguments in reversed(self._formulas):
            derivatives = _DERIVATIVES[formula.name](*(each(values) for each in arguments))
            for argument, derivative in zip(arguments, derivatives, strict=True):
                argument.backward(totals[formula.source] * derivative, totals)
        return totals
