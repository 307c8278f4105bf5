import io
from itertools import product
from math import exp, log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from sgg_backbone import DataError, TripletTable, fit_triplet_plausibility
from sgg_backbone.io import progress
from sgg_backbone.nn.seeds import seeded
from sgg_backbone.triplets.plausibility import (
    auc,
    combiner,
    evidence,
    fit,
    plausible_mask,
    space,
    vectors_from_counts,
)
from sgg_backbone.triplets.plausibility.evidence import Evidence, usage
from sgg_backbone.triplets.plausibility.fit import split_annotations
from sgg_backbone.triplets.plausibility.networks import Interchangeability, mean_logits, nnpu_loss


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@torch.no_grad()
def test_eq_20_and_21():
    with seeded(0):
        classes, predicates = torch.randn(3, 5), torch.randn(2, 5)
        network = Interchangeability(classes, predicates, width=4)

    def star(role, x, y):
        x, y = network.fusions[role].left.weight @ x, network.fusions[role].right.weight @ y
        return (np.maximum(x.numpy() + y.numpy(), 0) - (x - y).numpy() ** 2).astype(float)

    def expected(s, p, o):
        fused = star(0, p, o), star(1, s, o), star(2, s, p)
        gates = [(g.weight @ t).numpy() for g, t in zip(network.gates, (s, p, o), strict=True)]
        d = np.concatenate([sigmoid(f) * sigmoid(g) for f, g in zip(fused, gates, strict=True)])
        return network.weight.numpy().ravel() @ d + network.bias.item()

    wanted = [expected(*words) for words in product(classes, predicates, classes[1:])]
    axes = torch.arange(3), torch.arange(2), torch.arange(1, 3)
    np.testing.assert_allclose(network.block(*axes).flatten(), wanted, atol=1e-5)
    np.testing.assert_allclose(network(*torch.cartesian_prod(*axes).T), wanted, atol=1e-5)


def test_eq_22_and_its_floor():
    unlabelled = torch.tensor([0.0, -1.0])
    negative_risk = (log(2) + log(1 + exp(-1))) / 2
    found = nnpu_loss(torch.tensor([1.0]), unlabelled, prior=0.1).item()
    assert found == pytest.approx(0.1 * log(1 + exp(-1)) + negative_risk - 0.1 * log(1 + exp(1)))
    floored = nnpu_loss(torch.tensor([3.0]), unlabelled, prior=0.5).item()
    assert floored == pytest.approx(0.5 * log(1 + exp(-3)))


@given(*[st.lists(st.integers(0, 5), min_size=1, max_size=9)] * 2)
def test_auc_counts_the_pairs_in_order(positive, negative):
    wins = [(p > n) + (p == n) / 2 for p in positive for n in negative]
    assert auc(positive, negative) == pytest.approx(np.mean(wins))


def test_a_fold_holds_out_annotations_and_so_mostly_rare_triplets():
    rows = torch.tensor([[0, 0, 0, 500], *([1, 1, i, 1] for i in range(30))])
    folds = split_annotations(rows, 5, np.random.default_rng(0))
    assert sum(fold.kept[:, 3].sum() for fold in folds) == 4 * 530
    assert sorted(torch.cat([fold.held_out for fold in folds]).tolist()) == rows[1:, :3].tolist()
    assert all(len(fold.kept) + len(fold.held_out) == 31 for fold in folds)


@pytest.mark.parametrize("seed", range(3))
def test_swapped_counts_equal_dense_sums(seed):
    with seeded(seed):
        counts = torch.randint(9, (7, 4, 7)) * (torch.rand(7, 4, 7) < 0.1)
        words, subjects = (torch.randn(7, 3), torch.randn(4, 3)), torch.randperm(7)[:3]
    counts[:, 2] = 0
    rows, seen = torch.column_stack([counts.nonzero(), counts[counts > 0]]), counts.log1p()
    expected = [seen.permute(2, 1, 0).log1p()]
    for vectors in ((*words, words[0]), usage(rows, counts.shape)):
        s, p, o = map(evidence._neighbours, vectors)
        sums = [
            torch.einsum("si,ipo->spo", s, seen),
            torch.einsum("pi,sio->spo", p, seen),
            torch.einsum("oi,spi->spo", o, seen),
            torch.einsum("si,oj,ipj->spo", s, o, seen),
        ]
        expected += [(each + 2e-3).log() for each in sums]
    found = [torch.stack(each[-9:]) for each in Evidence(rows, *words).blocks(subjects)]
    torch.testing.assert_close(torch.stack(found, dim=2), torch.stack(expected)[:, subjects])


@torch.no_grad()
def test_inference_in_blocks_equals_that_of_single_triplets(monkeypatch):
    monkeypatch.setattr(combiner, "_CELLS_IN_CACHE", 10)
    with seeded(0):
        words = torch.randn(5, 4), torch.randn(3, 4)
        networks = [Interchangeability(*words) for _ in range(3)]
        features = [torch.randn(shape) for shape in [(3, 5), (1, 5), (3, 1), (1, 1), (3, 5)]]
        combined = combiner.Combiner(3 * torch.rand(9, 5))
    axes = torch.tensor([4, 1]), torch.arange(3), torch.arange(5)
    single = torch.stack([each(*torch.cartesian_prod(*axes).T) for each in networks]).mean(0)
    torch.testing.assert_close(mean_logits(networks, axes[0]).flatten(), single)
    stacked = torch.stack(torch.broadcast_tensors(*features), dim=2)
    torch.testing.assert_close(combined.block(features), combined(stacked))


@pytest.fixture(scope="module")
def world():
    """Three kinds of class; a predicate joins one kind to another. Half of that is seen."""
    rng, kinds = np.random.default_rng(0), np.arange(13) % 3
    possible = np.zeros((13, 7, 13), bool)
    for p in range(1, 7):
        possible[1:, p, 1:] = np.outer(kinds == p % 3, kinds == p // 3)[1:, 1:]
    seen = possible & (rng.random(possible.shape) < 0.6)
    counts = np.column_stack([np.argwhere(seen), rng.integers(1, 3, seen.sum())])
    words = np.eye(6)[kinds] + 0.1 * rng.normal(size=(13, 6)), rng.normal(size=(7, 6))
    return counts, words, possible & ~seen, ~possible


def area(scores, world):
    real = np.s_[1:, 1:, 1:]
    return auc(scores[real][world[2][real]], scores[real][world[3][real]])


@pytest.mark.parametrize(
    ("method", "low", "high"),
    [("combined", 0.9, 1), ("paper", 0.9, 1), ("bilstm", 0.8, 1), ("random", 0.25, 0.75)],
)
def test_each_method_ranks_what_could_exist_as_it_should(world, method, low, high):
    scores = fit_triplet_plausibility(world[0], *world[1], method=method)
    assert scores.shape == (13, 7, 13)
    assert low <= area(scores, world) <= high
    assert max(scores[0].max(), scores[:, 0].max(), scores[..., 0].max()) < scores[1:, 1:, 1:].min()


def test_a_large_vocabulary_is_learned_from_sampled_positives(world, monkeypatch):
    monkeypatch.setattr(fit, "_LARGE_SPACE", 0)
    monkeypatch.setattr(fit, "_POSITIVES", 64)
    assert area(fit_triplet_plausibility(world[0], *world[1], method="paper"), world) > 0.9


def test_learned_vectors_and_a_seed_are_enough(world):
    words, state = vectors_from_counts(world[0], 13, 6), torch.get_rng_state()
    with torch.no_grad():
        first, again, other = (
            fit_triplet_plausibility(torch.tensor(world[0]), *words, seed, method="paper")
            for seed in (0, 0, 1)
        )
    assert area(first, world) > 0.85
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("counts", "classes"),
    [([(1, 1, 1, 1)], 2), ([(1, 1, 2, 90)], 3), ([(1, 1, 2, 1), (2, 1, 2, 1)], 3)],
)
def test_too_little_to_hold_out_still_gives_scores(counts, classes):
    scores = fit_triplet_plausibility(counts, *vectors_from_counts(counts, classes, 1))
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("reduction", [0, 0.5, 0.85, 1])
def test_the_mask_keeps_the_best_share(reduction, monkeypatch):
    monkeypatch.setattr(space, "_CELLS_AT_ONCE", 250)
    monkeypatch.setattr(space, "_LEAST_SUBJECTS", 1)
    scores = torch.as_tensor(np.random.default_rng(0).permutation(1000).reshape(10, 10, 10))
    packed = plausible_mask(lambda subjects: scores[subjects], 11, 10, reduction)
    classes = torch.cartesian_prod(*[torch.arange(1, 11)] * 2)
    seen, unseen, _ = TripletTable([(1, 1, 1, 1)], 11, 10, packed)(classes)
    expected = (scores >= 1000 * reduction).mT.reshape(100, 10) & ~seen[:, 1:]
    assert torch.equal(unseen[:, 1:], expected)


def test_a_large_space_is_cut_near_its_quantile(monkeypatch):
    monkeypatch.setattr(space, "_QUANTILE_SAMPLE", 20_000)
    scores = torch.as_tensor(np.random.default_rng(0).normal(size=(300, 3, 300)))
    packed = plausible_mask(lambda subjects: scores[subjects], 301, 3)
    kept = torch.as_tensor(np.unpackbits(packed, axis=2)[1:, 1:, 1:4] > 0).mT
    assert kept.sum() / scores.numel() == pytest.approx(0.15, abs=0.01)
    assert scores[kept].min() > scores[~kept].max()


@pytest.mark.parametrize(
    ("classes", "predicates", "message"),
    [
        (np.ones((3, 4)), np.ones((2, 5)), "one width"),
        (np.ones((2, 4)), np.ones((2, 4)), "classes 1 to 1"),
        (np.full((3, 4), np.nan), np.ones((2, 4)), r"class_vectors\[1\] is not finite"),
    ],
)
def test_bad_vectors_are_refused(classes, predicates, message):
    with pytest.raises(DataError, match=message):
        fit_triplet_plausibility([(1, 1, 2, 1)], classes, predicates)


def test_a_huge_dense_result_is_refused_at_once():
    with pytest.raises(ValueError, match="plausible_mask"):
        fit_triplet_plausibility([(1, 1, 2, 1)], np.ones((1701, 2)), np.ones((301, 2)))


def test_scores_do_not_depend_on_how_subjects_are_chunked(monkeypatch):
    monkeypatch.setattr(combiner, "_STEPS", 5)
    monkeypatch.setattr(fit, "_MAX_STEPS", 1)
    counts = np.random.default_rng(0).integers(1, [21, 4, 21, 2], size=(60, 4))
    vectors = vectors_from_counts(counts, 21, 3)
    scorer = fit.fit_scorer(counts, *vectors)
    whole = scorer(torch.arange(20))
    for subjects in ([7], [9, 2, 9]):
        torch.testing.assert_close(scorer(torch.tensor(subjects)), whole[subjects])


def test_a_terminal_shows_each_stage(world, monkeypatch):
    monkeypatch.setattr(combiner, "_STEPS", 5)
    monkeypatch.setattr(fit, "_MAX_STEPS", 1)
    monkeypatch.setattr(progress, "console", Console(file=io.StringIO(), force_terminal=True))
    plausible_mask(fit.fit_scorer(world[0], *world[1]), 13, 6)
    stages = "Plausibility networks", "Count features", "Finding the cut"
    assert all(stage in progress.console.file.getvalue() for stage in stages)
