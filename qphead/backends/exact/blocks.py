"""Build the matrices of all fused blocks from the weights, in a handful of calls.

A run of gates with r phases θ is a trigonometric polynomial, Σₛ exp(−i s·θ / 2) Cₛ over the 2ʳ
sign patterns s. The constant matrices Cₛ absorb every fixed gate, so the run's matrix is one row of
sines times a table. A block with more phases is a product of such factors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from qiskit.circuit.library import CXGate, XGate
from scipy import sparse

from qphead.backends.exact.angles import Angle, Sources
from qphead.backends.exact.arrays import Array, as_pairs, conjugate, from_pairs, joined, library
from qphead.backends.exact.linear import Linear, linear, parity_signs
from qphead.backends.exact.lowering import Fixed, Flip, Operation, Phase
from qphead.backends.exact.operands import Affine, Gradients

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
    phases: Affine
    tables: Array
    size: int

    @classmethod
    def of(cls, blocks: dict[int, Block], sources: Sources) -> "_Factors":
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
        patterns = np.tile(parity_signs([1 << bit for bit in range(width)], width)[:, :half], 2) / 2
        angles = []
        for index, (key, start) in enumerate(factors):
            own = [angle for _, angle in blocks[key].phases[start : start + width]]
            tables[index, :, : 2 ** (len(own) - 1)] = blocks[key].table(start, len(own))
            angles += own + [Angle()] * (width - len(own))
        frequencies = sparse.kron(sparse.eye_array(len(factors)), patterns, format="csr")
        maps: dict[int, Linear] = {
            source: linear(matrix @ frequencies)
            for source, matrix in sources.matrices(angles).items()
        }
        return cls(
            tuple(order),
            tuple(map(len, levels)),
            # A quarter turn makes the first half of the sines cosines.
            Affine.of(maps, np.tile(np.repeat([np.pi / 2, 0], half), len(factors))),
            tables.view(float).reshape(len(factors), 2 * half, -1),
            size,
        )

    def apply(self, sources: dict[int, Array]) -> tuple[list[Array], tuple]:
        """Return the matrices of ``blocks``, and a memo."""
        phases = self.phases.apply(sources)
        heads = len(phases)
        waves = library(phases).sin(phases).reshape(heads, len(self.tables), -1).swapaxes(0, 1)
        factors = from_pairs(waves @ self.tables).reshape(-1, heads, self.size, self.size)
        product, start = factors[: self.counts[0]], self.counts[0]
        finished: list[Array] = []
        steps = []
        for before, count in pairwise(self.counts):
            if count < before:
                product, finished = product[:count], [*product[count:], *finished]
            steps.append((product, factors[start : start + count]))
            product, start = product @ steps[-1][1], start + count
        return [*product, *finished], (phases, steps)

    def pull_back(self, memo: tuple, sources: dict[int, Array], totals: Gradients) -> None:
        assert totals.matrices is not None
        phases, steps = memo
        duals = joined([totals.matrices[key][None] for key in self.blocks])
        dual, of_factors = duals[: self.counts[-1]], []
        for before, (product, level) in zip(self.counts[-2::-1], steps[::-1], strict=True):
            of_factors.append(product.mT @ dual)
            dual = dual @ level.mT
            if len(dual) < before:
                dual = joined([dual, duals[len(dual) : before]])
        gradient = as_pairs(conjugate(joined([dual, *of_factors[::-1]])))
        of_waves = gradient.reshape(len(self.tables), len(phases), -1) @ self.tables.mT
        of_phases = of_waves.swapaxes(0, 1).reshape(phases.shape) * library(phases).cos(phases)
        self.phases.pull_back(of_phases, sources, totals.sources)


@dataclass(frozen=True)
class BlockMatrices:
    """Maps the weights to each block's transposed matrix ``(heads, d, d)``."""

    constant: dict[int, Array]
    trainable: tuple[_Factors, ...]

    @classmethod
    def of(cls, blocks: Sequence[Block], sources: Sources) -> "BlockMatrices":
        constant, by_size = {}, dict[int, dict[int, Block]]()
        for key, block in enumerate(blocks):
            if block.phases:
                by_size.setdefault(len(block.constants[0]), {})[key] = block
            else:
                constant[key] = block.constants[0].T.astype(complex, order="C")[None]
        return cls(constant, tuple(_Factors.of(each, sources) for each in by_size.values()))

    def apply(self, sources: dict[int, Array]) -> tuple[dict[int, Array], list[tuple]]:
        """Return the matrices by block, and a memo."""
        matrices, memos = dict(self.constant), []
        for factors in self.trainable:
            built, memo = factors.apply(sources)
            matrices.update(zip(factors.blocks, built, strict=True))
            memos.append(memo)
        return matrices, memos

    def pull_back(self, memos: list[tuple], sources: dict[int, Array], totals: Gradients) -> None:
        """Add what the duals of the matrices give to the gradients of the sources."""
        for factors, memo in zip(self.trainable, memos, strict=True):
            factors.pull_back(memo, sources, totals)
