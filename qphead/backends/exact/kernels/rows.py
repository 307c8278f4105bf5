"""Move numbers between the rows of the caller's arrays and the lanes of vectors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qphead.backends.exact.kernels import program
from qphead.backends.exact.kernels.compilation import kernel
from qphead.backends.exact.kernels.vectors import (
    Pointer,
    Value,
    Variable,
    at,
    lanes_of,
    loop,
    trailing_zeros,
    vectorised,
    when,
)


def _transposed(vectors: list[Value]) -> list[Value]:
    lanes = len(vectors)
    for bit in (1 << k for k in range(lanes.bit_length() - 1)):
        for row in (each for each in range(lanes) if not each & bit):
            low, high = vectors[row], vectors[row | bit]
            picks = [lanes + (lane ^ bit) if lane & bit else lane for lane in range(lanes)]
            vectors[row] = low.shuffled(picks, high)
            vectors[row | bit] = low.shuffled([pick ^ bit for pick in picks], high)
    return vectors


@vectorised
def _load_square(source: Pointer, rows: Pointer, width: Value, into: Pointer, step: Value) -> None:
    vectors = [source[rows[lane] * width] for lane in range(source.lanes)]
    for column, vector in enumerate(_transposed(vectors)):
        into[step * column] = vector


def _store_square(
    add: bool, target: Pointer, rows: Pointer, width: Value, source: Pointer, step: Value
) -> None:
    vectors = [source[step * column] for column in range(source.lanes)]
    for lane, vector in enumerate(_transposed(vectors)):
        offset = rows[lane] * width
        target[offset] = target[offset] + vector if add else vector


_add_square = vectorised(partial(_store_square, True))
_set_square = vectorised(partial(_store_square, False))


@kernel
def load_rows(source: Any, rows: Any, width: int, into: Any, step: int) -> None:
    """Make a vector of each column of ``source``, ``step`` apart; lane l takes row ``rows[l]``."""
    lanes = lanes_of(source)
    whole = width - width % lanes
    for column in range(0, whole, lanes):
        _load_square(at(source, column), rows, width, at(into, column * step), step)
    for column in range(whole, width):
        for lane in range(lanes):
            into[column * step + lane] = source[rows[lane] * width + column]


@kernel
def store_rows(
    target: Any, rows: Any, used: int, width: int, source: Any, step: int, add: bool
) -> None:
    """Do the reverse of ``load_rows`` for the first ``used`` lanes, adding or overwriting."""
    lanes = lanes_of(target)
    whole = width - width % lanes if used == lanes else 0
    for column in range(0, whole, lanes):
        if add:
            _add_square(at(target, column), rows, width, at(source, column * step), step)
        else:
            _set_square(at(target, column), rows, width, at(source, column * step), step)
    for lane in range(used):
        row = at(target, rows[lane] * width)
        for column in range(whole, width):
            row[column] = source[column * step + lane] + (row[column] if add else 0)


@vectorised
def copy_vectors(source: Pointer, gap: Value, target: Pointer, step: Value, count: Value) -> None:
    """Copy ``count`` vectors that lie ``gap`` apart to places ``step`` apart."""
    for index in loop(count):
        target[index * step] = source[index * gap]


def _over_a_sample(total: Variable, combine: Any, lanes_per_row: Value, lanes: int) -> Value:
    """Combine the lanes of ``total``, if they all belong to one sample."""
    with when(lanes_per_row - 1):
        for bit in range(lanes.bit_length() - 1):
            swapped = total.value.shuffled([lane ^ 1 << bit for lane in range(lanes)])
            total.value = combine(total.value, swapped)
    return total.value


def _real_sum(term: Callable[[Value], Value], state: Pointer, size: Value, spread: Value) -> Value:
    """Sum ``term`` of each element's offset over a sample, in blocks, to bound rounding errors."""
    total, block = (
        Variable(state.fill(0)),
        size >> (size.trailing_zeros() - state.lanes.bit_length() >> 1),
    )
    for start in loop(size, block):
        part = Variable(state.fill(0))
        for offset in loop(block, 2 * state.lanes):
            part.value += term(start + offset)
        total.value += part.value
    return _over_a_sample(total, Value.__add__, spread, state.lanes)


@vectorised
def normalise(state: Pointer, size: Value, lanes_per_row: Value) -> None:
    """Make a state of the real parts, and put one over their norm behind it.

    A sample that is all zero becomes |0…0⟩. No square overflows or vanishes.
    """
    lanes = state.lanes
    largest = Variable(state.fill(float(np.finfo(f"f{state.itemsize}").tiny)))
    for offset in loop(size, 2 * lanes):
        largest.value = largest.value.maximum(state[offset].call("fabs"))
    scale = state.fill(1) / _over_a_sample(largest, Value.maximum, lanes_per_row, lanes)
    total = _real_sum(lambda i: (v := state[i] * scale) * v, state, size, lanes_per_row)
    empty = total.is_zero()
    scale = scale * empty.is_zero() + empty
    factor = state.fill(1) / (total + empty).call("sqrt")
    for offset in loop(size, 2 * lanes):
        state[offset], state[offset + lanes] = state[offset] * scale * factor, 0
    first_lanes = Variable(state.fill(1))
    with when(lanes_per_row - 1):
        first_lanes.value = state.fill(1).shuffled([0] + [lanes] * (lanes - 1), state.fill(0))
    state[0] += empty * first_lanes.value
    state[size] = scale * factor


@vectorised
def through_the_norm(state: Pointer, dual: Pointer, size: Value, lanes_per_row: Value) -> None:
    """Turn the dual's real parts into the gradient by what ``normalise`` was given."""
    along = _real_sum(lambda i: state[i] * dual[i], state, size, lanes_per_row)
    lanes, factor = state.lanes, state[size]
    for offset in loop(size, 2 * lanes):
        dual[offset] = (dual[offset] - along * state[offset]) * factor


@kernel
def copy_amplitudes(
    layout: Any, nodes: Any, work: Any, state: Any, array: Any, rows: Any, used: int, out: bool
) -> None:
    """Copy a tile's final states to their complex rows of ``array``, or those rows to ``state``."""
    lanes, count = lanes_of(state), layout.num_outputs // 2
    for lane in range(0, used, layout.lanes_per_row):
        sign = work[0]
        for index in range(layout.observable_nodes):
            if nodes[index].kind == program.ROTATION:
                sign *= work[nodes[index].values + (program.ROTATION_VECTORS - 1) * lanes + lane]
        row, offset = at(array, rows[lane] * layout.num_outputs), layout.origin + lane
        for index in range(count):
            if out:
                row[2 * index], row[2 * index + 1] = (
                    sign * state[offset],
                    sign * state[offset + lanes],
                )
            else:
                state[offset], state[offset + lanes] = (
                    sign * row[2 * index],
                    sign * row[2 * index + 1],
                )
            offset ^= layout.deltas[trailing_zeros(index + 1)]


@kernel
def copy_probabilities(
    layout: Any, table: Any, targets: Any, array: Any, rows: Any, used: int, out: bool
) -> None:
    """Add a table of probabilities to their outputs, or fill it with twice their gradient."""
    # A sample has either one lane of each vector, or all of them.
    step = lanes_of(table) // layout.lanes_per_row
    for lane in range(0, used, layout.lanes_per_row):
        row, index = at(array, rows[lane] * layout.num_outputs), lane
        while index < len(targets):
            target = at(targets, index)[0]
            if out:
                row[target] += table[index]
            else:
                table[index] = row[target] + row[target]
            index += step
