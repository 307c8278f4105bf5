"""Where each basis state is stored, so that X, CX and SWAP gates move no amplitude."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import xor

import numpy as np

from qphead.backends.exact.compile.operations import Flip
from qphead.circuits.rewrite.qubits import set_bits


class Frame:
    """An affine map over GF(2) between storage indices and the values of the qubits.

    At index i, qubit q has the value parity(rows[q] ∧ i) ⊕ flipped[q]. Conversely, a basis state
    is stored at ``origin`` ⊕ the ``columns`` of the qubits that are 1 in it.
    """

    def __init__(self, rows: Sequence[int], columns: Sequence[int]) -> None:
        self.rows, self.columns = list(rows), list(columns)
        self.flipped, self.origin = [False] * len(rows), 0

    @classmethod
    def in_order(cls, bits: Iterable[int]) -> "Frame":
        """Return the frame that stores each qubit in its bit of ``bits``."""
        masks = [1 << bit for bit in bits]
        return cls(masks, masks)

    def apply(self, flip: Flip) -> None:
        """Apply the gate by relabelling the amplitudes."""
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

    def partner(self, x: int) -> int:
        """Return what X on the qubits of the mask ``x`` does to a storage index, as an XOR mask."""
        return reduce(xor, (self.columns[qubit] for qubit in set_bits(x)), 0)


def xors(masks: Sequence[int], offset: int) -> np.ndarray:
    """Return, for each index, ``offset`` ⊕ the masks at the index's set bits."""
    found = np.array([offset])
    for mask in masks:
        found = np.concatenate([found, found ^ mask])
    return found
