"""Shot noise for backends that know the exact probabilities."""

import numpy as np
import torch
from torch import Tensor


def with_shot_noise(weights: Tensor, shots: int, rng: np.random.Generator) -> Tensor:
    """Replace outcome weights on the last axis by sampled frequencies with the same sum.

    The gradient passes through unchanged. A row that is not finite stays so.
    """
    exact = weights.detach().cpu().double().numpy()
    totals = exact.sum(axis=-1, keepdims=True)
    counts = rng.multinomial(shots, np.nan_to_num(exact / totals))
    return weights + torch.from_numpy(counts * (totals / shots) - exact).to(weights)
