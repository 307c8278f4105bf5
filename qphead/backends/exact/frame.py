"""Where each basis state is stored, so that X, CX and SWAP gates cost nothing when they occur."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import xor

from qphead.backends.exact.linear import BitMap
from qphead.backends.exact.lowering import Flip
from qphead.backends.exact.steps import Reorder


class Frame:
    """An affine map over GF(2) between storage indices and the values of the qubits.

    At index i, qubit q has the value parity(rows[q] ∧ i) ⊕ flipped[q]. Conversely, a basis state
    is stored at ``origin`` ⊕ the ``columns`` of the qubits that are 1 in it.

    Args:
        order: The qubit that each bit of the index holds, lowest bit first.
    """

    def __init__(self, order: Sequence[int]) -> None:
        self._lay_out(order)

    def _lay_out(self, order: Sequence[int]) -> None:
        self.rows = {qubit: 1 << bit for bit, qubit in enumerate(order)}
        self.columns = dict(self.rows)
        self.flipped = dict.fromkeys(order, False)
        self.origin = 0

    def apply(self, flip: Flip) -> None:
        """Apply the gate by relabelling, without moving an amplitude."""
        if len(flip.qubits) == 1:
            (target,) = flip.qubits
            self.flipped[target] ^= True
            self.origin ^= self.columns[target]
        else:
            control, target = flip.qubits
            self.rows[target] ^= self.rows[control]
            self.flipped[target] ^= self.flipped[control]
            self.columns[control] ^= self.columns[target]

    def parity(self, qubits: Sequence[int]) -> tuple[int, int]:
        """Return the mask and the sign with which Z⊗…⊗Z on ``qubits`` acts on storage."""
        mask = reduce(xor, (self.rows[qubit] for qubit in qubits), 0)
        return mask, (-1) ** sum(self.flipped[qubit] for qubit in qubits)

    def by_storage(self, qubits: Iterable[int]) -> list[int]:
        """Return ``qubits``, those in the lowest bits first."""
        return sorted(qubits, key=self.rows.__getitem__)

    def lower(self, qubits: Sequence[int]) -> Reorder | None:
        """Store ``qubits`` in the lowest bits, in order; return the step that does it, if any."""
        if all(
            self.rows[qubit] == self.columns[qubit] == 1 << bit and not self.flipped[qubit]
            for bit, qubit in enumerate(qubits)
        ):
            return None
        order = [*qubits, *self.by_storage(set(self.rows).difference(qubits))]
        new_columns = [
            sum((self.rows[qubit] >> old & 1) << new for new, qubit in enumerate(order))
            for old in range(len(order))
        ]
        new_origin = sum(self.flipped[qubit] << new for new, qubit in enumerate(order))
        step = Reorder(
            BitMap.of([self.columns[qubit] for qubit in order], self.origin),
            BitMap.of(new_columns, new_origin),
            2 ** len(order),
        )
        self._lay_out(order)
        return step
