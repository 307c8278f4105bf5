"""Fuse transfer matrices into blocks on a few wires, each of which is one pass over the state."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from qphead.backends.exact.density.transfers import Transfer, size_of

# The components of a block's wires: those of two qubits.
_BLOCK_SIZE = 16
# Up to this many wires, a pass over a state costs less than a product of matrices for each sample.
_FEW_WIRES = 6


@dataclass(eq=False)
class Block:
    """A product of transfer matrices.

    Attributes:
        factors: In time order. After `fused`, each is on all ``wires``, and has an angle unless it
            is the only one.
        kinds: For its factors with an angle, whether that differs from sample to sample.
        before: The components that each wire has in the state before the block; 1 for a new wire.
        after: Those that it keeps; 1 for a wire that is then traced out.
    """

    wires: tuple[int, ...]
    factors: list[Transfer]
    kinds: set[bool] = field(default_factory=set)
    before: list[int] = field(default_factory=list)
    after: list[int] = field(default_factory=list)


def causal_cone(
    transfers: list[Transfer], wires: Iterable[int], of_inputs: bool = False
) -> tuple[list[Transfer], list[Transfer]]:
    """Return those that can affect ``wires``, and the others, which may come after them.

    ``of_inputs`` also counts those that take inputs, and what can affect them.
    """
    reached = set(wires)
    inside: list[Transfer] = []
    outside: list[Transfer] = []
    for each in reversed(transfers):
        if (of_inputs and each.per_sample) or not reached.isdisjoint(each.wires):
            inside.append(each)
            reached.update(each.wires)
        else:
            outside.append(each)
    return inside[::-1], outside[::-1]


def fused(transfers: list[Transfer]) -> list[Block]:
    """Return blocks with the same product."""
    order: dict[Block, int] = {}
    last: dict[int, Block] = {}
    apart = len({wire for each in transfers for wire in each.wires}) <= _FEW_WIRES

    def may_join(*kinds: set[bool]) -> bool:
        return not apart or len(set().union(*kinds)) < 2

    for position, each in enumerate(transfers):
        own = {each.per_sample} if each.angle else set()
        earlier = sorted({last[wire] for wire in each.wires if wire in last}, key=order.__getitem__)
        if (
            earlier
            and set(each.wires) <= set(earlier[-1].wires)
            and may_join(earlier[-1].kinds, own)
        ):
            block = earlier[-1]
        else:
            block = Block(each.wires, [])
            for other in earlier:
                wires = tuple(dict.fromkeys(block.wires + other.wires))
                fits = size_of(*wires) <= max(_BLOCK_SIZE, size_of(*each.wires))
                is_last = all(last[wire] is other for wire in other.wires)
                if fits and is_last and may_join(other.kinds, block.kinds, own):
                    block.wires, block.factors = wires, block.factors + other.factors
                    block.kinds |= other.kinds
                    del order[other]
            order[block] = position
            last.update(dict.fromkeys(block.wires, block))
        block.factors.append(each)
        block.kinds |= own
        last.update(dict.fromkeys(each.wires, block))
    return [Block(block.wires, _folded(block), block.kinds) for block in order]


def set_sizes(blocks: list[Block], loaded: Collection[int], kept: Mapping[int, int]) -> int:
    """Give each wire room only from its first block to its last, and return the largest state.

    The state starts with the wires ``loaded``, and ends with ``kept[wire]`` components of a wire.
    """
    last = {wire: block for block in blocks for wire in block.wires}
    sizes = dict.fromkeys(loaded, 4)
    size = largest = 4 ** len(loaded)
    for block in blocks:
        block.before = [sizes.get(wire, 1) for wire in block.wires]
        block.after = [kept.get(w, 1) if last[w] is block else size_of(w) for w in block.wires]
        sizes.update(zip(block.wires, block.after, strict=True))
        size = size // int(np.prod(block.before)) * int(np.prod(block.after))
        largest = max(largest, size)
    return largest


def _folded(block: Block) -> list[Transfer]:
    """Multiply each constant factor into a neighbour."""
    factors: list[Transfer] = []
    for each in block.factors:
        terms = _widened(each, block.wires)
        if factors and (each.angle is None or factors[-1].angle is None):
            factors[-1] = Transfer(
                block.wires, terms @ factors[-1].terms, each.angle or factors[-1].angle
            )
        else:
            factors.append(Transfer(block.wires, terms, each.angle))
    return factors


def _widened(transfer: Transfer, wires: tuple[int, ...]) -> np.ndarray:
    if transfer.wires == wires:
        return transfer.terms
    others = [wire for wire in wires if wire not in transfer.wires]
    own = [*transfer.wires, *others]
    index = np.arange(size_of(*wires)).reshape([size_of(wire) for wire in own])
    index = index.transpose([own.index(wire) for wire in wires]).ravel()
    return np.kron(transfer.terms, np.eye(size_of(*others)))[:, index[:, None], index]
