"""The three things that are done to a batch of states ``(heads, batch, 2**n)``.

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
    summed_to,
)
from qphead.backends.exact.linear import BitMap
from qphead.backends.exact.operands import Affine, Gradients, Operands


@dataclass(frozen=True)
class Reorder:
    """Permute the amplitudes."""

    forward: BitMap
    backward: BitMap

    def apply(self, state: Array, operands: Operands) -> tuple[Array, None]:
        return self.forward(state), None

    def undo(self, state: Array, operands: Operands) -> tuple[Array, None]:
        return self.backward(state), None

    def pull_back(self, dual: Array, memo: None, operands: Operands, into: Gradients) -> Array:
        return self.backward(dual)


@dataclass(frozen=True)
class Multiply:
    """Apply a block's matrix to the lowest bits. A real state takes a product of half the cost."""

    block: int
    trainable: bool

    def apply(self, state: Array, operands: Operands) -> tuple[Array, Array]:
        matrix = operands.matrices[self.block]
        rows = _rows(state, matrix)
        after = rows @ matrix if is_complex(rows) else from_pairs(rows @ as_pairs(matrix))
        return _shaped(after, state), rows

    def undo(self, state: Array, operands: Operands) -> tuple[Array, Array]:
        matrix = operands.matrices[self.block]
        rows = _rows(state, matrix) @ conjugate(matrix).mT
        return _shaped(rows, state), rows

    def pull_back(self, dual: Array, rows: Array, operands: Operands, into: Gradients) -> Array:
        matrix, real = operands.matrices[self.block], not is_complex(rows)
        duals = as_pairs(_rows(dual, matrix)) if real else _rows(dual, matrix)
        if self.trainable and into.matrices is not None:
            of_matrix = rows.mT @ duals
            into.matrices.add(self.block, from_pairs(of_matrix) if real else of_matrix)
        return _shaped(duals @ (as_pairs(conjugate(matrix)) if real else matrix).mT, dual)


def _rows(state: Array, matrix: Array) -> Array:
    size = matrix.shape[1]
    return state if state.shape[2] == size else state.reshape(state.shape[0], -1, size)


def _shaped(rows: Array, like: Array) -> Array:
    return rows if rows.shape[2] == like.shape[2] else rows.reshape(-1, *like.shape[1:])


@dataclass(frozen=True)
class Diagonal:
    """Multiply each amplitude by exp(i · its phase)."""

    phases: Affine
    variable: bool
    per_sample: bool

    def apply(self, state: Array, operands: Operands) -> tuple[Array, tuple]:
        factors = self._factors(operands)
        after = state * factors
        return after, (after, factors, state.shape[1])

    def undo(self, state: Array, operands: Operands) -> tuple[Array, tuple]:
        factors = self._factors(operands)
        return state * factors.conj(), (state, factors, state.shape[1])

    def pull_back(self, dual: Array, memo: tuple, operands: Operands, into: Gradients) -> Array:
        after, factors, rows = memo
        if self.variable:
            self.phases.pull_back(-(after * dual).imag, operands.sources, into.sources)
        return summed_to(dual * factors, rows)

    def _factors(self, operands: Operands) -> Array:
        phases = self.phases.apply(operands.sources)
        xp = library(phases)
        return from_parts(xp.cos(phases), xp.sin(phases))


Step = Reorder | Multiply | Diagonal
