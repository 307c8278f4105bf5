"""The inner loops over a block of a state, and their backward passes.

The backward pass is the adjoint method. It carries the loss's gradient by the state, the *dual*,
back through each gate, and undoes the gate on the state as well, so that no state is stored.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import Any

from qphead.backends.exact.kernels import program
from qphead.backends.exact.kernels.vectors import (
    Pointer,
    Record,
    Value,
    Variable,
    loop,
    vectorised,
    when,
)

# How many elements ahead a gathered block is fetched from memory.
_PREFETCHED = 32


def _walk(step: Record, start: Value) -> Iterator[tuple[Value, Value]]:
    """Yield the offset of each position of a pass, and the parities of the pass's masks there."""
    position = Variable(start)
    for index in loop(step.count):
        yield position.value & (2**program.MASK_SHIFT - 1), position.value >> program.MASK_SHIFT
        position.value ^= step.deltas[(index + 1).trailing_zeros()]


def _shear(u: Value, v: Value, tangent: Value, sine: Value) -> tuple[Value, Value]:
    """Rotate (u, v) by φ in three multiply-adds, from tan(φ/2) and sin φ."""
    u = u - tangent * v
    v = v + sine * u
    return u - tangent * v, v


def _coefficients(memory: Pointer, reverse: Value) -> list[Value]:
    """Return a rotation's tangent, sine and sign, negated if the bit ``reverse`` is 1."""
    start = memory + reverse * (3 * memory.lanes)
    return [start[k * memory.lanes] for k in range(3)]


def _rotate(
    count: int, exchange: bool, step: Record, start: Value, work: Pointer, *states: Pointer
) -> None:
    """Apply ``count`` rotations to each group of 2^count amplitudes, held in registers."""
    lanes, members, undo = work.lanes, range(2**count), len(states) - 1
    columns = [step.columns[member] for member in members]
    values = [work + step.values[k] for k in range(count)]
    slopes = [Variable(work.fill(0)) for _ in range(count)]

    def aligned(vector: Value, member: int) -> Value:
        return vector.exchanged(columns[member] & (lanes - 1)) if exchange and member else vector

    for base, directions in _walk(step, start):
        offsets = [
            base ^ (column & -lanes) if member else base for member, column in enumerate(columns)
        ]
        for part in (0, lanes):
            groups = [[aligned((s + part)[offsets[m]], m) for m in members] for s in states]
            for k in range(count):
                tangent, sine, sign = _coefficients(values[k], ((directions >> k) & 1) ^ undo)
                pairs = [(m, m | 1 << k) for m in members if not m >> k & 1]
                if undo:
                    state, dual = groups
                    slope = dual[1 << k] * state[0] - dual[0] * state[1 << k]
                    for u, v in pairs[1:]:
                        slope = slope + dual[v] * state[u] - dual[u] * state[v]
                    slopes[k].value -= sign * slope
                for group in groups:
                    for u, v in pairs:
                        group[u], group[v] = _shear(group[u], group[v], tangent, sine)
            for memory, group in zip(states, groups, strict=True):
                for member in members:
                    (memory + part)[offsets[member]] = aligned(group[member], member)
    for k in range(count * undo):
        work[step.slopes[k]] += slopes[k].value


def _rotate_in_lanes(step: Record, start: Value, work: Pointer, *states: Pointer) -> None:
    """Apply one rotation that pairs the lanes of each vector."""
    undo, mask, values = len(states) - 1, step.columns[1], work + step.values[0]
    cosine, slope = work.fill(1) - values[0] * values[work.lanes], Variable(work.fill(0))
    for base, direction in _walk(step, start):
        _, sine, sign = _coefficients(values, direction ^ undo)
        products = []
        for offset in (base, base + work.lanes):
            vectors = [memory[offset] for memory in states]
            partners = [vector.exchanged(mask) for vector in vectors]
            products.append(vectors[-1] * partners[0])
            for memory, vector, partner in zip(states, vectors, partners, strict=True):
                memory[offset] = cosine * vector - sine * partner
        slope.value += sign * reduce(add, products)
    if undo:
        work[step.slopes[0]] += slope.value


def _multiply(step: Record, start: Value, work: Pointer, *states: Pointer) -> None:
    """Multiply each amplitude by its entry in a table of phase factors."""
    lanes, undo = work.lanes, len(states) - 1
    table, slopes = work + step.values[0], work + step.slopes[0]
    for offset, entry in _walk(step, start):
        cosine, sine = table[entry * (2 * lanes)], table[entry * (2 * lanes) + lanes]
        parts = [(memory[offset], memory[offset + lanes]) for memory in states]
        if undo:
            (real, imaginary), (of_real, of_imaginary) = parts
            slopes[entry * lanes] = (
                slopes[entry * lanes] + of_imaginary * real - of_real * imaginary
            )
            sine = -sine
        for memory, (real, imaginary) in zip(states, parts, strict=True):
            memory[offset] = cosine * real - sine * imaginary
            memory[offset + lanes] = cosine * imaginary + sine * real


def _measure(kind: int, step: Record, start: Value, work: Pointer, *states: Pointer) -> None:
    """Sum ψ*(i ⊕ x) ψ(i) into a table; backwards, add the table times ψ(i ⊕ x) to the dual.

    Both ends of a pair add the same to an output, so a pair of elements is visited once.
    """
    lanes, column, table, state = work.lanes, step.columns[1], work + step.values[0], states[0]

    def aligned(parts: list[Value]) -> list[Value]:
        return [each.exchanged(column & (lanes - 1)) for each in parts]

    for offset, entry in _walk(step, start):
        own = other = [state[offset], state[offset + lanes]]
        weight, partner = table[entry * lanes], offset ^ (column & -lanes)
        if kind != program.PROBABILITIES:
            other = aligned([state[partner], state[partner + lanes]])
        returned = own
        if kind == program.IMAGINARY_OVERLAPS:
            other, returned = [-other[1], other[0]], [own[1], -own[0]]
        if len(states) == 1:
            table[entry * lanes] = weight + own[0] * other[0] + own[1] * other[1]
            continue
        if kind != program.PROBABILITIES:
            weight = weight * 0.5
            for part, value in enumerate(aligned([weight * each for each in returned])):
                states[1][partner + part * lanes] += value
        for part, value in enumerate(other):
            states[1][offset + part * lanes] += weight * value


_LOOPS: dict[int, Callable[..., None]] = {
    **{program.ROTATE + k: partial(_rotate, k + 1, False) for k in range(3)},
    **{program.EXCHANGE + k: partial(_rotate, k + 1, True) for k in range(3)},
    program.IN_LANES: _rotate_in_lanes,
    program.MULTIPLY: _multiply,
    **{
        kind: partial(_measure, kind)
        for kind in (program.PROBABILITIES, program.REAL_OVERLAPS, program.IMAGINARY_OVERLAPS)
    },
}


@vectorised
def run_pass(step: Record, block: Value, work: Pointer, *states: Any) -> None:
    """Do a pass on a state or, given its dual too, undo it and add to the gradients.

    ``block`` is the index of the block's first element in the whole state.
    """
    start = Variable(block.like(0))
    with when(block):
        for bit in loop(step.num_masks):
            start.value ^= (step.masks[bit] & block).parity() << (bit + program.MASK_SHIFT)
    for kind, body in _LOOPS.items():
        with when(step.kind.equals(kind)):
            body(step, start.value, work, *states)


def _copy_block(gather: bool, stage: Record, block: Value, whole: Pointer, own: Pointer) -> None:
    size = 2 * whole.lanes
    here, ahead = Variable(block * size), Variable(block * size)

    def advance(position: Variable, index: Value) -> None:
        position.value ^= stage.deltas[(index + 1).trailing_zeros()]

    for index in loop(block.like(_PREFETCHED * gather)):
        advance(ahead, index)
    for index in loop(stage.count):
        for part in (0, whole.lanes):
            if gather:
                whole.prefetch(ahead.value + part)
                own[index * size + part] = whole[here.value + part]
            else:
                whole[here.value + part] = own[index * size + part]
        advance(here, index)
        advance(ahead, index + _PREFETCHED)


# Copy a block's scattered elements into one stretch of memory that stays in the cache, and back.
gather_block = vectorised(partial(_copy_block, True))
scatter_block = vectorised(partial(_copy_block, False))
