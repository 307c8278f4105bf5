"""Give a checkpoint's recomputation the samples that its forward pass drew."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from boltons.cacheutils import LRI

from qphead.backends.torch_internals import is_recomputing

T = TypeVar("T")
_VALUES_COMPARED = 8


class Replay(Generic[T]):
    """Remembers the last ``capacity`` random results, to repeat them during backpropagation.

    ``torch.utils.checkpoint`` rewinds PyTorch's global generator before it recomputes, and no
    other. So each result is filed under a number from that generator, which then comes up again.
    """

    def __init__(self, capacity: int) -> None:
        self._results = LRI(capacity)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._results.max_size,)

    def __call__(self, draw: Callable[[], T], inputs: np.ndarray) -> T:
        """Return ``draw()``, or in a recomputation what it returned for the same ``inputs``."""
        key = int(torch.randint(2**62, (), device="cpu")), inputs.shape
        some = inputs.flat[:: inputs.size // _VALUES_COMPARED + 1]
        if not is_recomputing():
            result = draw()
            self._results[key] = some, result
            return result
        # A program that reseeds the generator makes one number come up for different calls.
        if key not in self._results or not np.allclose(
            some, self._results[key][0], atol=1e-3, equal_nan=True
        ):
            raise RuntimeError(
                "A layer with shots was called during backpropagation, where it must repeat the "
                "samples of its forward pass, but it cannot find them. Checkpoint with "
                "preserve_rng_state=True and outside torch.compile, or move the layer out of the "
                "checkpoint."
            )
        return self._results[key][1]
