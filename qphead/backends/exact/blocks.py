"""Build the matrices of all fused blocks from the weights, in a handful of calls.

A run of gates with r phases θ is a trigonometric polynomial, Σₛ exp(−i s·θ / 2) Cₛ over the 2ʳ
sign patterns s. The constant matrices Cₛ absorb every fixed gate, so the run's matrix is one row of
cosines times a table. A block with more phases is a product of such factors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from qiskit.circuit.library import CXGate, XGate
from torch import Tensor

from qphead.backends.exact.angles import Angle, Angles
from qphead.backends.exact.linear import parity_signs
from qphead.backends.exact.lowering import Fixed, Flip, Operation, Phase

# A table doubles with each phase, while each further factor costs one small matrix product.
_MAX_PHASES = 5
_FLIPS = {1: XGate().to_matrix(), 2: CXGate().to_matrix()}


class Block:
    """Operations on a few qubits, as constant matrices between trainable phases.

    Args:
        operations: Operations that the batch shares.
        qubits: The qubit of each bit of the block's index, lowest first.
        first: A matrix to apply before the operations.
    """

    def __init__(
        self, operations: Sequence[Operation], qubits: Sequence[int], first: np.ndarray
    ) -> None:
        self.constants = [first]
        self.phases: list[tuple[np.ndarray, Angle]] = []
        for operation in operations:
            bits = [qubits.index(qubit) for qubit in operation.qubits]
            match operation:
                case Fixed(matrix=matrix):
                    self._apply(matrix, bits)
                case Flip():
                    self._apply(_FLIPS[len(bits)], bits)
                case Phase(angle=angle):
                    signs = parity_signs([sum(1 << bit for bit in bits)], len(qubits)).T
                    self.constants[-1] = np.exp(-0.5j * angle.constant * signs) * self.constants[-1]
                    if angle.terms:
                        self.phases.append((signs, Angle(0.0, angle.terms)))
                        self.constants.append(np.eye(len(first)))

    def _apply(self, matrix: np.ndarray, bits: Sequence[int]) -> None:
        before = self.constants[-1]
        width = len(before).bit_length() - 1
        axes, front = [width - 1 - bit for bit in reversed(bits)], range(len(bits))
        moved = np.moveaxis(before.reshape(*[2] * width, -1), axes, front)
        after = (matrix @ moved.reshape(len(matrix), -1)).reshape(moved.shape)
        self.constants[-1] = np.moveaxis(after, front, axes).reshape(before.shape)

    def table(self, start: int, count: int) -> np.ndarray:
        """Return the transposed coefficients of cos(s·θ / 2), then of sin(s·θ / 2), for a factor.

        The factor has ``count`` phases from ``start`` on, and s runs over the patterns whose last
        sign is +1.
        """
        terms = (self.constants[0] if start == 0 else np.eye(len(self.constants[0])))[None]
        for index in range(start, start + count):
            signs = self.phases[index][0]
            terms = self.constants[index + 1] @ np.concatenate(
                [terms * (signs > 0), terms * (signs < 0)]
            )
        plus, minus = terms[: len(terms) // 2].mT, terms[::-1][: len(terms) // 2].mT
        return np.stack([plus + minus, -1j * (plus - minus)])


@dataclass(frozen=True)
class _Factors:
    """The factors of all trainable blocks: every first factor, then every second, and so on.

    Blocks with more factors come first, so those that have a k-th factor are a prefix.
    """

    blocks: tuple[int, ...]
    counts: tuple[int, ...]
    angles: Angles
    frequencies: Tensor
    offsets: Tensor
    tables: Tensor
    size: int

    @classmethod
    def of(cls, blocks: dict[int, Block]) -> "_Factors":
        lengths = {key: len(block.phases) for key, block in blocks.items()}
        width = min(
            range(1, _MAX_PHASES + 1),
            key=lambda phases: sum(math.ceil(length / phases) for length in lengths.values()),
        )
        order = sorted(blocks, key=lambda key: -lengths[key])
        starts = range(0, lengths[order[0]], width)
        levels = [[(key, start) for key in order if start < lengths[key]] for start in starts]
        factors = [factor for level in levels for factor in level]
        size, half = len(blocks[order[0]].constants[0]), 2 ** (width - 1)
        tables = np.zeros((len(factors), 2, half, size, size), dtype=complex)
        frequencies = np.zeros((len(factors), width, 2, half))
        patterns = parity_signs([1 << bit for bit in range(width)], width)[:, None, :half]
        angles = []
        for index, (key, start) in enumerate(factors):
            count = min(width, lengths[key] - start)
            tables[index, :, : 2 ** (count - 1)] = blocks[key].table(start, count)
            frequencies[index, :count] = patterns[:count] / 2
            # A short factor repeats its last angle, at frequency zero.
            angles += [blocks[key].phases[start + min(k, count - 1)][1] for k in range(width)]
        return cls(
            tuple(order),
            tuple(map(len, levels)),
            Angles.of(angles),
            torch.from_numpy(frequencies).flatten(2),
            torch.from_numpy(np.repeat([0, -np.pi / 2], half)),
            torch.from_numpy(tables.view(float)).view(len(factors), 2 * half, -1),
            size,
        )

    def __call__(self, weights: Tensor) -> list[Tensor]:
        heads = weights.shape[0]
        angles = self.angles(weights, weights).view(heads, *self.frequencies.shape[:2])
        waves = self.offsets.baddbmm(angles.transpose(0, 1), self.frequencies).cos()
        factors = torch.view_as_complex(waves.bmm(self.tables).view(-1, self.size, self.size, 2))
        product, *levels = _split(factors, [count * heads for count in self.counts])
        finished: list[Tensor] = []
        for level in levels:
            going = level.shape[0]
            product, *done = _split(product, [going] + [heads] * ((len(product) - going) // heads))
            product, finished = product.bmm(level), done + finished
        return _split(product, [heads] * self.counts[-1]) + finished


def _split(matrices: Tensor, sizes: list[int]) -> list[Tensor]:
    return list(matrices.split_with_sizes(sizes)) if len(sizes) > 1 else [matrices]


@dataclass(frozen=True)
class BlockMatrices:
    """Maps weights ``(heads, 1, weights)`` to each block's transposed matrix ``(heads, d, d)``."""

    constant: dict[int, Tensor]
    trainable: tuple[_Factors, ...]

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> "BlockMatrices":
        constant, by_size = {}, dict[int, dict[int, Block]]()
        for key, block in enumerate(blocks):
            if block.phases:
                by_size.setdefault(len(block.constants[0]), {})[key] = block
            else:
                constant[key] = torch.from_numpy(block.constants[0].T.astype(complex, order="C"))
        return cls(constant, tuple(_Factors.of(each) for each in by_size.values()))

    def __call__(self, weights: Tensor) -> dict[int, Tensor]:
        heads = weights.shape[0]
        matrices = {key: matrix.expand(heads, -1, -1) for key, matrix in self.constant.items()}
        for factors in self.trainable:
            matrices.update(zip(factors.blocks, factors(weights), strict=True))
        return matrices
