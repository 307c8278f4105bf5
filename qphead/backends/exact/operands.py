"""What the steps read, how it follows from the inputs and weights, and the way back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qphead.backends.exact.arrays import Array, library, summed_to
from qphead.backends.exact.linear import Linear

# The first sources. The third is a single 1, for constants that are too large to store.
INPUTS, WEIGHTS, ONE = 0, 1, 2

# By SymPy's class name: the name in the array library, then the derivative in each argument, as
# a function of the library and the arguments.
FUNCTIONS: dict[str, tuple[str, *tuple[Callable[..., Array], ...]]] = {
    "Mul": ("multiply", lambda xp, a, b: b, lambda xp, a, b: a),
    "Pow": ("pow", lambda xp, a, b: b * a ** (b - 1), lambda xp, a, b: a**b * xp.log(a + (a == 0))),
    "Abs": ("abs", lambda xp, a: xp.sign(a)),
    "sign": ("sign", lambda xp, a: xp.zeros_like(a)),
    "sin": ("sin", lambda xp, a: xp.cos(a)),
    "cos": ("cos", lambda xp, a: -xp.sin(a)),
    "tan": ("tan", lambda xp, a: xp.cos(a) ** -2),
    "asin": ("asin", lambda xp, a: (1 - a * a) ** -0.5),
    "acos": ("acos", lambda xp, a: -((1 - a * a) ** -0.5)),
    "atan": ("atan", lambda xp, a: 1 / (1 + a * a)),
    "exp": ("exp", lambda xp, a: xp.exp(a)),
    "log": ("log", lambda xp, a: 1 / a),
}


class Operands(NamedTuple):
    """The values of one call.

    Attributes:
        sources: Each has shape ``(heads, batch or 1, entries)``.
        matrices: The transposed matrix of each block, ``(heads, d, d)``.

    Whatever is the same for all heads may have length 1 on that axis.
    """

    sources: dict[int, Array]
    matrices: dict[int, Array]


class Totals(dict[int, Array]):
    """Sums of tensors by key."""

    def add(self, key: int, value: Array) -> None:
        self[key] = self[key] + value if key in self else value


class Gradients(NamedTuple):
    """The gradients of the sources, and the conjugate gradients of the matrices if wanted."""

    sources: Totals
    matrices: Totals | None


@dataclass(frozen=True)
class Affine:
    """A constant plus a linear map of each source."""

    maps: dict[int, Linear]
    constant: Array | None

    @classmethod
    def of(cls, maps: dict[int, Linear], constant: Sequence[float] | np.ndarray) -> "Affine":
        needed = np.any(constant) or not maps
        return cls(maps, np.array(constant, float)[None, None] if needed else None)

    def apply(self, sources: dict[int, Array]) -> Array:
        total = self.constant
        for source, each in self.maps.items():
            part = each.apply(sources[source])
            total = part if total is None else total + part
        assert total is not None
        return total

    def pull_back(self, gradient: Array, sources: dict[int, Array], totals: Totals) -> None:
        for source, each in self.maps.items():
            if source != ONE:
                totals.add(source, each.transposed(summed_to(gradient, sources[source].shape[1])))


@dataclass(frozen=True)
class Formula:
    """One function, applied to affine arguments, whose values are the source ``source``."""

    source: int
    name: str
    per_sample: bool
    arguments: tuple[Affine, ...]

    def apply(self, sources: dict[int, Array]) -> list[Array]:
        """Add the values to ``sources``, and return the arguments."""
        arguments = [argument.apply(sources) for argument in self.arguments]
        sources[self.source] = getattr(library(arguments[0]), FUNCTIONS[self.name][0])(*arguments)
        return arguments

    def pull_back(self, values: list[Array], sources: dict[int, Array], totals: Totals) -> None:
        if self.source in totals:
            gradient = totals.pop(self.source)
            for argument, derivative in zip(self.arguments, FUNCTIONS[self.name][1:], strict=True):
                if argument.maps:
                    argument.pull_back(
                        gradient * derivative(library(gradient), *values), sources, totals
                    )
