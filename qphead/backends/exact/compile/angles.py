"""Read Qiskit's parameter expressions as linear combinations of a few sources.

The sources are the inputs, the weights, and one for each kind of formula that is not linear. All
the products in a feature map, say, are then a single multiplication.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from qiskit.circuit import Parameter, ParameterExpression

from qphead.circuits.rewrite.translation import as_sympy

INPUTS, WEIGHTS = 0, 1
# The functions that an angle may contain, by the names of SymPy's classes.
FUNCTIONS = ("Mul", "Pow", "Abs", "sign", "sin", "cos", "tan", "asin", "acos", "atan", "exp", "log")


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

    @classmethod
    def sum(cls, angles: Sequence["Angle"]) -> "Angle":
        terms = tuple(term for each in angles for term in each.terms)
        return cls(math.fsum(each.constant for each in angles), terms)

    def __add__(self, other: "Angle") -> "Angle":
        return Angle(self.constant + other.constant, self.terms + other.terms)

    def __mul__(self, factor: float) -> "Angle":
        terms = tuple((variable, value * factor) for variable, value in self.terms)
        return Angle(self.constant * factor, terms)


class Formula(NamedTuple):
    """A source whose entries are one function of each of ``calls``, the tuples of arguments."""

    source: int
    name: str
    per_sample: bool
    calls: tuple[tuple[Angle, ...], ...]


class Sources:
    """The variables of a circuit, and the formulas of them that its angles use.

    Attributes:
        sizes: The number of entries of each source.
        definitions: The function and the arguments of each variable that is a formula.
    """

    def __init__(self, inputs: Sequence[Parameter], weights: Sequence[Parameter]) -> None:
        self.sizes = {INPUTS: len(inputs), WEIGHTS: len(weights)}
        self._named = {
            parameter.name: Variable(source, position, per_sample=source == INPUTS)
            for source, listed in ((INPUTS, inputs), (WEIGHTS, weights))
            for position, parameter in enumerate(listed)
        }
        self._names = {variable: name for name, variable in self._named.items()}
        self.definitions: dict[Variable, tuple[str, tuple[Angle, ...]]] = {}
        self._parsed: dict[Any, Angle] = {}
        self._source_of: dict[tuple, int] = {}
        self._calls: dict[tuple, dict[tuple[Angle, ...], int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parsed": {}}

    def parse(self, value: ParameterExpression | float) -> Angle:
        """Translate a gate's parameter."""
        if isinstance(value, Parameter):
            return self._from_name(value.name)
        if isinstance(value, ParameterExpression) and value.parameters:
            return self._from_sympy(as_sympy(value))
        if not math.isfinite(value):
            raise ValueError(f"A gate's angle must be finite, but one is {value}.")
        return Angle(float(value))

    def formulas(self) -> list[Formula]:
        """Return the formulas, each after those that it reads."""
        return [
            Formula(self._source_of[kind], kind[0], kind[1], tuple(calls))
            for kind, calls in self._calls.items()
        ]

    def text(self, angle: Angle) -> str:
        """Write an angle with the circuit's names for its parameters."""
        parts = [f"{angle.constant:.4g}"] if angle.constant or not angle.terms else []
        for variable, value in angle.terms:
            name = self._names.get(variable, f"f{variable.source}[{variable.position}]")
            parts.append(name if value == 1 else f"{value:.4g} {name}")
        return " + ".join(parts)

    def _from_name(self, name: str) -> Angle:
        if name not in self._named:
            raise ValueError(
                f"A gate's definition uses the parameter {name!r}, which is not among its params."
            )
        return Angle(0.0, ((self._named[name], 1.0),))

    def _from_sympy(self, node: Any) -> Angle:
        # A feature map repeats its angles and their parts. Qiskit's own expressions are no keys:
        # comparing two multiplies them out, which takes exponential time.
        if (angle := self._parsed.get(node)) is None:
            angle = self._parsed[node] = self._translated(node)
        return angle

    def _translated(self, node: Any) -> Angle:
        if node.is_Symbol:
            return self._from_name(node.name)
        if node.is_number and node.is_real:
            return Angle(float(node))
        name, arguments = type(node).__name__, [self._from_sympy(each) for each in node.args]
        if name == "Add":
            return Angle.sum(arguments)
        if name == "Mul":
            return reduce(self._product, arguments)
        if name in ("conjugate", "re", "im"):
            return Angle() if name == "im" else arguments[0]
        if name not in FUNCTIONS:
            raise ValueError(f"A gate's angle must be a real function, but one contains {node}.")
        return self.call(name, *arguments)

    def _product(self, left: Angle, right: Angle) -> Angle:
        if not left.terms:
            return right * left.constant
        if not right.terms:
            return left * right.constant
        return self.call("Mul", left, right)

    def call(self, name: str, *arguments: Angle) -> Angle:
        """Return one of ``FUNCTIONS`` of these arguments, as a new variable or a known one."""
        per_sample = any(each.per_sample for each in arguments)
        # Calls share a source if they read the same sources, so none can depend on its own.
        kind = (name, per_sample, *(frozenset(v.source for v, _ in a.terms) for a in arguments))
        source = self._source_of.setdefault(kind, len(self.sizes))
        calls = self._calls.setdefault(kind, {})
        position = calls.setdefault(arguments, len(calls))
        self.sizes[source] = len(calls)
        variable = Variable(source, position, per_sample)
        self.definitions[variable] = name, arguments
        return Angle(0.0, ((variable, 1.0),))
