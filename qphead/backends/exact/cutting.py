"""Cut a shallow circuit in two, so that no gate has to pass over the whole state.

With P₀ and P₁ the projectors on the eigenvalues ±1 of Z_A, a phase across the cut is

    exp(−iθ Z_A ⊗ Z_B / 2) = P₀ ⊗ exp(−iθ Z_B / 2) + P₁ ⊗ exp(+iθ Z_B / 2).

After k of them the state is Σᵣ |aᵣ⟩ ⊗ |bᵣ⟩ with 2ᵏ branches r. Each half evolves its own factor of
every branch, and one matrix product joins them (the Schrödinger–Feynman method).
"""

from collections.abc import Sequence
from typing import NamedTuple

from qphead.backends.exact.lowering import Fixed, Flip, Operation, Phase, controlled_x

# Past this many, the branches cost as much as the blocks that it spares.
_MAX_CROSSINGS = 5


class Cut(NamedTuple):
    """A circuit in two halves.

    Attributes:
        halves: The lower qubits and the higher ones.
        apart: The operations that the halves do. Each is within one half, or is a crossing.
        crossings: The phases that act on both halves, in order.
        joined: The flips and phases that end the circuit, and are done to the whole state.
    """

    halves: tuple[range, range]
    apart: list[Operation]
    crossings: list[Phase]
    joined: list[Operation]


def cut(operations: Sequence[Operation], num_qubits: int) -> Cut | None:
    """Cut in the middle, if the two halves with all their branches are no larger than the state."""
    middle = (num_qubits + 1) // 2
    leading, joined = _split_off_ending(operations)
    apart: list[Operation] = []
    crossings: list[Phase] = []

    def crosses(operation: Operation) -> bool:
        return min(operation.qubits) < middle <= max(operation.qubits)

    for operation in leading:
        if not crosses(operation):
            apart.append(operation)
            continue
        if isinstance(operation, Fixed):
            return None
        parts = list(controlled_x(operation.qubits)) if isinstance(operation, Flip) else [operation]
        apart += parts
        crossings += [part for part in parts if isinstance(part, Phase) and crosses(part)]
        if len(crossings) > min(_MAX_CROSSINGS, num_qubits - middle):
            return None
    halves = range(middle), range(middle, num_qubits)
    return Cut(halves, apart, crossings, joined) if crossings else None


def _split_off_ending(operations: Sequence[Operation]) -> tuple[list[Operation], list[Operation]]:
    """Return the operations that are matrices or come before one, and the others."""
    leading: list[Operation] = []
    ending: list[Operation] = []
    busy: set[int] = set()
    for operation in reversed(operations):
        if isinstance(operation, Fixed) or busy.intersection(operation.qubits):
            busy.update(operation.qubits)
            leading.append(operation)
        else:
            ending.append(operation)
    return leading[::-1], ending[::-1]
