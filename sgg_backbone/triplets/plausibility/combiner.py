"""A small network that combines a triplet network's logit with count features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg_backbone.triplets.plausibility.evidence import Evidence
from sgg_backbone.triplets.plausibility.networks import TripletNetwork

CELLS_AT_ONCE = 2**18
_CELLS_A_FOLD = 2**24
_NEGATIVES_A_POSITIVE = 20
_HIDDEN, _STEPS, _BATCH = 32, 1500, 512


def subject_chunks(subjects: Tensor, cells_each: int, least: int = 1) -> tuple[Tensor, ...]:
    """Split subjects into chunks that each cover about `CELLS_AT_ONCE` triplets."""
    return subjects.split(max(least, CELLS_AT_ONCE // cells_each))


class Combiner(nn.Module):
    """One hidden layer on features standardised by the mean and spread of ``examples``."""

    def __init__(self, examples: Tensor) -> None:
        super().__init__()
        self.centre, self.spread = examples.mean(0), examples.std(0, correction=0).clamp(min=0.1)
        self.layers = nn.Sequential(
            nn.Linear(examples.shape[1], _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return a logit for each row of ``(..., features)``."""
        return self.layers((features - self.centre) / self.spread)[..., 0]

    def block(self, features: Sequence[Tensor]) -> Tensor:
        """Return the logits of features that are given apart, and broadcast to one shape."""
        stacked = torch.stack(torch.broadcast_tensors(*features))
        return self(stacked.flatten(1).T).view(stacked.shape[1:])


def fit_combiner(
    folds: Sequence[tuple[Evidence, TripletNetwork, Tensor]], seen: Tensor
) -> Combiner:
    """Train it to tell held-out triplets, seen in one fold only, from those never seen.

    Args:
        folds: For each fold, the count features and the network made from the other folds, and
            the held-out triplets. As in real use, neither has seen the triplets that it scores.
        seen: All seen triplets, which are no negatives.
    """
    examples = [_examples(*fold, seen) for fold in folds]
    positives, negatives = (torch.cat(kind) for kind in zip(*examples, strict=True))
    combiner = Combiner(torch.cat([positives, negatives]))
    optimizer = torch.optim.AdamW(combiner.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=_STEPS)
    for _ in range(_STEPS):
        above, below = (
            combiner(x[torch.randint(len(x), (_BATCH,))]) for x in (positives, negatives)
        )
        optimizer.zero_grad()
        (functional.softplus(-above) + functional.softplus(below)).mean().backward()
        optimizer.step()
        schedule.step()
    return combiner


@torch.no_grad()
def _examples(
    evidence: Evidence, network: TripletNetwork, held_out: Tensor, seen: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the features of held-out triplets, and of a sample of unseen ones."""
    classes, predicates, _ = evidence.shape
    subjects = torch.randperm(classes)
    # A large vocabulary is sampled by subject. One with a held-out triplet must be among them.
    subjects = torch.cat([subjects[: _CELLS_A_FOLD // (predicates * classes)], held_out[:1, 0]])
    wanted = _NEGATIVES_A_POSITIVE * len(held_out) // classes + 1
    positives, negatives = [], []
    for some in subject_chunks(subjects.unique(), predicates * classes):
        logits = network.block(some, torch.arange(predicates), torch.arange(classes))
        features = torch.broadcast_tensors(logits, *evidence.block(some))
        free = torch.ones_like(logits, dtype=torch.bool)
        free[*_within(seen, some)] = False
        cells = free.nonzero()
        cells = cells[torch.randperm(len(cells))[: wanted * len(some)]].T
        negatives.append(torch.stack([feature[*cells] for feature in features], dim=1))
        cells = _within(held_out, some)
        positives.append(torch.stack([feature[*cells] for feature in features], dim=1))
    return torch.cat(positives), torch.cat(negatives)


def _within(triplets: Tensor, subjects: Tensor) -> Tensor:
    """Return ``(3, n)``: where triplets lie in the block of these sorted subjects."""
    inside = triplets[torch.isin(triplets[:, 0], subjects), :3].T.contiguous()
    return torch.stack([torch.searchsorted(subjects, inside[0]), inside[1], inside[2]])
