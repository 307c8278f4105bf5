"""A lookup table of seen and plausible triplets, by a pair's two classes."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sgg_backbone.io.arrays import as_integers, refuse
from sgg_backbone.io.errors import DataError


def checked_counts(counts: Any, num_classes: int, num_predicates: int) -> np.ndarray:
    """Return rows of subject class, predicate, object class, count: sorted, each triplet once.

    ``num_classes`` includes background, and ``num_predicates`` does not. Rows for one triplet are
    added up, and a count of 0 is the same as no row.
    """
    rows = as_integers(counts, "counts", (None, 4))
    highest = [num_classes - 1, num_predicates, num_classes - 1]
    refuse(
        ((rows[:, :3] < 1) | (rows[:, :3] > highest)).any(1) | (rows[:, 3] < 0),
        lambda i: (
            f"counts[{i}] is {rows[i].tolist()}, but rows are (subject class, predicate, object "
            f"class, count), with classes 1 to {highest[0]} and predicates 1 to {highest[1]}."
        ),
    )
    rows = rows[rows[:, 3] > 0]
    if not len(rows):
        raise DataError("At least one seen triplet is needed, but counts has none.")
    triplets, owners = np.unique(rows[:, :3], axis=0, return_inverse=True)
    return np.column_stack([triplets, np.bincount(owners, rows[:, 3]).astype(np.int64)])


def seen_margins(counts: np.ndarray) -> np.ndarray:
    """Return Eq. 13 for triplets with counts n: α = log(n_max / n) · Σ n / Σ n log(n_max / n).

    The most frequent triplet has α = 0, and the average annotation α = 1. If all counts are
    equal the equation is 0 / 0, and every α is 1.
    """
    rarity = np.log(counts.max() / counts)
    return rarity / np.average(rarity, weights=counts) if rarity.any() else np.ones(len(counts))


class PairRows(NamedTuple):
    """Three tensors ``(pairs, predicates + 1)``. Background is neither seen nor unseen.

    Attributes:
        seen: Whether the triplet is annotated in training.
        unseen: Whether it is not, and is plausible. One that is neither is implausible.
        alpha: Its margin from `seen_margins`; 0 where it is not seen.
    """

    seen: Tensor
    unseen: Tensor
    alpha: Tensor


class TripletTable(nn.Module):
    """Seen triplets as a sorted list, and plausible ones as one bit each.

    Nothing here is learned, so nothing is in the ``state_dict``.

    Args:
        counts: Rows of subject class, predicate, object class, count.
        num_classes: Object classes, background included.
        num_predicates: Predicates, background left out.
        plausible: ``numpy.packbits`` of a mask ``[subject, object, predicate]`` along its last
            axis, with index 0 included in all three. If None, every triplet is plausible.
    """

    keys: Tensor
    alpha: Tensor
    plausible: Tensor | None

    def __init__(
        self, counts: Any, num_classes: int, num_predicates: int, plausible: Any = None
    ) -> None:
        super().__init__()
        self.num_classes, self.num_predicates = num_classes, num_predicates
        if plausible is not None:
            plausible = torch.as_tensor(plausible)
            shape = (num_classes, num_classes, num_predicates // 8 + 1)
            if plausible.shape != shape or plausible.dtype != torch.uint8:
                raise DataError(
                    f"The packed mask of plausible triplets must be uint8 of shape {shape}, but "
                    f"is {plausible.dtype} of shape {tuple(plausible.shape)}."
                )
        rows = checked_counts(counts, num_classes, num_predicates)
        keys = self._first_keys(torch.as_tensor(rows[:, [0, 2]])) + torch.as_tensor(rows[:, 1])
        keys, order = keys.sort()
        alpha = torch.as_tensor(seen_margins(rows[:, 3]), dtype=torch.float32)[order]
        for name, value in {"keys": keys, "alpha": alpha, "plausible": plausible}.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, classes: Tensor) -> PairRows:
        """Look up ``(pairs, 2)`` rows of subject class and object class."""
        predicates = torch.arange(self.num_predicates + 1, device=classes.device)
        # A pair's seen triplets are one run of the sorted keys.
        first = self._first_keys(classes)
        starts, stops = torch.searchsorted(self.keys, torch.stack([first, first + len(predicates)]))
        owners = torch.repeat_interleave(stops - starts)
        places = torch.arange(len(owners), device=classes.device)
        places += (stops - (stops - starts).cumsum(0))[owners]
        cells = (owners, self.keys[places] - first[owners])
        alpha = self.alpha.new_zeros(len(classes), len(predicates))
        seen = torch.zeros_like(alpha, dtype=torch.bool)
        alpha[cells], seen[cells] = self.alpha[places], True

        unseen = ~seen & (predicates > 0)
        if self.plausible is not None:
            packed = self.plausible[classes[:, 0], classes[:, 1]][:, predicates // 8]
            unseen &= (packed & (128 >> predicates % 8).byte()).bool()
        return PairRows(seen, unseen, alpha)

    def places(self, classes: Tensor, predicates: Tensor) -> Tensor:
        """Return where each of these seen triplets stands in `triplets`."""
        return torch.searchsorted(self.keys, self._first_keys(classes) + predicates)

    def triplets(self) -> tuple[Tensor, Tensor]:
        """Return the seen triplets' classes ``(seen, 2)`` and predicates, sorted by classes."""
        shape = (self.num_classes, self.num_classes, self.num_predicates + 1)
        subjects, objects, predicates = torch.unravel_index(self.keys, shape)
        return torch.stack([subjects, objects], dim=1), predicates

    def _first_keys(self, classes: Tensor) -> Tensor:
        return (classes[:, 0] * self.num_classes + classes[:, 1]) * (self.num_predicates + 1)
