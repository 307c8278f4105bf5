"""From final states to expectation values."""

from collections.abc import Callable
from dataclasses import dataclass

from scipy import sparse

from qphead.backends.exact.arrays import Array, as_pairs, from_pairs, joined, row_sums
from qphead.backends.exact.frame import Frame
from qphead.backends.exact.linear import Linear, parities
from qphead.backends.exact.steps import Step
from qphead.circuits import MeasurementGroup

Sampler = Callable[[Array], Array]


@dataclass(frozen=True)
class Measurement:
    """One commuting group's share of every output.

    Attributes:
        steps: The change of basis.
        signs: Its transpose sums the squares of the real and imaginary parts into the outputs.
        slopes: Maps the outputs' gradient to the factors that turn those parts into the dual.
        normalise: Whether the states have any norm. It is then an extra output to divide by,
            which is cheaper than dividing every amplitude.
    """

    steps: tuple[Step, ...]
    signs: Linear
    slopes: Linear
    normalise: bool

    @classmethod
    def of(
        cls, group: MeasurementGroup, steps: list[Step], frame: Frame, count: int, normalise: bool
    ) -> "Measurement":
        num_qubits = len(group.basis)
        terms = []
        for mask, output, value in zip(group.masks, group.outputs, group.coefficients, strict=True):
            stored, sign = frame.parity([qubit for qubit in range(num_qubits) if mask >> qubit & 1])
            # The lowest bit tells the real part from the imaginary one.
            terms.append((stored << 1, output, sign * value))
        if normalise:
            terms.append((0, count, 1.0))
        masks, outputs, values = zip(*terms, strict=True)
        shape = count + normalise, len(terms)
        matrix = sparse.coo_array((values, (outputs, range(len(terms)))), shape=shape)
        # A quotient falls as its denominator grows.
        slopes = sparse.diags_array([2.0] * count + [-2.0] * normalise) @ matrix
        return cls(
            tuple(steps),
            parities(matrix, masks, num_qubits + 1),
            parities(slopes, [mask | 1 for mask in masks], num_qubits + 1),
            normalise,
        )

    def apply(self, state: Array, sampler: Sampler | None) -> tuple[Array, tuple]:
        """Return the outputs and a memo. Sampling changes the outputs, but not their gradients."""
        parts = as_pairs(state)
        squares = parts * parts
        values, norm = self._read(squares)
        memo = parts, values, norm
        if sampler is not None:
            values = values + (self._read(sampler(squares))[0] - values).detach()
        return values, memo

    def pull_back(self, gradient: Array, memo: tuple) -> Array:
        """Return the dual of the state."""
        parts, values, norm = memo
        if norm is not None:
            gradient = joined([gradient, row_sums(gradient * values)], 2) / norm
        dual = self.slopes.apply(gradient)
        dual *= parts
        return from_pairs(dual)

    def _read(self, squares: Array) -> tuple[Array, Array | None]:
        values = self.signs.transposed(squares)
        if not self.normalise:
            return values, None
        norm = values[..., -1:]
        return values[..., :-1] / norm, norm
