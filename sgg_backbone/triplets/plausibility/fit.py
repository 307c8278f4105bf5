"""Fitting a plausibility model, with every choice made on held-out seen triplets."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor
from torch.nn import functional

from sgg_backbone.io.arrays import as_floats, refuse
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.progress import with_bar
from sgg_backbone.nn.seeds import seeded
from sgg_backbone.triplets.plausibility.combiner import Combiner, fit_combiner
from sgg_backbone.triplets.plausibility.evidence import Evidence, usage
from sgg_backbone.triplets.plausibility.networks import (
    Interchangeability,
    TripletLSTM,
    TripletMLP,
    TripletNetwork,
    mean_logits,
    nnpu_loss,
)
from sgg_backbone.triplets.table import checked_counts

Method = Literal["combined", "paper", "bilstm", "random"]
METHODS = get_args(Method)
Scorer = Callable[[Tensor], Tensor]
"""Maps subjects to logits ``(subjects, predicates, objects)``. Words count from 0."""

_FOLDS = 5
_MAX_STEPS, _STEPS_BETWEEN_CHECKS, _PATIENCE = 1500, 20, 3
_LEAST_GAIN = 3e-4
_NEGATIVES = 40_000
_LARGE_SPACE, _POSITIVES = 2**24, 2048


def auc(positive: Any, negative: Any) -> float:
    """Return the chance that a positive outscores a negative; a tie counts half."""
    ranks = rankdata(np.concatenate([positive, negative]))[: len(positive)]
    return float((ranks.mean() - (len(positive) + 1) / 2) / len(negative))


class Fold(NamedTuple):
    """The counts left once a fold is held out, and the triplets that only that fold had."""

    kept: Tensor
    held_out: Tensor


def split_annotations(rows: Tensor, folds: int, rng: np.random.Generator) -> list[Fold]:
    """Assign each annotation to a random cross-validation fold.

    Triplets that only one fold has are mostly rare, as zero-shot triplets are. Holding out whole
    triplets instead would test on frequent ones, which no test set lacks.
    """
    shares = torch.as_tensor(rng.multinomial(rows[:, 3].numpy(), np.full(folds, 1 / folds)))
    return [
        Fold(torch.column_stack([rows[:, :3], left])[left > 0], rows[left == 0, :3])
        for left in (rows[:, 3:] - shares).T
    ]


def fit_scorer(
    counts: Any,
    class_vectors: Tensor,
    predicate_vectors: Tensor,
    *,
    seed: int = 0,
    method: Method = "combined",
    prior: float = 0.03,
) -> Scorer:
    """Fit a model as `fit_triplet_plausibility` does, to be run on some subjects at a time."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, but is {method!r}.")
    if not 0 < prior < 1:
        raise ValueError(f"prior is a share of all triplets, between 0 and 1, but is {prior}.")
    classes = _normalised(class_vectors, "class_vectors")
    words = classes, _normalised(predicate_vectors, "predicate_vectors")
    if words[0].shape[1] != words[1].shape[1]:
        raise DataError(
            f"Classes and predicates need vectors of one width, but have {words[0].shape[1]} and "
            f"{words[1].shape[1]}."
        )
    shape = (len(words[0]), len(words[1]), len(words[0]))
    rows = torch.as_tensor(checked_counts(counts, shape[0] + 1, shape[1]) - [1, 1, 1, 0])
    rng = np.random.default_rng(seed)
    folds = split_annotations(rows, _FOLDS, rng)
    negatives = _draw_unseen(rows, shape, rng)
    # Without both kinds of example nothing can be selected, or learned about the evidence.
    usable = [f for f in folds if len(f.kept) and len(f.held_out) and len(negatives)]

    with seeded(seed), torch.enable_grad():
        if method == "random":
            networks: list[TripletNetwork] = [TripletMLP(*words)]
        else:
            kind = TripletLSTM if method == "bilstm" else Interchangeability
            chosen = usable[: _FOLDS if method == "combined" else 1] or [Fold(rows, rows[:0, :3])]
            networks = [
                _train(kind(*words), fold, negatives, prior)
                for fold in with_bar(chosen, "Plausibility networks")
            ]
        combiner: Combiner | None = None
        if method == "combined" and usable:
            pairs = with_bar(list(zip(usable, networks, strict=True)), "Count features")
            examples = ((Evidence(f.kept, *words), network, f.held_out) for f, network in pairs)
            combiner, evidence = fit_combiner(examples, rows), Evidence(rows, *words)

    @torch.no_grad()
    def score(subjects: Tensor) -> Tensor:
        # Count features need distinct subjects.
        distinct, places = subjects.unique(return_inverse=True)
        logits = mean_logits(networks, distinct)
        if combiner is not None:
            for each, features in zip(logits.unbind(1), evidence.blocks(distinct), strict=True):
                each.copy_(combiner.block([each, *features]))
        return logits if torch.equal(distinct, subjects) else logits[places]

    return score


def vectors_from_counts(
    counts: Any, num_classes: int, num_predicates: int, width: int = 64
) -> tuple[Tensor, Tensor]:
    """Learn word vectors from the triplets alone: the leading components of each word's `usage`.

    ``num_classes`` includes background, and ``num_predicates`` does not. Both results have a row 0.
    """
    rows = torch.as_tensor(checked_counts(counts, num_classes, num_predicates) - [1, 1, 1, 0])
    subjects, predicates, objects = usage(rows, (num_classes - 1, num_predicates, num_classes - 1))

    def components(profiles: Tensor) -> Tensor:
        directions, sizes, _ = torch.linalg.svd(profiles, full_matrices=False)
        leading = (directions * sizes)[:, :width]
        return functional.pad(leading, (0, width - leading.shape[1], 1, 0))

    return components(torch.cat([subjects, objects], dim=1)), components(predicates)


def _normalised(given: Any, name: str) -> Tensor:
    """Return word vectors without background, centred, and scaled to a mean square of 1."""
    vectors = as_floats(given, name, (None, None), np.float32)[1:]
    if not vectors.size:
        raise DataError(f"{name} needs a row for background and one for each word after it.")
    refuse(~np.isfinite(vectors), lambda i: f"{name}[{i + 1}] is not finite.")
    centred = torch.tensor(vectors - vectors.mean(0))
    return functional.normalize(centred) * centred.shape[1] ** 0.5


def _draw_unseen(rows: Tensor, shape: tuple[int, int, int], rng: np.random.Generator) -> Tensor:
    keys = np.setdiff1d(
        rng.integers(np.prod(shape), size=_NEGATIVES),
        np.ravel_multi_index(tuple(rows[:, :3].T.numpy()), shape),
    )
    return torch.as_tensor(np.column_stack(np.unravel_index(keys, shape)))


def _train(network: TripletNetwork, fold: Fold, negatives: Tensor, prior: float) -> TripletNetwork:
    """Minimise the nnPU risk, stopping early by the AUC on the fold's held-out triplets.

    A step scores a block of words against each other, which is the unlabelled sample. Its seen
    triplets are the positives. In a large vocabulary a block would hold few of them, so they are
    drawn apart, and the block is made smaller.
    """
    shape = (len(network.classes), len(network.predicates), len(network.classes))
    large, sides = math.prod(shape) > _LARGE_SPACE, network.block_shape
    optimizer = torch.optim.Adam(network.parameters(), lr=5e-3, fused=True)
    best, highest, waited = network, -1.0, 0
    for step in range(1, _MAX_STEPS + 1):
        orders = [torch.randperm(size) for size in shape]
        logits = network.block(
            *(o[: n // 2 if large else n] for o, n in zip(orders, sides, strict=True))
        )
        if large:
            positives = network(*fold.kept[torch.randint(len(fold.kept), (_POSITIVES,)), :3].T)
        else:
            places = torch.stack([o.argsort()[fold.kept[:, i]] for i, o in enumerate(orders)])
            positives = logits[*places[:, (torch.tensor(sides) > places.T).all(1)]]
        if len(positives):
            optimizer.zero_grad()
            nnpu_loss(positives, logits, prior).backward()
            optimizer.step()
        if step % _STEPS_BETWEEN_CHECKS == 0:
            if not len(fold.held_out):
                break
            with torch.no_grad():
                area = auc(network(*fold.held_out.T), network(*negatives.T))
            waited = 0 if area > highest + _LEAST_GAIN else waited + 1
            if area > highest:
                best, highest = deepcopy(network), area
            if waited == _PATIENCE:
                break
    return best
