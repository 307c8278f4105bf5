"""Rewrite each run of one-qubit operations with as few RY rotations as a simple rule finds.

A rotation costs a share of a pass over the state, whereas all phases between two layers of
rotations merge into one diagonal, and flips cost nothing.
"""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from qphead.backends.exact.compile.angles import Angle
from qphead.backends.exact.compile.operations import ZERO, Fixed, Flip, Operation, Phase, Rotation

_IDENTITY = np.eye(2, dtype=complex)


def with_rotations(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Replace every one-qubit matrix by rotations, phases and flips."""
    runs: dict[int, list[np.ndarray | Angle]] = defaultdict(list)
    for each in operations:
        if len(each.qubits) != 1:
            for qubit in each.qubits:
                yield from _rewritten((qubit,), runs.pop(qubit, []))
            yield each
        elif isinstance(each, Phase):
            run = runs[each.qubits[0]]
            run.append(run.pop() + each.angle if run and isinstance(run[-1], Angle) else each.angle)
        else:
            runs[each.qubits[0]].append(each.matrix if isinstance(each, Fixed) else _IDENTITY[::-1])
    for qubit, run in runs.items():
        yield from _rewritten((qubit,), run)


def _rewritten(qubit: tuple[int], run: list[np.ndarray | Angle]) -> Iterator[Operation]:
    """Multiply the constants of a run of matrices and RZ angles together, as far as they can be."""
    held = _IDENTITY
    for item, following in zip(run, [*run[1:], None], strict=False):
        if not isinstance(item, Angle):
            held = item @ held
        elif not item.terms:
            held = _rz(item.constant) @ held
        elif isinstance(following, np.ndarray) and _is_change_of_basis(held, following):
            # RZ(θ) · held is held times a rotation about an axis in the XY plane.
            (a, b), (c, d) = held.tolist()
            turn, sign = _nearest_zero(
                cmath.phase(b.conjugate() * a - d.conjugate() * c) - math.pi / 2
            )
            yield from _phase(qubit, -turn)
            yield Rotation(qubit, item * sign)
            held = held @ _rz(turn)
        else:
            yield from _euler_angles(qubit, held)
            yield Phase(qubit, item)
            held = _IDENTITY
    yield from _euler_angles(qubit, held)


def _is_change_of_basis(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether ``before`` takes an axis of the XY plane to Z, and ``after`` leaves no rotation."""
    first = before[0].tolist()
    return abs(abs(first[0]) - abs(first[1])) < ZERO and np.abs(after[0] @ before).min() < ZERO


def _euler_angles(qubit: tuple[int], matrix: np.ndarray) -> Iterator[Operation]:
    """Write a matrix as RZ, RY, RZ and a global phase."""
    (a, b), (c, d) = matrix.tolist()
    first, last = 0.0, 0.0
    if abs(c) < ZERO:
        yield from _phase(qubit, first := cmath.phase(d / a))
    elif abs(a) < ZERO:
        yield from _phase(qubit, first := cmath.phase(b / c))
        yield Flip(qubit)
    else:
        last, sign = _nearest_zero(cmath.phase(c / a))
        # Only the larger pair of entries has reliable phases.
        first = cmath.phase(d / a) - last if abs(a) > abs(c) else cmath.phase(-b / c) + last
        first = math.remainder(first, math.tau)
        yield from _phase(qubit, first)
        yield Rotation(qubit, Angle(2 * sign * math.atan2(abs(c), abs(a))))
        yield from _phase(qubit, last)
    yield from _phase((), -2 * cmath.phase(c if abs(a) < ZERO else a) - first - last)


def _nearest_zero(angle: float) -> tuple[float, int]:
    """Take half turns off an RZ angle. Each reverses the RY beside it, as the sign says."""
    halves = round(angle / math.pi)
    return angle - halves * math.pi, 1 - 2 * (halves % 2)


def _phase(qubit: tuple[int, ...], angle: float) -> Iterator[Operation]:
    if abs(angle) > ZERO:
        yield Phase(qubit, Angle(angle))


def _rz(angle: float) -> np.ndarray:
    return np.array([[cmath.exp(-0.5j * angle), 0], [0, cmath.exp(0.5j * angle)]])
