"""The four things that are done to a batch of states ``(heads, batch, 2**n)``.

Each acts on the lowest bits. In a half of a cut circuit, the bits above those number the branches.

``apply`` returns the new state and a memo. ``undo`` recovers the old state and the same memo from
the new state. ``pull_back`` takes the memo and the dual of the new state, adds to the gradients,
and returns the dual of the old state. A dual is the conjugate of a gradient: carrying that means
that no large tensor is ever conjugated.
"""

from dataclasses import dataclass

from qphead.backends.exact.arrays import (
    Array,
    as_pairs,
    conjugate,
    from_pairs,
    from_parts,
    is_complex,
    library,
    product,
    summed_to,
)
from qphead.backends.exact.linear import BitMap
from qphead.backends.exact.operands import Affine, Gradients, Operands


@dataclass(frozen=True)
class Reorder:
    """Permute the amplitudes."""

    forward: BitMap
    backward: BitMap
    size: int

    def apply(self, state: Array, operands: Operands) -> tuple[Array, None]:
        return _shaped(self.forward(_rows(state, self.size)), state), None

    def undo(self, state: Array, operands: Operands) -> tuple[Array, None]:
        return _shaped(self.backward(_rows(state, self.size)), state), None

    def pull_back(self, dual: Array, memo: None, operands: Operands, into: Gradients) -> Array:
        return self.undo(dual, operands)[0]


@dataclass(frozen=True)
class Multiply:
    """Apply a block's matrix, or any isometry. A real state takes a product of half the cost."""

    block: int
    trainable: bool

    def apply(self, state: Array, operands: Operands) -> tuple[Array, Array]:
        matrix = operands.matrices[self.block]
        rows = _rows(state, matrix.shape[1])
        after = (
            product(rows, matrix)
            if is_complex(rows)
            else from_pairs(product(rows, as_pairs(matrix)))
        )
        return _shaped(after, state), rows

    def undo(self, state: Array, operands: Operands) -> tuple[Array, Array]:
        matrix = operands.matrices[self.block]
        rows = product(_rows(state, matrix.shape[2]), conjugate(matrix).mT)
        return _shaped(rows, state), rows

    def pull_back(self, dual: Array, rows: Array, operands: Operands, into: Gradients) -> Array:
        matrix, real = operands.matrices[self.block], not is_complex(rows)
        duals = _rows(dual, matrix.shape[2])
        duals = as_pairs(duals) if real else duals
        if self.trainable and into.matrices is not None:
            of_matrix = product(rows.mT, duals)
            into.matrices.add(self.block, from_pairs(of_matrix) if real else of_matrix)
        return _shaped(product(duals, (as_pairs(conjugate(matrix)) if real else matrix).mT), dual)


@dataclass(frozen=True)
class Diagonal:
    """Multiply each amplitude by exp(i · its phase)."""

    phases: Affine
    variable: bool
    per_sample: bool

    def apply(self, state: Array, operands: Operands) -> tuple[Array, tuple]:
        factors = self._factors(operands)
        after = _times(state, factors)
        return after, (after, factors, state.shape[1])

    def undo(self, state: Array, operands: Operands) -> tuple[Array, tuple]:
        factors = self._factors(operands)
        return _times(state, factors.conj()), (state, factors, state.shape[1])

    def pull_back(self, dual: Array, memo: tuple, operands: Operands, into: Gradients) -> Array:
        after, factors, rows = memo
        if self.variable:
            slopes, size = -(after * dual).imag, factors.shape[2]
            slopes = slopes if slopes.shape[2] == size else _grid(slopes, size).sum(2)
            self.phases.pull_back(slopes, operands.sources, into.sources)
        return summed_to(_times(dual, factors), rows)

    def _factors(self, operands: Operands) -> Array:
        phases = self.phases.apply(operands.sources)
        xp = library(phases)
        return from_parts(xp.cos(phases), xp.sin(phases))


@dataclass(frozen=True)
class Branch:
    """Make two branches of each, with the diagonals ``factors``, ``(2, 2**n)``.

    The squared moduli of the two factors of an amplitude add up to 1, so that it can be undone.
    """

    factors: Array

    def apply(self, state: Array, operands: Operands) -> tuple[Array, None]:
        after = _grid(state, 1, self.factors.shape[1]) * self.factors
        return after.reshape(*state.shape[:2], -1), None

    def undo(self, state: Array, operands: Operands) -> tuple[Array, None]:
        return self._merge(state, conjugate(self.factors)), None

    def pull_back(self, dual: Array, memo: None, operands: Operands, into: Gradients) -> Array:
        return self._merge(dual, self.factors)

    @staticmethod
    def _merge(state: Array, factors: Array) -> Array:
        terms = _grid(state, *factors.shape) * factors
        return (terms[..., 0, :] + terms[..., 1, :]).reshape(*state.shape[:2], -1)


Step = Reorder | Multiply | Diagonal | Branch


def _rows(state: Array, size: int) -> Array:
    return state if state.shape[2] == size else state.reshape(state.shape[0], -1, size)


def _shaped(rows: Array, like: Array) -> Array:
    return rows if rows.shape[1] == like.shape[1] else rows.reshape(len(rows), like.shape[1], -1)


def _grid(state: Array, *lowest: int) -> Array:
    return state.reshape(*state.shape[:2], -1, *lowest)


def _times(state: Array, factors: Array) -> Array:
    if state.shape[2] == factors.shape[2]:
        return state * factors
    grid = _grid(state, factors.shape[2]) * factors[:, :, None]
    return grid.reshape(*grid.shape[:2], -1)
