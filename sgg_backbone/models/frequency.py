"""The frequency baseline: predicates from the two labels alone, by counting."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor, nn

from sgg_backbone.data import Scenes
from sgg_backbone.data.batches import Batch
from sgg_backbone.models.backbone import Backbone


class FrequencyTable(Backbone):
    """P(predicate | subject class, object class) as counted in training (Zellers et al., 2018).

    One extra count is spread by the back-off P(p | s) P(p | o) / P(p), which decides alone for two
    classes never seen related. Background gets the share of such pairs that had no annotation;
    `prepare` counts the pairs. Only class pairs that were seen related take a row of the table.

    Args:
        triplet_counts: Rows of subject class, predicate, object class, count.
        num_classes: Object classes, background included.
        num_predicates: Predicates, background left out.
    """

    keys: Tensor
    counts: Tensor
    given_subject: Tensor
    given_object: Tensor
    pair_counts: Tensor

    def __init__(self, triplet_counts: ArrayLike, num_classes: int, num_predicates: int) -> None:
        super().__init__(nn.Identity())
        subjects, predicates, objects, counts = torch.as_tensor(triplet_counts).long().unbind(1)

        def tally(rows: Tensor, num_rows: int) -> Tensor:
            table = torch.zeros(num_rows, num_predicates)
            return table.index_put_((rows, predicates - 1), counts.float(), accumulate=True)

        keys, rows = (subjects * num_classes + objects).unique(return_inverse=True)
        # The last key is past every real one, so that a search always lands on a row.
        self.register_buffer("keys", nn.functional.pad(keys, (0, 1), value=num_classes**2))
        self.register_buffer("counts", tally(rows, len(keys) + 1))
        prior = _normalise(self.counts.sum(0) + 1)
        self.register_buffer("given_subject", tally(subjects, num_classes) + prior)
        self.register_buffer("given_object", tally(objects, num_classes) / prior + 1)
        self.register_buffer("pair_counts", torch.zeros(num_classes, num_classes))

    def prepare(self, scenes: Scenes) -> None:
        """Count the ordered pairs of objects that share an image, by their classes."""
        shape = (len(scenes), len(self.pair_counts))
        ones = np.ones(len(scenes.labels))
        present = sparse.csr_array((ones, scenes.labels, scenes.box_offsets), shape, copy=True)
        pairs = (present.T @ present).toarray() - np.diag(present.sum(axis=0))
        self.pair_counts.copy_(torch.as_tensor(pairs))

    def encode(self, batch: Batch) -> Tensor:
        """Return the labels, which are all that the table looks at."""
        return batch.labels

    def pair_features(self, context: Tensor, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return log-probabilities, ``(1, rows, predicates + 1)``."""
        return self.log_probabilities(context[batch.pairs[rows]])[None]

    def log_probabilities(self, classes: Tensor) -> Tensor:
        """Return ``(rows, predicates + 1)`` for pairs with the two labels ``(rows, 2)``."""
        subjects, objects = classes.unbind(1)
        keys = subjects * len(self.pair_counts) + objects
        places = torch.searchsorted(self.keys, keys)
        counts = self.counts[places] * (self.keys[places] == keys)[:, None]
        back_off = _normalise(self.given_subject[subjects] * self.given_object[objects])
        background = (self.pair_counts[subjects, objects] - counts.sum(1)).clamp(min=0) + 1
        return _normalise(torch.cat([background[:, None], counts + back_off], dim=1)).log()


class FrequencyBias(FrequencyTable):
    """The table as a part of another model (Zellers et al., 2018). It is counted, never trained.

    It starts empty. `prepare` counts all of it, so a model that is fine-tuned gets the new data's.
    """

    def __init__(self, num_classes: int, num_predicates: int) -> None:
        super().__init__(np.empty((0, 4)), num_classes, num_predicates)
        self.register_load_state_dict_pre_hook(_resize)

    def prepare(self, scenes: Scenes) -> None:
        """Count the triplets and the pairs."""
        table = FrequencyTable(scenes.triplet_counts(), *self.given_subject.shape)
        table.prepare(scenes)
        self.load_state_dict(table.state_dict())


def _resize(bias: FrequencyBias, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    """Make room for as many pairs of classes as ``state`` has."""
    rows = len(state.get(f"{prefix}keys", bias.keys))
    bias.keys = bias.keys.new_zeros(rows)
    bias.counts = bias.counts.new_zeros(rows, bias.counts.shape[1])


def _normalise(counts: Tensor) -> Tensor:
    return counts / counts.sum(-1, keepdim=True)
