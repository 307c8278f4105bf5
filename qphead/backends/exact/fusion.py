"""Fuse operations into steps.

Gates that the batch shares become dense blocks on a few qubits. Phases that differ from sample to
sample, or that straddle blocks, become diagonals. Flips outside blocks only change the frame.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch

from qphead.backends.exact.angles import Angle, Angles
from qphead.backends.exact.blocks import Block
from qphead.backends.exact.frame import Frame
from qphead.backends.exact.linear import parities
from qphead.backends.exact.lowering import Fixed, Flip, Operation, Phase
from qphead.backends.exact.steps import Diagonal, Multiply, Step


class Pending:
    """The operations that are still to be placed, as one queue for each qubit."""

    def __init__(self, operations: Iterable[Operation], qubits: Iterable[int]) -> None:
        self.queues: dict[int, deque[Operation]] = {qubit: deque() for qubit in qubits}
        for operation in operations:
            for qubit in operation.qubits:
                self.queues[qubit].append(operation)

    def __bool__(self) -> bool:
        return any(self.queues.values())

    def take(self, qubits: Iterable[int], accept: Callable[[Operation], bool]) -> list[Operation]:
        """Remove, in a valid order, all accepted operations within ``qubits`` that can go next."""
        within, taken = set(qubits), []
        waiting = sorted(within, reverse=True)
        while waiting:
            queue = self.queues[waiting.pop()]
            if not queue:
                continue
            first = queue[0]
            if all(q in within and self.queues[q][0] is first for q in first.qubits) and accept(
                first
            ):
                taken.append(first)
                waiting += first.qubits
                for qubit in first.qubits:
                    self.queues[qubit].popleft()
        return taken

    def next_matrix(self, qubit: int) -> Fixed | None:
        """Return the matrix on ``qubit`` that a block could reach now."""
        operation = self._after_phases(qubit)
        if isinstance(operation, Fixed) and all(
            self._after_phases(other) is operation for other in operation.qubits
        ):
            return operation
        return None

    def _after_phases(self, qubit: int) -> Operation | None:
        for each in self.queues[qubit]:
            if not isinstance(each, Phase) or each.per_sample or len(each.qubits) > 1:
                return each
        return None


class Fuser:
    """Turns pending operations into ``steps`` on one register.

    Args:
        frame: How the register is stored; it is updated as steps are added.
        width: The number of qubits in a block.
        blocks: The list to which new blocks are added, shared by a whole program.
    """

    def __init__(self, frame: Frame, width: int, blocks: list[Block]) -> None:
        self.frame, self.width, self.blocks = frame, width, blocks
        self.qubits = sorted(frame.rows)
        self.steps: list[Step] = []

    def fuse(self, pending: Pending) -> None:
        """Place every pending operation. A diagonal waits until no block can go on."""
        while pending:
            if len(self.qubits) <= self.width:
                waiting = pending.take(self.qubits, _shared)
                if any(isinstance(operation, Fixed) for operation in waiting):
                    self._add_block(waiting, self.frame.by_storage(self.qubits))
                    continue
            else:
                waiting = []
                self._add_diagonal(pending.take(self.qubits, lambda each: isinstance(each, Flip)))
                if self._add_layer(pending):
                    continue
            waiting += pending.take(self.qubits, lambda each: not isinstance(each, Fixed))
            self._add_diagonal(waiting)

    def store_in_order(self) -> None:
        """End with the register's lowest qubit in the lowest bit, and so on."""
        if reorder := self.frame.lower(self.qubits):
            self.steps.append(reorder)

    def _add_layer(self, pending: Pending) -> bool:
        """Cover the matrices that can go next with blocks; say whether there were any."""
        ready = [q for q in self.frame.by_storage(self.qubits) if pending.next_matrix(q)]
        found = bool(ready)
        while matrices := [matrix for q in ready if (matrix := pending.next_matrix(q))]:
            chosen = set(matrices[0].qubits)
            # Spare places go to other qubits, so that the blocks have one size and absorb more.
            for qubits in [*(each.qubits for each in matrices), *zip(self.qubits)]:
                if len(chosen.union(qubits)) <= self.width:
                    chosen.update(qubits)
            operations = pending.take(chosen, _shared if len(chosen) <= self.width else _constant)
            if not any(each is matrices[0] for each in operations):
                self._add_diagonal(operations + pending.take(chosen, _is_phase))
                continue
            self._add_block(operations, self.frame.by_storage(chosen))
            ready = [qubit for qubit in ready if qubit not in chosen]
        return found

    def _add_block(self, operations: Sequence[Operation], qubits: Sequence[int]) -> None:
        first = np.eye(2 ** len(qubits))
        if reorder := self.frame.lower(qubits):
            if len(qubits) == len(self.qubits):
                first = reorder.forward(torch.from_numpy(first)).numpy().T
            else:
                self.steps.append(reorder)
        self.steps.append(Multiply(len(self.blocks)))
        self.blocks.append(Block(operations, qubits, first))

    def _add_diagonal(self, operations: Iterable[Operation]) -> None:
        angles: dict[int, Angle] = {}
        for operation in operations:
            if isinstance(operation, Phase):
                mask, sign = self.frame.parity(operation.qubits)
                angles[mask] = angles.get(mask, Angle()) + operation.angle * sign
            elif isinstance(operation, Flip):
                self.frame.apply(operation)
        if angles:
            table = parities(list(angles), [-0.5] * len(angles), len(self.qubits))
            self.steps.append(Diagonal(Angles.of(list(angles.values())), table))


def _shared(operation: Operation) -> bool:
    return not operation.per_sample


def _is_phase(operation: Operation) -> bool:
    return isinstance(operation, Phase)


def _constant(operation: Operation) -> bool:
    """Blocks wider than usual take no weights, whose tables would be too large."""
    return not (isinstance(operation, Phase) and operation.angle.terms)
