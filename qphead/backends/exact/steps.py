"""The three things that are done to a batch of states, each with its adjoint.

A state has shape ``(heads, batch, 2**n)``. ``undo`` takes a step's result ψ and the conjugate λ of
the gradient with respect to it. It returns both as they were before the step, and the gradient of
the step's operand. Carrying the conjugate means that no large tensor is ever conjugated.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qphead.backends.exact.angles import Angles
from qphead.backends.exact.linear import BitMap, Parities

# Below this many amplitudes, the extra views of a real product cost more than it saves.
_REAL_PRODUCT_FROM = 2**14


@dataclass(frozen=True)
class Reorder:
    """Permute the amplitudes. It has no operand."""

    forward: BitMap
    backward: BitMap

    def apply(self, state: Tensor, operand: Any) -> Tensor:
        return self.forward(state)

    def undo(self, state: Tensor, dual: Tensor, operand: Any) -> tuple[Tensor, Tensor, None]:
        return self.backward(state), self.backward(dual), None


@dataclass(frozen=True)
class Multiply:
    """Apply a block to the lowest bits. The operand is its transpose, ``(heads, d, d)``."""

    block: int

    def apply(self, state: Tensor, matrix: Tensor) -> Tensor:
        heads, size, _ = matrix.shape
        whole = size == state.shape[2]
        rows = state if whole else state.reshape(heads, -1, size)
        if rows.is_complex():
            rows = rows.bmm(matrix)
        elif rows.numel() < _REAL_PRODUCT_FROM:
            rows = rows.to(matrix.dtype).bmm(matrix)
        else:
            rows = rows.bmm(torch.view_as_real(matrix).flatten(2))
            rows = torch.view_as_complex(rows.unflatten(2, (size, 2)))
        return rows if whole else rows.view(state.shape)

    def undo(self, state: Tensor, dual: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state = self.apply(state, matrix.mH)
        rows = matrix.shape[0], -1, matrix.shape[1]
        gradient = state.reshape(rows).mT.bmm(dual.reshape(rows)).conj().resolve_conj()
        return state, self.apply(dual, matrix.mT), gradient


@dataclass(frozen=True)
class Diagonal:
    """Multiply by phases that are linear in the operand, ``(heads, batch, terms)`` angles."""

    angles: Angles
    parities: Parities

    def apply(self, state: Tensor, angles: Tensor) -> Tensor:
        return state * self._factors(angles)

    def undo(self, state: Tensor, dual: Tensor, angles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        slope = (state * dual).imag.sum_to_size(*angles.shape[:2], state.shape[2])
        factors = self._factors(angles)
        return state * factors.conj(), dual * factors, -self.parities.analyse(slope)

    def _factors(self, angles: Tensor) -> Tensor:
        phases = self.parities.synthesise(angles)
        return torch.complex(phases.cos(), phases.sin())


Step = Reorder | Multiply | Diagonal
