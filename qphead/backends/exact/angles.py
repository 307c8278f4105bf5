"""Gate angles as functions of a circuit's inputs and weights, evaluated together in torch."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import torch
from qiskit.circuit import Parameter, ParameterExpression
from torch import Tensor

from qphead.backends.exact.linear import SparseMap

# Keyed by SymPy's class names. Parameters are real, so conjugation does nothing.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Mul": torch.mul,
    "Pow": torch.pow,
    "Abs": torch.abs,
    "conjugate": torch.positive,
    **{
        name: getattr(torch, name)
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "exp", "log", "sign")
    },
}


class Variable(NamedTuple):
    """One of the "inputs", which differ by sample, or of the "weights", which a batch shares."""

    kind: str
    position: int


class Formula(NamedTuple):
    """A function that is not linear, of other angles."""

    name: str
    arguments: tuple["Angle", ...]


@dataclass(frozen=True)
class Angle:
    """A constant plus a linear combination of variables and formulas."""

    constant: float = 0.0
    terms: tuple[tuple[Variable | Formula, float], ...] = ()

    @property
    def kinds(self) -> set[str]:
        """The kinds of variable on which the angle depends."""
        kinds = set()
        for source, _ in self.terms:
            if isinstance(source, Variable):
                kinds.add(source.kind)
            else:
                kinds.update(*(argument.kinds for argument in source.arguments))
        return kinds

    def __add__(self, other: "Angle") -> "Angle":
        return Angle(self.constant + other.constant, self.terms + other.terms)

    def __mul__(self, factor: float) -> "Angle":
        terms = tuple((source, value * factor) for source, value in self.terms)
        return Angle(self.constant * factor, terms)


def parse_angle(value: ParameterExpression | float, variables: Mapping[str, Variable]) -> Angle:
    """Translate a gate's parameter; ``variables`` is keyed by parameter name."""
    if isinstance(value, Parameter):
        return Angle(0.0, ((variables[value.name], 1.0),))
    if isinstance(value, ParameterExpression) and value.parameters:
        return _from_sympy(value.sympify(), variables)
    if not math.isfinite(value):
        raise ValueError(f"A gate's angle must be finite, but one is {value}.")
    return Angle(float(value))


def _from_sympy(node: Any, variables: Mapping[str, Variable]) -> Angle:
    if node.is_Symbol:
        return Angle(0.0, ((variables[node.name], 1.0),))
    name = type(node).__name__
    if node.is_number and node.is_real:
        return Angle(float(node))
    arguments = tuple(_from_sympy(argument, variables) for argument in node.args)
    if name == "Add":
        return sum(arguments, Angle())
    if name == "Mul":
        return reduce(_product, arguments)
    if name not in _FUNCTIONS:
        raise ValueError(f"A gate's angle must be a real function, but one contains {node}.")
    return Angle(0.0, ((Formula(name, arguments), 1.0),))


def _product(left: Angle, right: Angle) -> Angle:
    if not left.terms:
        return right * left.constant
    if not right.terms:
        return left * right.constant
    return Angle(0.0, ((Formula("Mul", (left, right)), 1.0),))


@dataclass(frozen=True)
class _Part:
    """The share of some angles that comes from the inputs, the weights or one function."""

    source: str
    arguments: tuple["Angles", ...]
    spread: SparseMap


@dataclass(frozen=True)
class Angles:
    """Many angles at once. Formulas with the same function take one call of it."""

    parts: tuple[_Part, ...]
    constant: Tensor | None
    per_sample: bool

    @classmethod
    def of(cls, angles: Sequence[Angle]) -> "Angles":
        entries: dict[tuple, list[tuple[Any, int, float]]] = defaultdict(list)
        for row, angle in enumerate(angles):
            for source, value in angle.terms:
                if isinstance(source, Variable):
                    key: tuple = (source.kind,)
                else:
                    # Constant exponents stay apart, as x ** y has no derivative in y for x < 0.
                    key = (source.name, *(bool(each.terms) for each in source.arguments))
                entries[key].append((source, row, value))
        parts = []
        for (name, *_), found in entries.items():
            sources, rows, values = zip(*found, strict=True)
            if name in _FUNCTIONS:
                columns = list(range(len(sources)))
                by_place = zip(*(source.arguments for source in sources), strict=True)
                arguments = tuple(cls.of(each) for each in by_place)
            else:
                columns, arguments = [source.position for source in sources], ()
            parts.append(_Part(name, arguments, SparseMap.of(columns, rows, values, len(angles))))
        constant = torch.tensor([[[each.constant for each in angles]]], dtype=torch.float64)
        per_sample = any("inputs" in angle.kinds for angle in angles)
        return cls(tuple(parts), constant if constant.any() or not parts else None, per_sample)

    def __call__(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Map ``(heads, batch, inputs)`` and ``(heads, 1, weights)`` to ``(heads, batch, angles)``.

        An axis on which the angles do not depend has length 1.
        """
        total = self.constant
        for part in self.parts:
            if part.arguments:
                values = _FUNCTIONS[part.source](
                    *[each(inputs, weights) for each in part.arguments]
                )
            else:
                values = inputs if part.source == "inputs" else weights
            total = part.spread(values) if total is None else total + part.spread(values)
        assert total is not None
        return total
