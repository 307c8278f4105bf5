"""Gram matrices from simulated states, tile by tile, so that only the result grows with the data.

Features have shape ``(rows, heads, F)`` and weights ``(heads, W)``. Where ``y`` is ``None`` it
stands for ``x``, and the matrix is symmetric.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qphead.backends.shots import ShotNoise
from qphead.circuits import HeadCircuit
from qphead.diagnostics.random_states import head_simulator

# The most memory for states. Beyond it, the other side's are computed again for each such panel.
HELD_BYTES = 2**28
# A tile has at most this many rows, counted over all heads, and this many columns.
TILE_ROWS, TILE_COLUMNS = 2048, 256
# The largest square that is differentiated in one piece.
GRADIENT_SIDE = 1024
# What a remembered state takes besides its amplitudes.
_ENTRY_BYTES = 512


class StateGram:
    """Fidelities between the states of one circuit, exact or as ``shots`` would estimate them.

    An overlap circuit's count of all-zero outcomes is binomial, so it is drawn from the exact
    fidelity, which takes a state for each point where circuits would take one for each pair.
    """

    on_device = False

    def __init__(self, head: HeadCircuit, shots: int | None, seed: int | None) -> None:
        self._head = head
        self._noise = None if shots is None else ShotNoise(shots, seed)
        self._remembered: dict[tuple[bytes, bytes], np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_head": self._head, "_noise": self._noise, "_remembered": {}}

    @cached_property
    def _simulator(self) -> Callable[[Tensor, Tensor], Tensor]:
        return head_simulator(self._head)

    def __call__(self, x: Tensor, y: Tensor | None, weights: Tensor) -> Tensor:
        """Return ``(len(x), len(y))``. With shots, the gradients are those of the exact values."""
        given = (x, weights) if y is None else (x, y, weights)
        wanted = torch.is_grad_enabled() and any(each.requires_grad for each in given)
        small = max(len(x), len(given[-2])) <= self._side(x)
        if wanted and small and self._noise is None:
            return self._whole(x, y, weights)
        return _Tiled.apply(x, y, weights, self)

    def pair(self, x: np.ndarray, y: np.ndarray, weights: Tensor) -> float:
        """Return the fidelity of two float64 samples ``(heads, F)``, and remember their states."""
        values = abs(np.vecdot(self._recalled(x, weights), self._recalled(y, weights))) ** 2
        if self._noise is not None:
            values = self._sampled(torch.from_numpy(values)).numpy()
        return min(float(values.prod()), 1.0)

    def _recalled(self, row: np.ndarray, weights: Tensor) -> np.ndarray:
        key = row.tobytes(), weights.numpy().tobytes()
        if (state := self._remembered.get(key)) is None:
            state = self._states(torch.tensor(row)[None], weights)[:, 0].numpy()
            size = state.nbytes + row.nbytes + weights.nbytes + _ENTRY_BYTES
            if (len(self._remembered) + 1) * size > HELD_BYTES:
                self._remembered.clear()
            self._remembered[key] = state
        return state

    def _states(self, x: Tensor, weights: Tensor) -> Tensor:
        return self._simulator(x.transpose(0, 1), weights)

    def _held(self, x: Tensor) -> int:
        """Return how many samples' states fit in `HELD_BYTES`."""
        return max(1, HELD_BYTES // (2 * x.dtype.itemsize * x.shape[1]) >> self._head.num_qubits)

    def _side(self, x: Tensor) -> int:
        # Each of two sets of states has a gradient, and a copy that the simulator keeps.
        return max(1, min(int(GRADIENT_SIDE / x.shape[1] ** 0.5), self._held(x) // 6))

    def _sampled(self, fidelities: Tensor) -> Tensor:
        assert self._noise is not None
        chances = fidelities.double().clamp(max=1)
        drawn = self._noise(torch.stack([chances, 1 - chances], dim=-1))[..., 0]
        return drawn.to(fidelities.dtype)

    def _whole(self, x: Tensor, y: Tensor | None, weights: Tensor) -> Tensor:
        """Return the exact matrix in one piece, from operations that PyTorch differentiates."""
        left = self._states(x, weights)
        gram = _product(_fidelities(left, left if y is None else self._states(y, weights)))
        return _mirrored(gram) if y is None else gram

    def fill(self, gram: Tensor, x: Tensor, y: Tensor | None, weights: Tensor) -> None:
        """Write the matrix into ``gram``, holding the states of one panel of ``x`` at a time."""
        if y is not None and len(y) < len(x):
            gram, x, y = gram.T, y, x
        others, most = x if y is None else y, self._held(x)
        # Narrow tiles waste less below the diagonal, and wide ones multiply faster.
        width = max(1, min(max(len(others) // 8, 64), TILE_COLUMNS, most // 8))
        for panel in _spans(0, len(x), most // width * width):
            held = self._states(x[panel], weights)
            for columns in _spans(panel.start if y is None else 0, len(others), width):
                inside = y is None and columns.start < panel.stop
                if inside:
                    right = held[:, columns.start - panel.start : columns.stop - panel.start]
                else:
                    right = self._states(others[columns], weights)
                stop = columns.stop if inside else panel.stop
                for rows in _spans(panel.start, stop, max(1, TILE_ROWS // x.shape[1])):
                    left = held[:, rows.start - panel.start : rows.stop - panel.start]
                    tile = _fidelities(left, right).clamp_(max=1)
                    gram[rows, columns] = _product(self._sampled(tile) if self._noise else tile)
            del held, left, right
        # Memory that was never written takes no room, so this half waits until the states are gone.
        for columns in _spans(0, len(x), TILE_COLUMNS) if y is None else ():
            gram[columns, columns] = _mirrored(gram[columns, columns])
            gram[columns, : columns.start] = gram[: columns.start, columns].T

    def backward(
        self, gradient: Tensor, x: Tensor, y: Tensor | None, weights: Tensor
    ) -> list[Tensor]:
        """Return the gradients of ``x``, ``y`` and ``weights``, computing each square again."""
        others, side = x if y is None else y, self._side(x)
        totals = [torch.zeros_like(each) for each in (x, others, weights)]
        for rows in _spans(0, len(x), side):
            for columns in _spans(rows.start if y is None else 0, len(others), side):
                slopes = gradient[rows, columns]
                if y is None:
                    slopes = slopes + gradient[columns, rows].T
                    slopes = slopes.triu(1) if rows == columns else slopes
                given = [e.detach().requires_grad_() for e in (x[rows], others[columns], weights)]
                with torch.enable_grad():
                    square = self._whole(*given)
                found = torch.autograd.grad(square, given, slopes)
                for total, at, each in zip(
                    totals, (rows, columns, slice(None)), found, strict=True
                ):
                    total[at] += each
        return totals


class _Tiled(torch.autograd.Function):
    """A matrix whose backward pass keeps nothing but the features and the weights."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor | None, weights: Tensor, maker: StateGram) -> Tensor:
        ctx.save_for_backward(x, y, weights)
        ctx.maker = maker
        gram = x.new_empty(len(x), len(x if y is None else y))
        maker.fill(gram, x, y, weights)
        return gram

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "A Gram matrix with shots, or one so large that it is computed in tiles, gives "
                "first derivatives only, so create_graph=True is refused. Use a smaller batch, "
                "without shots."
            )
        x, y, weights = ctx.saved_tensors
        of_x, of_y, of_weights = ctx.maker.backward(gradient, x, y, weights)
        return (
            (of_x + of_y, None, of_weights, None) if y is None else (of_x, of_y, of_weights, None)
        )


def _mirrored(square: Tensor) -> Tensor:
    """Return the symmetric matrix with this upper triangle, and ones on its diagonal."""
    upper = square.triu(1)
    return upper + upper.T + torch.eye(len(square), dtype=square.dtype, device=square.device)


def _fidelities(left: Tensor, right: Tensor) -> Tensor:
    """Map states ``(heads, N, 2ⁿ)`` and ``(heads, M, 2ⁿ)`` to ``(heads, N, M)``."""
    overlaps = left @ right.mH
    return overlaps.real.square().addcmul(overlaps.imag, overlaps.imag)


def _product(by_head: Tensor) -> Tensor:
    return by_head[0] if len(by_head) == 1 else by_head.prod(0)


def _spans(start: int, stop: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))
