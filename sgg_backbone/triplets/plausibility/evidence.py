"""Count features of any triplet, computed from the triplets seen in training."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

# A neighbour's weight falls by e for each standard deviation of similarity, times this.
_SHARPNESS = 1.5
_FLOOR = 2e-3


def tally(rows: Tensor, axes: tuple[int, int], shape: tuple[int, ...], weights: Tensor) -> Tensor:
    """Add up the ``weights`` of triplets ``rows`` over the axis that ``axes`` leaves out."""
    table = torch.zeros(shape[axes[0]], shape[axes[1]])
    return table.index_put_((rows[:, axes[0]], rows[:, axes[1]]), weights, accumulate=True)


def usage(rows: Tensor, shape: tuple[int, int, int]) -> list[Tensor]:
    """Describe each subject, predicate and object by the words that it was seen with."""
    weights = rows[:, 3].log1p()
    profiles = []
    for role in range(3):
        tables = [tally(rows, (role, other), shape, weights) for other in range(3) if other != role]
        profile = torch.cat([functional.normalize(table.sqrt()) for table in tables], dim=1)
        profiles.append(profile - profile.mean(0))
    return profiles


def _neighbours(vectors: Tensor) -> Tensor:
    """Return rows that sum to 1, and weigh the other words by their cosine with the row's own."""
    unit = functional.normalize(vectors - vectors.mean(0))
    cosines = (unit @ unit.T).fill_diagonal_(0)
    spread = cosines.std(1, keepdim=True, correction=0).clamp(min=1e-6)
    return (_SHARPNESS * cosines / spread).fill_diagonal_(-1e4).softmax(1)


class Evidence:
    """Count features of a triplet (s, p, o), of which each is a logarithm:

    - how many triplets and annotations have each two of its words, and each one;
    - the same for the reversed pair, and whether (o, p, s) was seen;
    - how often it was seen with one word swapped for a similar one, or with both classes swapped.
      Words are similar by their vectors, and again by their `usage`.

    Args:
        rows: Subject, predicate, object, count, with words counted from 0.
        class_vectors: ``(classes, width)``.
        predicate_vectors: ``(predicates, width)``.
    """

    def __init__(self, rows: Tensor, class_vectors: Tensor, predicate_vectors: Tensor) -> None:
        self.shape = shape = (len(class_vectors), len(predicate_vectors), len(class_vectors))
        self._rows = rows
        self._by_predicate = rows[rows[:, 1].argsort(stable=True)].split(
            rows[:, 1].bincount(minlength=shape[1]).tolist()
        )
        classes = _neighbours(class_vectors)
        meanings = [classes, _neighbours(predicate_vectors), classes]
        self._kernels = [meanings, list(map(_neighbours, usage(rows, shape)))]
        self._as_objects = [kernels[2].T.contiguous() for kernels in self._kernels]
        # Each is 1 long on the axes that it does not depend on.
        self._tables = []
        for first, second in [(0, 1), (1, 2), (0, 2)]:
            types = tally(rows, (first, second), shape, torch.ones(len(rows)))
            tables = [types, tally(rows, (first, second), shape, rows[:, 3].float())]
            for kernels in self._kernels:
                tables += [kernels[first] @ types, types @ kernels[second].T]
            if (first, second) == (0, 2):
                tables += [types.T, torch.eye(len(types))]
            self._tables += [(table + 0.2).log().unsqueeze(3 - first - second) for table in tables]
        for role in range(3):
            types = rows[:, role].bincount(minlength=shape[role]).float()
            self._tables.append(types.log1p().view(-1, 1, 1).movedim(0, role))

    def blocks(self, subjects: Tensor) -> Iterator[list[Tensor]]:
        """Yield each predicate's features, which broadcast to ``(len(subjects), objects)``.

        Most predicates are seen with few classes. Every sum runs over seen triplets or over those
        classes alone, so no product of two classes × classes matrices is needed.
        """
        tables = [table[subjects] if len(table) > 1 else table for table in self._tables]
        places = torch.full(self.shape[:1], -1).index_put_((subjects,), torch.arange(len(subjects)))
        as_subjects = [kernels[0][subjects].T.contiguous() for kernels in self._kernels]
        size = len(subjects), self.shape[2]

        def entries(rows: Tensor, role: int) -> tuple[Tensor, ...]:
            """Return place, predicate, other class and weight where a subject has the role."""
            rows = rows[places[rows[:, role]] >= 0]
            return places[rows[:, role]], rows[:, 1], rows[:, 2 - role], rows[:, 3].log1p()

        # A sum with one word swapped is zero outside a few cells, rows or columns.
        any_s, any_p, any_o, any_weights = entries(self._rows, 0)
        cells, cell_of = (any_s * size[1] + any_o).unique(return_inverse=True)
        for predicate, rows in enumerate(self._by_predicate):
            features = [table[:, predicate if table.shape[1] > 1 else 0] for table in tables]
            s, _, o, weights = entries(rows, 2)
            features.append(torch.zeros(size).index_put_((s, o), weights.log1p()))
            s, _, o, weights = entries(rows, 0)
            own, row_of = s.unique(return_inverse=True)
            objects, column_of = rows[:, 2].unique(return_inverse=True)
            for kernels, similar_s, similar_o in zip(
                self._kernels, as_subjects, self._as_objects, strict=True
            ):
                new_s = _sums(column_of, similar_s[rows[:, 0]] * rows[:, 3:].log1p(), objects).T
                new_p = _sums(cell_of, any_weights * kernels[1][predicate, any_p], cells)
                new_o = _sums(row_of, similar_o[o] * weights[:, None], own)
                swapped = torch.full((3, *size), math.log(_FLOOR))
                swapped[0].index_copy_(1, objects, _log(new_s))
                swapped[1].view(-1)[cells], swapped[2, own] = _log(new_p), _log(new_o)
                features += [*swapped, _log(new_s @ similar_o.index_select(0, objects))]
            yield features


def _sums(groups: Tensor, values: Tensor, keys: Tensor) -> Tensor:
    """Add up the ``values`` of each of the ``keys``, to which ``groups`` assigns them."""
    return torch.zeros(len(keys), *values.shape[1:]).index_add_(0, groups, values)


def _log(sums: Tensor) -> Tensor:
    return (sums + _FLOOR).log_()
