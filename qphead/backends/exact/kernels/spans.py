"""Linear algebra on bit masks, and the grouping of parity masks into small tables."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import xor

from qphead.backends.exact import tuning
from qphead.backends.exact.kernels.program import MAX_TABLE_BITS


class Span:
    """The XORs of some masks.

    Attributes:
        basis: Independent masks, in the order in which they were added.
    """

    def __init__(self, masks: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        # For each highest bit: a mask in the span, and its coordinates in the basis.
        self._by_top: dict[int, tuple[int, int]] = {}
        for mask in masks:
            self.add(mask)

    def __len__(self) -> int:
        return len(self.basis)

    def __contains__(self, mask: int) -> bool:
        return not self._reduce(mask)[0]

    def add(self, mask: int) -> bool:
        """Extend the span by ``mask``, and return whether that was new."""
        rest, coordinates = self._reduce(mask)
        if rest:
            self._by_top[rest.bit_length() - 1] = rest, coordinates | 1 << len(self.basis)
            self.basis.append(mask)
        return rest != 0

    def coordinates(self, mask: int) -> int:
        """Return the bits that say which masks of the basis ``mask`` is the XOR of."""
        return self._reduce(mask)[1]

    def complement(self, num_bits: int) -> list[int]:
        """Return the bits that, with the span, give every mask of ``num_bits`` bits."""
        return [bit for bit in range(num_bits) if bit not in self._by_top]

    def reduced(self) -> "Span":
        """Return this span with its smallest basis, in order, which gives the longest runs."""
        basis: list[int] = []
        for mask in self.basis:
            for other in basis:
                mask = min(mask, mask ^ other)
            basis = [*(min(other, other ^ mask) for other in basis), mask]
        return Span(sorted(basis))

    def _reduce(self, mask: int) -> tuple[int, int]:
        coordinates = 0
        while found := self._by_top.get(mask.bit_length() - 1):
            mask, coordinates = mask ^ found[0], coordinates ^ found[1]
        return mask, coordinates


def parities(masks: Sequence[int], index: int) -> int:
    """Return the integer whose bit k is the parity of ``masks[k]`` ∧ ``index``."""
    return sum(((mask & index).bit_count() & 1) << bit for bit, mask in enumerate(masks))


def walk_deltas(directions: Sequence[int], length: int) -> list[int]:
    """Return what to XOR, by the trailing zeros of a counter, to visit all XORs of ``directions``.

    The order is that of counting in binary, with ``directions[k]`` for bit k.
    """
    return [*accumulate(directions, xor), *[0] * (length - len(directions))]


@lru_cache(maxsize=256)
def table_spans(masks: tuple[int, ...], bits: int, entry_cost: float, uses: int) -> list[Span]:
    """Return spans that cover ``masks``, such that their tables and passes cost least.

    A function of the parities in a span of rank r is a table of 2ʳ entries. Each table takes one
    pass over the 2^bits elements of the state. Its entries are computed once for ``uses`` passes.
    """

    def cost(span: Span) -> float:
        if len(span) > tuning.CACHED_TABLE_BITS:
            return 2**bits * tuning.LARGE_TABLE_COST + 2 ** len(span) * entry_cost
        return 2**bits + 2 ** len(span) * entry_cost / uses

    rank, best, least = len(Span(masks)), list[Span](), float("inf")
    limits = {rank, *(-(-rank * share // 6) for share in (4, 3, 2)), tuning.CACHED_TABLE_BITS}
    for limit in sorted({min(each, rank, MAX_TABLE_BITS) for each in limits}, reverse=True):
        spans, left, total = [], list(masks), 0.0
        while left and total < least:
            spans.append(span := Span())
            for mask in left:
                if len(span) < limit:
                    span.add(mask)
            left, total = [mask for mask in left if mask not in span], total + cost(span)
        if total < least and not left:
            best, least = spans, total
    return best
