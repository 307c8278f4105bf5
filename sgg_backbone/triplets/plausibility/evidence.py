"""Count features of any triplet, computed from the triplets seen in training."""

import torch
from torch import Tensor
from torch.nn import functional

# A neighbour's weight falls by e for each standard deviation of similarity, times this.
_SHARPNESS = 1.5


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
        self._rows, self._weights = rows, rows[:, 3].log1p()
        meanings = [class_vectors, predicate_vectors, class_vectors]
        self._kernels = [list(map(_neighbours, words)) for words in (meanings, usage(rows, shape))]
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

    def block(self, subjects: Tensor) -> list[Tensor]:
        """Return features that each broadcast to ``(len(subjects), predicates, objects)``."""
        chosen = functional.one_hot(subjects, self.shape[0]).float()
        own = self._mix(chosen, 0, 2)
        features = [table[subjects] if len(table) > 1 else table for table in self._tables]
        features.append(self._mix(chosen, 2, 0).log1p())
        for similar_s, similar_p, similar_o in self._kernels:
            others = self._mix(similar_s[subjects], 0, 2)
            swapped = [others, similar_p @ own, own @ similar_o.T, others @ similar_o.T]
            features += [(x + 2e-3).log() for x in swapped]
        return features

    def _mix(self, mixtures: Tensor, summed: int, kept: int) -> Tensor:
        """Sum the seen triplets over one class, weighted by each row of ``mixtures``."""
        rows, (_, predicates, classes) = self._rows, self.shape
        cells = rows[:, 1] * classes + rows[:, kept]
        values = mixtures[:, rows[:, summed]] * self._weights
        mixed = torch.zeros(len(mixtures), predicates * classes).index_add_(1, cells, values)
        return mixed.view(-1, predicates, classes)
