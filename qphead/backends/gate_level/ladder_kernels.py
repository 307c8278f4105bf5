"""Levenberg-Marquardt fits of a ladder's angles, one state at a time, in float32.

One table of 2ⁿ rows holds the ladder's state ψ in column 0, twice its derivative by each angle in
the next columns, and then the target t. Its Gram matrix therefore holds the overlap ⟨ψ|t⟩, the
Gauss-Newton matrix and, since each derivative is orthogonal to ψ, the right-hand side.

No BLAS is called, so a state's angles depend on neither the threads nor the rest of its batch.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from qphead.backends.exact.kernels.compilation import entry_point, kernel
from qphead.backends.exact.kernels.vectors import (
    PAGE_BYTES,
    Pointer,
    Value,
    Variable,
    at,
    lanes_of,
    loop,
    page_start,
    vectorised,
)

# The rows of a matrix product that are summed in registers at once.
_PANEL = 8
# The table's width is a multiple of the widest vector.
_LANES = 16
_FIRST_DAMPING, _LEAST_DAMPING = 1.0, 1e-4


def _broadcast(memory: Pointer, index: Value | int) -> Value:
    return memory[index].shuffled([0] * memory.lanes)


@vectorised
def _apply_rung(rows: Pointer, apart: Value, columns: Value, turns: Pointer) -> None:
    """Apply CZ and two RYs to four rows that lie ``apart``. ``turns`` is cos, sin, cos, sin."""
    high_cos, high_sin, low_cos, low_sin = (_broadcast(turns, k) for k in range(4))
    for column in loop(columns, rows.lanes):
        a, b, c, d = (rows[column + apart * k] for k in range(4))
        a, c = a * high_cos - c * high_sin, a * high_sin + c * high_cos
        b, d = b * high_cos + d * high_sin, b * high_sin - d * high_cos
        for k, (zero, one) in enumerate(((a, b), (c, d))):
            rows[column + apart * (2 * k)] = zero * low_cos - one * low_sin
            rows[column + apart * (2 * k + 1)] = zero * low_sin + one * low_cos


@vectorised
def _products(out: Pointer, left: Pointer, right: Pointer, rows: Value, width: Value) -> None:
    """Set out[i, j] = Σᵣ left[r, i] · right[r, j], for a panel of i and a vector of j."""
    sums = [Variable(out.fill(0.0)) for _ in range(_PANEL)]
    for row in loop(rows * width, width):
        vector = right[row]
        for i, total in enumerate(sums):
            total.value = total.value + _broadcast(left, row + i) * vector
    for i, total in enumerate(sums):
        out[width * i] = total.value


@vectorised
def _combine(out: Pointer, first: Pointer, second: Pointer, factors: Pointer, size: Value) -> None:
    """Set out = factors[0] · first + factors[1] · second."""
    of_first, of_second = _broadcast(factors, 0), _broadcast(factors, 1)
    for index in loop(size, out.lanes):
        out[index] = first[index] * of_first + second[index] * of_second


@kernel
def _derivative(table: Any, size: int, width: int, bit: int, column: int) -> None:
    for row in range(size):
        value = table[(row ^ bit) * width]
        table[row * width + column] = value if row & bit else -value


@kernel
def _fill(table: Any, width: int, rungs: Any, angles: Any, target: Any, turns: Any) -> float:
    """Fill the table, and return the overlap of the ladder's state with the target."""
    size, count = len(target), len(angles)
    num_qubits = count - 2 * len(rungs)
    for index in range(size * width):
        table[index] = 0
    table[0] = 1
    for qubit in range(num_qubits):
        bit, cos, sin = size >> qubit + 1, math.cos(angles[qubit] / 2), math.sin(angles[qubit] / 2)
        for row in range(0, size, 2 * bit):
            table[(row + bit) * width] = table[row * width] * sin
            table[row * width] *= cos
    for qubit in range(num_qubits):
        _derivative(table, size, width, size >> qubit + 1, 1 + qubit)
    for rung in range(len(rungs)):
        bit, done = size >> rungs[rung] + 2, num_qubits + 2 * rung
        for k in range(2):
            turns[2 * k] = math.cos(angles[done + k] / 2)
            turns[2 * k + 1] = math.sin(angles[done + k] / 2)
        for start in range(0, size, 4 * bit):
            for row in range(start, start + bit):
                _apply_rung(at(table, row * width), bit * width, done + 1, turns)
        _derivative(table, size, width, 2 * bit, done + 1)
        _derivative(table, size, width, bit, done + 2)
    overlap = norm = 0.0
    for row in range(size):
        table[row * width + count + 1] = target[row]
        overlap += table[row * width] * target[row]
        norm += np.float64(table[row * width]) ** 2
    return overlap / math.sqrt(norm)


@kernel
def _panel(out: Any, matrix: Any, rows: int, width: int, first: int) -> None:
    """Write a panel of matrixᵀ · matrix from row ``first`` on, right of the diagonal."""
    lanes = lanes_of(matrix)
    for column in range(first - first % lanes, width, lanes):
        place = at(out, first * width + column)
        _products(place, at(matrix, first), at(matrix, column), rows, width)


@kernel
def _solve(
    gram: Any, upper: Any, width: int, last: int, damping: float, step: Any, factors: Any
) -> None:
    """Solve (G + damping) · step = g by Cholesky's method, where column ``last`` of G is g."""
    for first in range(0, last, _PANEL):
        _panel(upper, upper, first, width, first)
        start = first - first % lanes_of(gram)
        for row in range(first, min(first + _PANEL, last)):
            own, size = at(upper, row * width + start), width - start
            factors[0], factors[1] = 1, -1
            _combine(own, at(gram, row * width + start), own, factors, size)
            for above in range(first, row):
                factors[1] = -upper[above * width + row]
                _combine(own, own, at(upper, above * width + start), factors, size)
            pivot = math.sqrt(max(upper[row * width + row], 0) + damping)
            factors[0], factors[1] = 1 / pivot, 0
            _combine(own, own, own, factors, size)
            upper[row * width + row] = pivot
    for row in range(last - 1, 0, -1):
        total = upper[row * width + last]
        for column in range(last - 1, row, -1):
            total -= upper[row * width + column] * step[column]
        step[row] = total / upper[row * width + row]


def _descend(
    targets: Any, angles: Any, rungs: Any, goal: float, steps: int, trial: Any, memory: Any
) -> None:
    size, count = targets.shape[1], angles.shape[1]
    width = (count + 2 + _LANES - 1) // _LANES * _LANES
    table = page_start(memory)
    gram = at(table, size * width)
    upper = at(gram, width * width)
    step = at(upper, width * width)
    scalars = at(step, width)
    for state in range(len(targets)):
        target, best, damping, moved = targets[state], angles[state], _FIRST_DAMPING, True
        overlap = _fill(table, width, rungs, best, target, scalars)
        for _ in range(steps):
            if overlap**2 >= goal:
                break
            if moved:
                for first in range(0, count + 1, _PANEL):
                    _panel(gram, table, size, width, first)
            _solve(gram, upper, width, count + 1, damping, step, scalars)
            for k in range(count):
                trial[k] = best[k] + math.copysign(2, overlap) * step[k + 1]
            found = _fill(table, width, rungs, trial, target, scalars)
            moved = abs(found) > abs(overlap)
            damping = max(damping / 2, _LEAST_DAMPING) if moved else damping * 4
            if moved:
                overlap = found
                for k in range(count):
                    best[k] = trial[k]


def descend(
    targets: np.ndarray, angles: np.ndarray, rungs: np.ndarray, goal: float, steps: int
) -> None:
    """Improve ``angles`` in place, until a state's fidelity is ``goal``, or for ``steps`` steps.

    Args:
        targets: Shape ``(states, 2ⁿ)``, float64, of unit norm and contiguous.
        angles: Shape ``(states, n + 2 · rungs)``, float64 and contiguous.
        rungs: The first of the two neighbouring qubits of each CZ, int64.
        goal: The fidelity at which a fit ends.
        steps: The most steps for one state, refused ones included.
    """
    width = angles.shape[1] + 2 + _LANES
    memory = np.zeros(width * (targets.shape[1] + 2 * width + 2) + PAGE_BYTES, np.float32)
    compiled()(targets, angles, rungs, goal, steps, np.zeros(angles.shape[1]), memory)


@cache
def compiled() -> Any:
    rows, vector = np.zeros((1, 1)), np.zeros(1)
    example = rows, rows, np.zeros(1, np.int64), 1.0, 1, vector, vector.astype(np.float32)
    return entry_point(_descend, example, "state-fitting")
