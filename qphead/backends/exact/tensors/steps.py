"""A plan's steps on states ``(heads, batch, 2**n)``, in operations that PyTorch differentiates."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qphead.backends.exact import tuning
from qphead.backends.exact.compile.angles import Angle
from qphead.backends.exact.compile.frame import Frame
from qphead.backends.exact.compile.operations import Fixed, Flip
from qphead.backends.exact.compile.plan import Diagonal, Permutation, Rotations, SimulationPlan
from qphead.backends.exact.tensors.linear import BitMap, Parities, Place


class TensorStep(NamedTuple):
    """One step.

    Attributes:
        angles: What the step reads.
        apply: Maps a state, the values of ``angles`` as ``(heads, batch or 1, angles)``, and
            whether to undo the step, to the new state.
        slopes: Maps the new state and its gradient to the gradient of the angles, for each sample.
    """

    angles: list[Angle]
    apply: Callable[[Tensor, Tensor, bool], Tensor]
    slopes: Callable[[Tensor, Tensor], Tensor] = lambda state, _: state.real[..., :0]


def tensor_steps(plan: SimulationPlan, place: Place) -> Iterator[TensorStep]:
    """Yield the plan's steps, with each layer of rotations cut into groups of a few qubits."""
    for step in plan.steps:
        match step:
            case Rotations(angles):
                waiting = sorted(angles)
                while waiting:
                    own = [q for q in waiting if q < waiting[0] + tuning.QUBITS_IN_A_MATRIX]
                    span, waiting = range(own[0], own[-1] + 1), waiting[len(own) :]
                    yield _rotations([angles.get(q, Angle()) for q in span], own[0], place)
            case Diagonal(angles):
                yield _diagonal(angles, plan.num_qubits, place)
            case Permutation(flips):
                yield _permutation(flips, plan.num_qubits, place)
            case Fixed():
                yield _matrix(step, plan.num_qubits, place)


def _rotations(angles: list[Angle], low: int, place: Place) -> TensorStep:
    """Apply the Kronecker product of RY gates on the qubits from ``low`` upwards."""
    # Entry (i, j) of RY(θ) is cos(θ/2 + (j − i) π/2).
    bits = np.arange(2 ** len(angles)) >> np.arange(len(angles))[:, None] & 1
    quarter_turns = place.tensor(np.pi / 2 * (bits[:, None] - bits[:, :, None]))
    # The derivative by a half angle is the rotation times a quarter turn of that qubit alone.
    flips = np.arange(bits.shape[1])[:, None] ^ np.arange(bits.shape[1])
    alone = flips == 1 << np.arange(len(angles))[:, None, None]
    generators = place.tensor((alone * (2.0 * bits[:, :, None] - 1)).reshape(len(angles), -1).T)

    def grid(state: Tensor) -> Tensor:
        return torch.view_as_real(state).flatten(2).unflatten(2, (-1, bits.shape[1], 2 << low))

    def apply(state: Tensor, halves: Tensor, undo: bool) -> Tensor:
        matrix = reduce(torch.mul, (halves[..., None, None] + quarter_turns).cos().unbind(2))
        moved = torch.einsum("hbij,hbxjy->hbxiy", matrix.mT if undo else matrix, grid(state))
        return torch.view_as_complex(moved.reshape(*state.shape, 2).contiguous())

    def slopes(state: Tensor, dual: Tensor) -> Tensor:
        return torch.einsum("hbxiy,hbxjy->hbij", grid(dual), grid(state)).flatten(2) @ generators

    return TensorStep([angle * 0.5 for angle in angles], apply, slopes)


def _diagonal(angles: dict[int, Angle], num_qubits: int, place: Place) -> TensorStep:
    signs = Parities(list(angles), num_qubits, place)
    by_cell = dict(zip(signs.cells, angles.values(), strict=True))

    def apply(state: Tensor, terms: Tensor, undo: bool) -> Tensor:
        phases = signs.spread(-terms if undo else terms)
        return state * torch.complex(phases.cos(), phases.sin())

    return TensorStep(
        [by_cell.get(cell, Angle()) * -0.5 for cell in range(signs.size)],
        apply,
        lambda state, dual: signs.sums(dual.imag * state.real - dual.real * state.imag),
    )


def _permutation(flips: Sequence[Flip], num_qubits: int, place: Place) -> TensorStep:
    maps = []
    for order in (flips, flips[::-1]):
        frame = Frame.in_order(range(num_qubits))
        for flip in order:
            frame.apply(flip)
        maps.append(BitMap(frame.columns, frame.origin, place))
    return TensorStep([], lambda state, _, undo: maps[undo](state))


def _matrix(gate: Fixed, num_qubits: int, place: Place) -> TensorStep:
    order = [*gate.qubits, *(qubit for qubit in range(num_qubits) if qubit not in gate.qubits)]
    down = BitMap([1 << qubit for qubit in order], 0, place)
    back = BitMap([1 << order.index(qubit) for qubit in range(num_qubits)], 0, place)
    matrix = place.tensor(gate.matrix.astype(complex))

    def apply(state: Tensor, _: Tensor, undo: bool) -> Tensor:
        rows = down(state).unflatten(2, (-1, len(matrix)))
        return back((rows @ (matrix.conj_physical() if undo else matrix.mT)).flatten(2))

    return TensorStep([], apply)
