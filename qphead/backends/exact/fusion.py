"""Fuse operations into steps.

Gates that the batch shares become dense blocks on a few qubits. Phases that differ from sample to
sample, or that straddle blocks, become diagonals. Flips outside blocks only change the frame.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy import sparse

from qphead.backends.exact.angles import Angle, Sources
from qphead.backends.exact.blocks import Block
from qphead.backends.exact.frame import Frame
from qphead.backends.exact.linear import Dense, parities, parity_signs
from qphead.backends.exact.lowering import Fixed, Flip, Operation, Phase
from qphead.backends.exact.operands import ONE, Affine
from qphead.backends.exact.steps import Branch, Diagonal, Multiply, Step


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
                self.remove(first)
        return taken

    def remove(self, operation: Operation) -> None:
        """Remove an operation that can go next."""
        for qubit in operation.qubits:
            self.queues[qubit].popleft()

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
        blocks: The list to which new blocks are added, shared by a whole plan.
        sources: The variables of the operations' angles.
    """

    def __init__(self, frame: Frame, width: int, blocks: list[Block], sources: Sources) -> None:
        self.frame, self.width, self.blocks, self.sources = frame, width, blocks, sources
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

    def branch(self, crossing: Phase, projects: bool) -> None:
        """Add this half's part of a phase across a cut: the projectors, or else the phases."""
        mask, sign = self.frame.parity([each for each in crossing.qubits if each in self.qubits])
        bits, angle = len(self.qubits), crossing.angle
        signs = np.outer([sign, -sign], parity_signs([mask], bits))
        if projects:
            self.steps.append(Branch((signs > 0).astype(complex)))
            return
        self.steps.append(Branch(np.exp(-0.5j * angle.constant * signs) / np.sqrt(2)))
        if angle.terms:
            self._add_phases({mask | 1 << bits: Angle(0.0, angle.terms) * (-sign / 2)}, bits + 1)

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
                first = reorder.forward(first).T
            else:
                self.steps.append(reorder)
        block = Block(operations, qubits, first)
        self.steps.append(Multiply(len(self.blocks), trainable=bool(block.phases)))
        self.blocks.append(block)

    def _add_diagonal(self, operations: Iterable[Operation]) -> None:
        angles: dict[int, Angle] = {}
        for operation in operations:
            if isinstance(operation, Phase):
                mask, sign = self.frame.parity(operation.qubits)
                angles[mask] = angles.get(mask, Angle()) + operation.angle * (-sign / 2)
            elif isinstance(operation, Flip):
                self.frame.apply(operation)
        if angles:
            self._add_phases(angles, len(self.qubits))

    def _add_phases(self, angles: dict[int, Angle], bits: int) -> None:
        """Add the diagonal whose phase at index i is Σ angles[mask] · (−1)^|mask ∧ i|."""
        masks, values = list(angles), list(angles.values())
        maps = {
            source: parities(matrix, masks, bits)
            for source, matrix in self.sources.matrices(values).items()
        }
        constant = parities(sparse.coo_array([[each.constant for each in values]]), masks, bits)
        variable = bool(maps)
        if isinstance(constant, Dense):
            phases = Affine.of(maps, constant.matrix[0])
        else:
            needed = any(each.constant for each in values) or not variable
            phases = Affine(maps | {ONE: constant} if needed else maps, None)
        self.steps.append(Diagonal(phases, variable, any(each.per_sample for each in values)))


def _shared(operation: Operation) -> bool:
    return not operation.per_sample


def _is_phase(operation: Operation) -> bool:
    return isinstance(operation, Phase)


def _constant(operation: Operation) -> bool:
    """Blocks wider than usual take no weights, whose tables would be too large."""
    return not (isinstance(operation, Phase) and operation.angle.terms)
