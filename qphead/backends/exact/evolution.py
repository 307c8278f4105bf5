"""Run steps on a batch of states, and run them backwards for the gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from qphead.backends.exact.arrays import Array, summed_to
from qphead.backends.exact.operands import WEIGHTS, Gradients, Operands
from qphead.backends.exact.steps import Step

# Memos hold a state for each step. Past this many amplitudes, the adjoint method takes over.
_MEMO_LIMIT = 2**21


class Evolution(NamedTuple):
    """A final state, and the way back from it.

    Without ``memos``, the earlier states are recovered by undoing the steps (the adjoint method),
    so that memory does not grow with depth.
    """

    state: Array
    steps: Sequence[Step]
    memos: list[Any] | None
    first_rows: int

    def pull_back(self, dual: Array, operands: Operands, into: Gradients) -> Array:
        """Take the dual of the final state to that of the first."""
        state = self.state
        memo: Any
        for index in reversed(range(len(self.steps))):
            step = self.steps[index]
            if self.memos is None:
                state, memo = step.undo(state, operands)
            else:
                memo = self.memos[index]
            dual = step.pull_back(dual, memo, operands, into)
        return summed_to(dual, self.first_rows)


def evolve(state: Array, steps: Sequence[Step], operands: Operands, batch: int) -> Evolution:
    """Apply ``steps`` to states that are some or all of a batch of ``batch`` samples."""
    heads, (_, rows, size) = operands.sources[WEIGHTS].shape[0], state.shape
    keep = len(steps) <= 1 or len(steps) * heads * batch * size <= _MEMO_LIMIT
    memos = []
    for step in steps:
        state, memo = step.apply(state, operands)
        if keep:
            memos.append(memo)
    return Evolution(state, steps, memos if keep else None, rows)
