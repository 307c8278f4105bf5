"""A run's quantum head, and annotated pairs to try it on."""

import numpy as np
import torch
from torch import Tensor, nn

from qphead.head import QPHead
from sgg_backbone.data import Scenes
from sgg_backbone.io.errors import DataError


def quantum_head(head: nn.Module, owner: str = "The run") -> QPHead:
    """Return ``head`` if it has circuits; ``owner`` names it in the error."""
    if not isinstance(head, QPHead):
        raise ValueError(
            f"{owner} has no quantum head, so there is no circuit: its head is "
            f"{type(head).__name__}. Train with --head quantum, or a preset such as Q3."
        )
    return head


@torch.no_grad()
def circuit_features(head: QPHead, inputs: Tensor) -> Tensor:
    """Return ``head.encode(inputs)``, and refuse a subclass whose logits do not follow from it."""
    if type(head).forward is not QPHead.forward:
        exact, some = head.with_backend("exact"), inputs.flatten(0, -2)[:16]
        if not torch.allclose(exact(some), QPHead.forward(exact, some), atol=1e-4):
            raise ValueError(
                "To run its circuits apart, a head must compute decode(layer(encode(x))), but "
                f"{type(head).__name__}.forward does not. Override encode and decode instead."
            )
    return head.encode(inputs)


def draw_pairs(
    scenes: Scenes, most: int, seed: int, least: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Draw up to ``most`` distinct annotated pairs, from a split that has at least ``least``.

    Returns:
        Rows of (image, subject box, object box), and rows of (pair, one of its predicates).
    """
    images = np.repeat(np.arange(len(scenes)), scenes.relation_counts)
    annotations = np.column_stack([images, scenes.relations])
    annotations = annotations[annotations[:, 1] != annotations[:, 2]]
    pairs, owners = np.unique(annotations[:, :3], axis=0, return_inverse=True)
    if len(pairs) < least:
        raise DataError(
            f"The split has {len(pairs)} annotated pairs of two different boxes, and this needs "
            f"at least {least}. Choose another with --split."
        )
    chosen = np.sort(np.random.default_rng(seed).permutation(len(pairs))[:most])
    kept = np.isin(owners, chosen)
    return pairs[chosen], np.column_stack([chosen.searchsorted(owners[kept]), annotations[kept, 3]])
