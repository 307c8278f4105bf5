"""Read Qiskit's parameter expressions as linear combinations of a few source tensors.

The sources are the inputs, the weights, and one for each kind of formula that is not linear. All
the products in a feature map, say, are then a single multiplication.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from qiskit.circuit import Parameter, ParameterExpression
from scipy import sparse

from qphead.backends.exact.linear import Linear, linear
from qphead.backends.exact.operands import FUNCTIONS, INPUTS, ONE, WEIGHTS, Affine, Formula
from qphead.circuits.rewrite.translation import as_sympy


class Variable(NamedTuple):
    """One entry of a source."""

    source: int
    position: int
    per_sample: bool


@dataclass(frozen=True)
class Angle:
    """A constant plus a linear combination of variables."""

    constant: float = 0.0
    terms: tuple[tuple[Variable, float], ...] = ()

    @property
    def per_sample(self) -> bool:
        return any(variable.per_sample for variable, _ in self.terms)

    def __add__(self, other: "Angle") -> "Angle":
        return Angle(self.constant + other.constant, self.terms + other.terms)

    def __mul__(self, factor: float) -> "Angle":
        terms = tuple((variable, value * factor) for variable, value in self.terms)
        return Angle(self.constant * factor, terms)


class Sources:
    """The variables of a circuit, and the formulas of them that its angles use."""

    def __init__(self, inputs: Sequence[Parameter], weights: Sequence[Parameter]) -> None:
        self._sizes = {INPUTS: len(inputs), WEIGHTS: len(weights), ONE: 1}
        self._named = {
            parameter.name: Variable(source, position, per_sample=source == INPUTS)
            for source, listed in ((INPUTS, inputs), (WEIGHTS, weights))
            for position, parameter in enumerate(listed)
        }
        self._source_of: dict[tuple, int] = {}
        self._calls: dict[tuple, dict[tuple[Angle, ...], int]] = {}

    def parse(self, value: ParameterExpression | float) -> Angle:
        """Translate a gate's parameter."""
        if isinstance(value, Parameter):
            return self._from_name(value.name)
        if isinstance(value, ParameterExpression) and value.parameters:
            return self._from_sympy(as_sympy(value))
        if not math.isfinite(value):
            raise ValueError(f"A gate's angle must be finite, but one is {value}.")
        return Angle(float(value))

    def matrices(self, angles: Sequence[Angle]) -> dict[int, sparse.coo_array]:
        """Return, for each source that is used, its coefficients ``(entries, angles)``."""
        found: dict[int, list[tuple[float, int, int]]] = {}
        for column, angle in enumerate(angles):
            for variable, value in angle.terms:
                found.setdefault(variable.source, []).append((value, variable.position, column))
        result = {}
        for source, entries in found.items():
            values, *places = zip(*entries, strict=True)
            shape = self._sizes[source], len(angles)
            result[source] = sparse.coo_array((values, places), shape=shape)
        return result

    def formulas(self) -> tuple[Formula, ...]:
        """Return the formulas, each after those that it reads."""
        return tuple(
            Formula(
                self._source_of[kind],
                kind[0],
                kind[1],
                tuple(self._affine(angles) for angles in zip(*calls, strict=True)),
            )
            for kind, calls in self._calls.items()
        )

    def _affine(self, angles: Sequence[Angle]) -> Affine:
        maps: dict[int, Linear] = {
            source: linear(matrix) for source, matrix in self.matrices(angles).items()
        }
        return Affine.of(maps, [angle.constant for angle in angles])

    def _from_name(self, name: str) -> Angle:
        if name not in self._named:
            raise ValueError(
                f"A gate's definition uses the parameter {name!r}, which is not among its params."
            )
        return Angle(0.0, ((self._named[name], 1.0),))

    def _from_sympy(self, node: Any) -> Angle:
        if node.is_Symbol:
            return self._from_name(node.name)
        if node.is_number and node.is_real:
            return Angle(float(node))
        name, arguments = type(node).__name__, [self._from_sympy(each) for each in node.args]
        if name == "Add":
            return sum(arguments, Angle())
        if name == "Mul":
            return reduce(self._product, arguments)
        if name in ("conjugate", "re", "im"):
            return Angle() if name == "im" else arguments[0]
        if name not in FUNCTIONS:
            raise ValueError(f"A gate's angle must be a real function, but one contains {node}.")
        return self._call(name, *arguments)

    def _product(self, left: Angle, right: Angle) -> Angle:
        if not left.terms:
            return right * left.constant
        if not right.terms:
            return left * right.constant
        return self._call("Mul", left, right)

    def _call(self, name: str, *arguments: Angle) -> Angle:
        per_sample = any(each.per_sample for each in arguments)
        # Calls share a source if they read the same sources, so none can depend on its own.
        kind = (name, per_sample, *(frozenset(v.source for v, _ in a.terms) for a in arguments))
        source = self._source_of.setdefault(kind, len(self._sizes))
        calls = self._calls.setdefault(kind, {})
        position = calls.setdefault(arguments, len(calls))
        self._sizes[source] = len(calls)
        return Angle(0.0, ((Variable(source, position, per_sample), 1.0),))
