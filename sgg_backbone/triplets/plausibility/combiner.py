"""A small network that combines a triplet network's logit with count features."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg_backbone.triplets.plausibility.evidence import Evidence
from sgg_backbone.triplets.plausibility.networks import TripletNetwork

_CELLS_IN_CACHE = 2**14
_CELLS_A_FOLD = 2**24
_NEGATIVES_A_POSITIVE = 20
_HIDDEN, _STEPS, _BATCH = 32, 1500, 512


class Combiner(nn.Module):
    """One hidden layer on features standardised by the mean and spread of ``examples``."""

    def __init__(self, examples: Tensor) -> None:
        super().__init__()
        self.centre, self.spread = examples.mean(0), examples.std(0, correction=0).clamp(min=0.1)
        self.first, self.last = nn.Linear(examples.shape[1], _HIDDEN), nn.Linear(_HIDDEN, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Return a logit for each row of ``(..., features)``."""
        hidden = self.first((features - self.centre) / self.spread)
        return self.last(functional.silu(hidden))[..., 0]

    @torch.no_grad()
    def block(self, features: Sequence[Tensor]) -> Tensor:
        """Return `forward` for features that are given apart, and broadcast to (rows, columns).

        A feature that is constant along an axis goes through the first layer before it is spread.
        """
        first, last = self.first, self.last
        weight = first.weight / self.spread
        rows, columns = torch.broadcast_shapes(*(each.shape for each in features))
        by_row = (first.bias - weight @ self.centre)[:, None].repeat(1, rows)
        by_column, varying = torch.zeros(_HIDDEN, columns), []
        for index, each in enumerate(features):
            if each.shape[1] == 1:
                by_row.addcmul_(weight[:, index, None], each.T)
            elif each.shape[0] == 1:
                by_column.addcmul_(weight[:, index, None], each)
            else:
                varying.append(index)
        cells = torch.empty(len(varying), rows, columns)
        for out, index in zip(cells, varying, strict=True):
            out.copy_(features[index])
        weight, logits = weight[:, varying], []
        step = max(_CELLS_IN_CACHE // columns, 1)
        for part, own in zip(cells.split(step, 1), by_row.split(step, 1), strict=True):
            hidden = (own[:, :, None] + by_column[:, None]).flatten(1)
            hidden.addmm_(weight, part.flatten(1))
            logits.append(last.weight @ functional.silu(hidden, inplace=True))
        return torch.cat(logits, dim=1).view(rows, columns) + last.bias


def fit_combiner(
    folds: Iterable[tuple[Evidence, TripletNetwork, Tensor]], seen: Tensor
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
    subjects = subjects.unique()
    free = torch.ones(len(subjects), predicates, classes, dtype=torch.bool)
    free[*_within(seen, subjects)] = False
    unseen = free.flatten().nonzero()[:, 0]
    wanted = (_NEGATIVES_A_POSITIVE * len(held_out) // classes + 1) * len(subjects)
    drawn = unseen[torch.randint(len(unseen), (wanted,))] if len(unseen) else unseen
    positives = _within(held_out, subjects)
    s, p, o = torch.hstack([positives, torch.stack(torch.unravel_index(drawn, free.shape))])
    order = p.argsort(stable=True)
    groups, parts = order.split(p.bincount(minlength=predicates).tolist()), []
    for cells, features in zip(groups, evidence.blocks(subjects), strict=True):
        at = s[cells], o[cells]
        parts.append(torch.stack([x.expand(len(subjects), classes)[at] for x in features], dim=1))
    examples = torch.column_stack([network(subjects[s], p, o), torch.cat(parts)[order.argsort()]])
    return examples[: positives.shape[1]], examples[positives.shape[1] :]


def _within(triplets: Tensor, subjects: Tensor) -> Tensor:
    """Return ``(3, n)``: where triplets lie in the block of these sorted subjects."""
    inside = triplets[torch.isin(triplets[:, 0], subjects), :3].T.contiguous()
    return torch.stack([torch.searchsorted(subjects, inside[0]), inside[1], inside[2]])
