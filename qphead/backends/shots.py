"""Shot noise for backends that know the exact probabilities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qphead.backends.replay import Replay
from qphead.backends.torch_internals import is_recomputing

# A call draws once for each chunk of its batch and each group of observables.
_DRAWS_KEPT = 2**14


class ShotNoise:
    """A stream of samples, which ``seed`` fixes."""

    def __init__(self, shots: int, seed: int | None) -> None:
        self._shots, self._rng = shots, np.random.default_rng(seed)
        self._states: Replay[Mapping[str, Any]] = Replay(_DRAWS_KEPT)

    def __call__(self, weights: Tensor) -> Tensor:
        """Return ``sampled(weights, ...)``, with the next samples of the stream."""
        exact, rng = weights.detach().cpu().double().numpy(), self._rng
        state = self._states(lambda: self._rng.bit_generator.state, exact)
        if is_recomputing():
            rng = np.random.default_rng()
            rng.bit_generator.state = state
        return sampled(weights, self._shots, rng)


def sampled(weights: Tensor, shots: int, rng: np.random.Generator) -> Tensor:
    """Replace outcome weights on the last axis by sampled frequencies with the same sum.

    The gradient passes through unchanged. A row that is not finite stays so.
    """
    exact = weights.detach().cpu().double().numpy()
    totals = exact.sum(axis=-1, keepdims=True)
    counts = rng.multinomial(shots, np.nan_to_num(exact / totals))
    return weights + torch.from_numpy(counts * (totals / shots) - exact).to(weights)
