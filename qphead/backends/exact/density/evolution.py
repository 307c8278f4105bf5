"""Compute the matrices of blocks, all of one shape together, and apply them to states."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qphead.backends.exact.compile.angles import Angle, Sources
from qphead.backends.exact.density.fusion import Block
from qphead.backends.exact.density.transfers import size_of
from qphead.backends.exact.tensors.angles import Angles, Values
from qphead.backends.exact.tensors.linear import Place
from qphead.backends.torch_internals import has_tangent, is_transformed

# If backpropagation would keep more than this, states are computed again.
KEPT_BYTES = 2**28


class State(NamedTuple):
    """``values`` has rows first, and then the components of ``axes``, which maps wires to sizes."""

    values: Tensor
    axes: dict[int, int]

    def led_by(self, wires: Sequence[int]) -> Tensor:
        """Return ``(rows, components of these wires, other components)``."""
        own = list(self.axes)
        first = [wire for wire in wires if wire in self.axes]
        values, size = self.values, math.prod([self.axes[wire] for wire in first])
        if own[: len(first)] != first:
            order = [1 + own.index(wire) for wire in dict.fromkeys(first + own)]
            values = values.reshape(len(values), *self.axes.values()).permute(0, *order)
        return values.reshape(len(values), size, -1)


class Matrices:
    """The matrix of each block, from the inputs and the weights."""

    def __init__(self, blocks: Sequence[Block], sources: Sources, place: Place) -> None:
        shapes: dict[tuple[int, bool], list[int]] = defaultdict(list)
        self._constant: dict[int, Tensor] = {}
        for index, block in enumerate(blocks):
            terms = block.factors[0].terms
            if block.factors[0].angle is None:
                self._constant[index] = place.tensor(terms.ravel()[_entries(block)][None])
            else:
                shapes[terms.shape[1], True in block.kinds].append(index)
        self._groups, angles = [], []
        for members in shapes.values():
            # A long block would make the others long too, so those within a factor of 4 share.
            lengths: dict[int, list[int]] = defaultdict(list)
            for index in members:
                lengths[(max(len(blocks[index].factors) - 1, 4).bit_length() + 1) // 2].append(
                    index
                )
            for own in lengths.values():
                group = _Group([blocks[index] for index in own], place)
                self._groups.append((own, group))
                angles.append(group.angles)
        self._angles = Angles(angles, sources, place)

    def __call__(self, values: Values, heads: int, batch: int) -> list[Tensor]:
        """Return ``(heads · batch, components after, components before)`` for each block."""
        found = {k: each.expand(heads * batch, -1, -1) for k, each in self._constant.items()}
        for (own, group), angles in zip(self._groups, self._angles(values), strict=True):
            found.update(zip(own, group(angles, heads, batch), strict=True))
        return [found[index] for index in range(len(found))]


class _Group:
    """Blocks of one size, padded with identities so that their factors multiply in pairs."""

    def __init__(self, blocks: Sequence[Block], place: Place) -> None:
        size = blocks[0].factors[0].terms.shape[1]
        self._size, self._levels = size, (max(len(b.factors) for b in blocks) - 1).bit_length()
        terms = np.zeros((len(blocks), 2**self._levels, 3, size, size))
        terms[:, :, 0] = np.eye(size)
        self.angles = [Angle()] * (len(blocks) << self._levels)
        for index, block in enumerate(blocks):
            for step, factor in enumerate(block.factors):
                terms[index, step] = factor.terms
                self.angles[(index << self._levels) + step] = factor.angle or Angle()
        self._terms = place.tensor(terms.reshape(-1, 3, size**2))
        self._shifts = place.tensor(np.array([[0, 0, -np.pi / 2], [0, 1, 1]]))
        entries = [_entries(block) + index * size**2 for index, block in enumerate(blocks)]
        self._shapes = [each.shape for each in entries]
        self._entries = place.tensor(np.concatenate([each.ravel() for each in entries]))

    def __call__(self, angles: Tensor, heads: int, batch: int) -> list[Tensor]:
        rows = angles.shape[:2]
        # 1, cos θ and sin θ in one operation.
        waves = torch.addcmul(self._shifts[0], angles.flatten(0, 1).T[..., None], self._shifts[1])
        products = torch.bmm(waves.cos(), self._terms)
        shape = (-1, self._size, self._size)
        for _ in range(self._levels):
            first, second = products.view(-1, 2, rows.numel() * self._size**2).unbind(1)
            products = torch.bmm(second.reshape(shape), first.reshape(shape))
        by_row = products.view(-1, rows.numel(), self._size**2).transpose(0, 1).flatten(1)
        entries = by_row.index_select(1, self._entries)
        if rows != (heads, batch):
            entries = entries.view(*rows, -1).expand(heads, batch, -1).flatten(0, 1)
        parts = entries.split([math.prod(each) for each in self._shapes], dim=1)
        return [part.view(-1, *shape) for part, shape in zip(parts, self._shapes, strict=True)]


def _entries(block: Block) -> np.ndarray:
    """Return the flat index of each entry of a block's matrix that its wires' sizes keep."""
    full = [size_of(wire) for wire in block.wires]
    index = np.arange(math.prod(full) ** 2).reshape(full * 2)
    return index[tuple(map(slice, block.after + block.before))].reshape(math.prod(block.after), -1)


def evolve(
    state: State, blocks: Sequence[Block], matrices: Sequence[Tensor], size: int, back: bool = False
) -> State:
    """Apply the blocks to states of at most ``size`` components, or ``back`` to observables."""
    order = slice(None, None, -1 if back else 1)
    blocks, matrices, values = blocks[order], matrices[order], state.values
    axes = [state.axes]
    for block in blocks:
        axes.append(axes_after(axes[-1], block.wires, block.before if back else block.after))

    def run(start: int, values: Tensor, *matrices: Tensor) -> Tensor:
        for step, matrix in enumerate(matrices, start):
            columns = State(values, axes[step]).led_by(blocks[step].wires)
            values = torch.bmm(matrix.mT if back else matrix, columns)
        return values

    if len(blocks) * size * len(values) * values.dtype.itemsize <= KEPT_BYTES:
        return State(run(0, values, *matrices), axes[-1])
    length = math.isqrt(len(blocks))
    for start in range(0, len(blocks), length):
        values = recomputed(partial(run, start), values, *matrices[start : start + length])
    return State(values, axes[-1])


def axes_after(axes: dict[int, int], wires: Sequence[int], sizes: Sequence[int]) -> dict[int, int]:
    """Return a state's axes once a block has moved its wires to the front, with these sizes."""
    own = dict(zip(wires, sizes, strict=True))
    return {wire: size for wire, size in (own | axes | own).items() if size > 1}


def recomputed(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """Call ``function``, and keep only its arguments for the backward pass, where PyTorch can."""
    if is_transformed() or any(map(has_tangent, arguments)):
        return function(*arguments)
    return _Recomputed.apply(function, *arguments)


class _Recomputed(torch.autograd.Function):
    """A checkpoint that builds no graph. PyTorch's own does, whose nodes fragment the heap."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        ctx.function = function
        ctx.save_for_backward(*arguments)
        return function(*arguments)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        higher = torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast(gradient.device.type, enabled=False):
            # Views, so that an argument which was computed from another counts only as itself.
            arguments = [each.view_as(each) for each in ctx.saved_tensors]
            result = ctx.function(*arguments)
            wanted = [each for each in arguments if each.requires_grad]
            found: Sequence[Tensor | None] = [None] * len(wanted)
            if result.requires_grad:
                found = torch.autograd.grad(
                    result, wanted, gradient, create_graph=higher, allow_unused=True
                )
        slopes = iter(found)
        return None, *(next(slopes) if each.requires_grad else None for each in arguments)
