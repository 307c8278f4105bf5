from math import exp, log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sgg_backbone import DataError, TripletCalibration, TripletTable, Vocabulary
from sgg_backbone.triplets.calibration import unseen_loss
from sgg_backbone.triplets.table import seen_margins
from sgg_backbone.triplets.transfer import KnowledgeTransfer, caption, caption_similarities

# For the classes (1, 2), predicates 1 and 2 are seen, 3 and 5 are plausible, and 4 is cut. The
# classes (2, 1) have nothing plausible that is unseen.
COUNTS = [(1, 1, 2, 8), (1, 2, 2, 2), (2, 1, 1, 4)]
MASK = np.zeros((3, 3, 6), bool)
MASK[1, 2, [1, 3, 5]] = MASK[2, 1, 1] = True
TABLE = TripletTable(COUNTS, 3, 5, np.packbits(MASK, axis=2))
# Σ n = 14 and Σ n log(8 / n) = 8 log 2, so α is 0, 3.5 and 1.75.
ALPHA = 3.5
R = [0.3, 2.0, -1.0, 0.5, 1.5, -0.2]
PAIR = torch.tensor([[1, 2]])


def share(columns, margins):
    powers = [exp(r + m) for r, m in zip(R, margins, strict=True)]
    return sum(powers[c] for c in columns) / sum(powers)


def loss(target, classes=PAIR, **options):
    calibration = TripletCalibration(TABLE, **options)
    return calibration.loss(torch.tensor([R]), classes, torch.tensor([target])).item()


def test_eq_13():
    assert seen_margins(np.array([8, 2, 4])) == pytest.approx([0, 3.5, 1.75])
    assert seen_margins(np.array([3, 3])).tolist() == [1, 1]


def test_the_most_frequent_triplet_has_no_margin_and_is_still_seen():
    seen, unseen, alpha = TABLE(PAIR)
    assert seen.tolist() == [[False, True, True, False, False, False]]
    assert unseen.tolist() == [[False, False, False, True, False, True]]
    assert alpha[0].tolist() == pytest.approx([0, 0, ALPHA, 0, 0, 0])


def test_eq_10():
    found = unseen_loss(torch.tensor([R]), TABLE(PAIR).unseen)
    assert found.item() == pytest.approx(-log(share([3, 5], [0] * 6)))


@pytest.mark.parametrize(
    ("dynamic", "margins"), [(False, [0, -1, -1, 1, -1, 1]), (True, [0, 0, -ALPHA, 1, -1, 1])]
)
def test_eq_11_12_and_15(dynamic, margins):
    found = loss(1, weight=0.5, alpha_in_calibration=dynamic) - loss(1, weight=0)
    assert found == pytest.approx(-0.5 * log(share([3, 5], margins)), rel=1e-5)


@pytest.mark.parametrize("target", [0, 1, 2])
@pytest.mark.parametrize(
    ("dynamic", "margins"), [(False, [0, -1, -1, 0, 0, 0]), (True, [0, 0, -ALPHA, 0, 0, 0])]
)
def test_eq_14(target, dynamic, margins):
    found = loss(target, weight=0, alpha_in_cross_entropy=dynamic)
    assert found == pytest.approx(-log(share([target], margins)), rel=1e-5)


def test_eq_16():
    assert TripletCalibration(TABLE)(PAIR).tolist() == [[0, -1, -1, 1, -1, 1]]
    assert TripletCalibration(TABLE, bonus=2.5)(PAIR).tolist() == [[0, -1, -1, 2.5, -1, 2.5]]


def test_a_pair_with_no_plausible_unseen_predicate_adds_nothing():
    classes = torch.tensor([[2, 1]])
    assert loss(1, classes, weight=1) == loss(1, classes, weight=0)
    logits = torch.tensor([R, R], requires_grad=True)
    both = unseen_loss(logits, TABLE(torch.cat([classes, PAIR])).unseen)
    both.backward()
    assert both.item() == pytest.approx(-log(share([3, 5], [0] * 6)) / 2)
    assert logits.grad[0].abs().max() < 1e-7 < logits.grad[1].abs().min()


def test_a_hopeless_unseen_predicate_gives_a_finite_loss():
    found = unseen_loss(torch.tensor([[0.0, -500]]), torch.tensor([[False, True]]))
    assert found.item() == pytest.approx(500)


@given(st.integers(0, 2**32), st.integers(1, 17), st.integers(0, 30))
def test_lookups_match_dense_tables(seed, predicates, pairs):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, [5, predicates + 1, 5, 9], (20, 4))
    dense, mask = np.zeros((5, 5, predicates + 1)), rng.random((5, 5, predicates + 1)) < 0.5
    np.add.at(dense, (rows[:, 0], rows[:, 2], rows[:, 1]), rows[:, 3])
    alpha = np.zeros_like(dense)
    alpha[dense > 0] = seen_margins(dense[dense > 0])
    unseen = mask & (dense == 0) & (np.arange(predicates + 1) > 0)
    classes = rng.integers(5, size=(pairs, 2))
    table = TripletTable(rows, 5, predicates, np.packbits(mask, axis=2))
    for found, whole in zip(table(torch.tensor(classes)), (dense > 0, unseen, alpha), strict=True):
        np.testing.assert_allclose(found, whole[*classes.T], rtol=1e-6)


def test_a_large_vocabulary_costs_only_its_seen_triplets():
    table = TripletTable([(1700, 300, 1700, 2), (1, 1, 1, 5)], 1701, 300)
    assert sum(buffer.nbytes for buffer in table.buffers()) < 100
    assert table(torch.tensor([[1700, 1700]])).seen.nonzero().tolist() == [[0, 300]]


@pytest.mark.parametrize("row", [(0, 1, 1, 1), (1, 6, 1, 1), (1, 1, 3, 1), (1, 1, 1, -1)])
def test_a_count_outside_the_vocabulary_is_refused(row):
    with pytest.raises(DataError, match=r"counts\[1\]"):
        TripletTable([COUNTS[0], row], 3, 5)


def test_knowledge_transfer_matches_its_formula():
    vocabulary = Vocabulary.from_names(["man", "elephant"], ["on", "by", "rides", "eats", "near"])
    angles = {"on": 0.0, "by": 1.2, "rides": 0.2, "near": 1.0}

    def embed(sentences):
        turns = torch.tensor([angles[sentence.split()[5]] for sentence in sentences])
        return 3 * torch.stack([turns.cos(), turns.sin()], dim=1)

    assert caption("man", "on", "elephant") == "A photo of a man on an elephant"
    transfer = KnowledgeTransfer(caption_similarities(TABLE, vocabulary, embed), 2, temperature=0.5)
    teacher = np.exp(np.cos([1.2 - 0.2, 1.2 - 1.0]) / 0.5)
    teacher, student = teacher / teacher.sum(), np.exp([R[3], R[5]]) / (exp(R[3]) + exp(R[5]))
    found = loss(2, transfer=transfer) - loss(2)
    assert found == pytest.approx(2 * teacher @ np.log(teacher / student), rel=1e-3)
    for target, classes in [(0, PAIR), (1, PAIR.flip(1))]:
        assert loss(target, classes, transfer=transfer) == loss(target, classes)
