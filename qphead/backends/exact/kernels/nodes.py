"""Gate coefficients from the inputs and weights, outputs from the measured sums, and gradients."""

import math
from typing import Any

import numpy as np

from qphead.backends.exact.kernels import program
from qphead.backends.exact.kernels.compilation import kernel
from qphead.backends.exact.kernels.vectors import (
    Pointer,
    Record,
    Value,
    at,
    lanes_of,
    loop,
    vectorised,
    when,
)

# The terms of the sine's and the cosine's Taylor series that reach full precision at π/2.
_SINGLE_TERMS, _DOUBLE_TERMS = 7, 11


def _half_turn(turns: Value, memory: Pointer) -> tuple[Value, Value, Value]:
    """Return c, s and σ = ±1 with exp(2πi · turns) = σ (c + is) and c ≥ 0."""
    halves = (turns * 2).call("rint")
    angle = (turns - halves * 0.5) * math.tau
    square, series = angle * angle, []
    for power in (0, 1):
        terms = range(_SINGLE_TERMS if memory.itemsize == 4 else _DOUBLE_TERMS)
        *factors, last = [(-1) ** k / math.factorial(2 * k + power) for k in terms]
        series.append(turns.like(last))
        for factor in reversed(factors):
            series[-1] = series[-1] * square + factor
    odd = (halves - (halves * 0.5).call("rint") * 2).call("fabs")
    return series[0], series[1] * angle, odd * -2 + 1


@vectorised
def fill(memory: Pointer, size: Value, value: Value) -> None:
    """Set ``size`` numbers, a whole number of vectors, to the integer ``value``."""
    for offset in loop(size, memory.lanes):
        memory[offset] = value.as_real(memory.item)


@vectorised
def _add_term(term: Record, variables: Pointer, entries: Pointer) -> None:
    factor = entries.fill(term.factor).signed_by_lane(term.lane_mask)
    entries[term.entry] += variables[term.variable] * factor


@vectorised
def _add_transposed(term: Record, variables: Pointer, entries: Pointer) -> None:
    factor = entries.fill(term.factor).signed_by_lane(term.lane_mask)
    variables[term.variable] += entries[term.entry] * factor


@vectorised
def _walsh_transform(table: Pointer, size: Value) -> None:
    """Replace the vectors t[m] by Σₘ (−1)^|m ∧ i| t[m]."""
    for level in loop(size.trailing_zeros() - (table.lanes.bit_length() - 1)):
        stride = size.like(table.lanes) << level
        for index in loop(size >> 1, table.lanes):
            low = index + (index & -stride)
            first, second = table[low], table[low + stride]
            table[low], table[low + stride] = first + second, first - second


@vectorised
def _finish(node: Record, entries: Pointer, work: Pointer) -> None:
    """Turn a node's summed terms into its values, where that is done a vector at a time."""
    lanes, values = work.lanes, work + node.values
    with when(node.kind.equals(program.ROTATION)):
        cosine, sine, values[6 * lanes] = _half_turn(entries[0], work)
        signs = work.fill(1).signed_by_lane(node.lane_mask)
        for k, each in enumerate((signs * sine / (cosine + 1), signs * sine, signs)):
            values[k * lanes], values[(k + 3) * lanes] = each, -each
    with when(node.kind.equals(program.PHASES)):
        for offset in loop(node.size, lanes):
            cosine, sine, sign = _half_turn(entries[offset], work)
            values[offset * 2], values[offset * 2 + lanes] = sign * cosine, sign * sine
    with when(node.kind.equals(program.MUL)):
        values[0] = entries[0] * entries[lanes]


@vectorised
def _scale(memory: Pointer, size: Value) -> None:
    """Turn gradients by an angle in radians into gradients by the angle in turns."""
    for offset in loop(size, memory.lanes):
        memory[offset] *= math.tau


@vectorised
def _product_slopes(entries: Pointer, slope: Pointer) -> None:
    entries[0], entries[entries.lanes] = slope[0] * entries[entries.lanes], slope[0] * entries[0]


@vectorised
def weigh_outputs(gradient: Pointer, count: Value, used: Value) -> None:
    """Double the outputs' gradient, as outputs are quadratic in the state; clear unused lanes."""
    lanes = gradient.fill([float(lane) for lane in range(gradient.lanes)])
    beyond = (lanes - (used - 1).as_real(gradient.item)).maximum(lanes.like(0))
    for index in loop(count):
        gradient[index * gradient.lanes] *= beyond.is_zero() * 2


@kernel
def _function(kind: int, a: float, b: float) -> tuple[float, float, float]:
    """Return a function's value, and its derivatives by its arguments."""
    if kind == program.POW:
        return a**b, b * a ** (b - 1) if b else 0.0, a**b * math.log(a) if a else 0.0
    if kind == program.ABS:
        return abs(a), np.sign(a), 0.0
    if kind == program.SIGN:
        return np.sign(a), 0.0, 0.0
    if kind == program.SIN:
        return math.sin(a), math.cos(a), 0.0
    if kind == program.COS:
        return math.cos(a), -math.sin(a), 0.0
    if kind == program.TAN:
        return math.tan(a), 1 / math.cos(a) ** 2, 0.0
    if kind == program.ASIN:
        return math.asin(a), 1 / math.sqrt(1 - a * a), 0.0
    if kind == program.ACOS:
        return math.acos(a), -1 / math.sqrt(1 - a * a), 0.0
    if kind == program.ATAN:
        return math.atan(a), 1 / (1 + a * a), 0.0
    if kind == program.EXP:
        return math.exp(a), math.exp(a), 0.0
    return math.log(a), 1 / a, 0.0


@kernel
def bind(nodes: Any, first: int, last: int, terms: Any, work: Any) -> None:
    """Compute the nodes' values from the variables, and clear their gradients."""
    lanes = lanes_of(work)
    for index in range(first, last):
        node = nodes[index]
        # A node's gradients are not in use yet, so its terms are summed in their place.
        entries = at(work, node.slopes)
        fill(entries, node.size, 0)
        for term in range(node.first, node.last):
            _add_term(terms[term], work, entries)
        if node.kind >= program.PHASES:
            _walsh_transform(entries, node.size)
        _finish(node, entries, work)
        if program.MUL < node.kind < program.ROTATION:
            for lane in range(lanes):
                result = _function(node.kind, float(entries[lane]), float(entries[lanes + lane]))
                work[node.values + lane] = result[0]
                entries[lane], entries[lanes + lane] = result[1], result[2]
        elif node.kind == program.ROTATION or node.kind == program.PHASES:
            fill(entries, node.size, 0)


@kernel
def unbind(nodes: Any, first: int, last: int, terms: Any, target: Any, work: Any) -> None:
    """Add what the passes have summed for the nodes to the variables at ``target``.

    For gates those are the variables' gradients, and for observables they are the outputs.
    """
    lanes = lanes_of(work)
    for index in range(last - 1, first - 1, -1):
        node = nodes[index]
        entries = at(work, node.slopes)
        if node.kind == program.MUL:
            _product_slopes(entries, at(target, node.values))
        elif node.kind < program.ROTATION:
            for lane in range(lanes):
                entries[lane] *= target[node.values + lane]
                entries[lanes + lane] *= target[node.values + lane]
        else:
            _walsh_transform(entries, node.size)
            if node.kind != program.OBSERVABLE:
                _scale(entries, node.size)
        for term in range(node.first, node.last):
            _add_transposed(terms[term], target, entries)
