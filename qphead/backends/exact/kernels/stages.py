"""Group passes into stages that share one trip through memory, and work out their walks."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import xor
from typing import NamedTuple

import numpy as np

from qphead.backends.exact import tuning
from qphead.backends.exact.kernels import program
from qphead.backends.exact.kernels.spans import Span, parities, walk_deltas
from qphead.circuits.rewrite.qubits import set_bits


class Pass(NamedTuple):
    """A pass over the elements whose index has at most ``bits`` bits; the others are still zero.

    Attributes:
        columns: For each rotation or overlap, the XOR masks of its partner's element and lane.
        masks: As in ``program.PASS``.
        nodes: The rows of the nodes whose coefficients it reads.
    """

    kind: int
    bits: int
    columns: list[tuple[int, int]]
    masks: list[int]
    nodes: list[np.void]


def staged(passes: Sequence[Pass], lanes: int, element_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the arrays of stages and of passes."""
    whole, block, run = (
        (size // element_bytes).bit_length() - 1
        for size in (tuning.WHOLE_BYTES, tuning.BLOCK_BYTES, tuning.RUN_BYTES)
    )
    block = whole if max((each.bits for each in passes), default=0) <= whole else block
    groups = list(_groups(passes, block, run))
    stages, rows = np.zeros(len(groups), program.STAGE), np.zeros(len(passes), program.PASS)
    for stage, (first, last, needed) in zip(stages, groups, strict=True):
        bits = passes[last - 1].bits
        span = _block_span(needed, min(block, bits), bits)
        outside = span.complement(bits)
        in_place = span.basis == [1 << bit for bit in range(len(span))]
        gates = sum(each.kind < program.PROBABILITIES for each in passes[first:last])
        stage["first"], stage["first_measuring"], stage["last"] = first, first + gates, last
        stage["blocks"], stage["count"] = 2 ** len(outside), 2 ** len(span)
        stage["in_place"], stage["block_bits"][: len(outside)] = in_place, outside
        offsets = [2 * lanes * mask for mask in span.basis]
        stage["deltas"] = walk_deltas(offsets, program.MAX_TABLE_BITS + 1)
        for index in range(first, last):
            size = min(passes[index].bits, len(span)) if in_place else len(span)
            _write_pass(rows[index], passes[index], span, size, lanes)
    return stages, rows


def _groups(passes: Sequence[Pass], block: int, run: int) -> Iterator[tuple[int, int, Span]]:
    """Yield ranges of passes whose partners all lie within a block of ``block`` bits."""
    low = [1 << bit for bit in range(run)]
    first, span = 0, Span(low)
    for index, each in enumerate(passes):
        columns = [column for column, _ in each.columns]
        # A stage visits all that its last pass does, so the state must not grow within it.
        grows = index > 0 and each.bits > max(block, passes[index - 1].bits)
        if grows or any(column not in span for column in columns):
            if len(wider := Span(span.basis + columns)) > block or grows:
                yield first, index, span
                first, wider = index, Span(low + columns)
            span = wider
    if passes:
        yield first, len(passes), span


def _block_span(needed: Span, size: int, bits: int) -> Span:
    """Fill a span up to ``size`` with low bits."""
    span = Span(mask for mask in needed.basis if mask.bit_length() <= bits)
    for bit in span.complement(bits)[: size - len(span)]:
        span.add(1 << bit)
    return span.reduced()


def _write_pass(row: np.void, given: Pass, block: Span, size: int, lanes: int) -> None:
    columns = [(block.coordinates(column), lane) for column, lane in given.columns]
    grouped = Span(column for column, _ in columns)
    images = {bit: parities(given.masks, block.basis[bit]) for bit in grouped.complement(size)}
    order = list(images)
    if given.kind >= program.MULTIPLY:
        # Sums into one entry of a table would wait for each other, so the entry changes first.
        distinct = Span()
        leading = [bit for bit in order if len(distinct) < 2 and distinct.add(images[bit])]
        order = leading + [bit for bit in order if bit not in leading]
    directions = [2 * lanes << bit | images[bit] << program.MASK_SHIFT for bit in order]
    offsets = [2 * lanes * column | lane for column, lane in columns]
    members = [reduce(xor, (offsets[k] for k in set_bits(m)), 0) for m in range(2 ** len(offsets))]
    row["kind"], row["count"], row["num_masks"] = given.kind, 2 ** len(order), len(given.masks)
    row["deltas"] = walk_deltas(directions, program.MAX_TABLE_BITS + 1)
    row["masks"][: len(given.masks)], row["columns"][: len(members)] = given.masks, members
    for name in ("values", "slopes"):
        row[name][: len(given.nodes)] = [node[name] for node in given.nodes]
