from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgg_backbone.data.batches.batcher import Batcher, normalise_boxes
from tests.sgg_backbone.random_scenes import random_scenes

COUNTS = st.lists(st.integers(0, 6), min_size=1, max_size=5)


@given(COUNTS)
def test_all_pairs_lists_each_images_ordered_pairs(counts):
    scenes, images = random_scenes(counts), np.arange(len(counts))[::-1]
    batch = Batcher(scenes).all_pairs(images)
    for place, image in enumerate(images):
        first, last = batch.box_offsets[place : place + 2]
        pairs = batch.pairs[slice(*batch.pair_offsets[place : place + 2])] - first
        assert list(map(tuple, pairs.tolist())) == list(permutations(range(counts[image]), 2))
        assert batch.labels[first:last].tolist() == scenes[image].labels.tolist()
        assert all(first <= parent < last for parent in batch.parents[first:last])
    assert not len(batch.targets)


@given(COUNTS, st.integers(0, 99))
def test_a_sample_has_every_annotation_and_calls_none_background(counts, seed):
    scenes = random_scenes(counts, seed)
    batch = Batcher(scenes).sample(np.arange(len(counts)), 1000, np.random.default_rng(seed))
    rows = np.column_stack([scenes.relation_boxes(), scenes.relations[:, 2]]).tolist()
    expected = Counter((s, o, p) for s, o, p in rows if s != o)
    related = {(s, o) for s, o, _ in expected}
    for start, count in zip(scenes.box_offsets.tolist(), counts, strict=False):
        pairs = permutations(range(start, start + count), 2)
        expected.update((*pair, 0) for pair in pairs if pair not in related)
    found = np.column_stack([batch.pairs[batch.target_rows], batch.targets]).tolist()
    assert Counter(map(tuple, found)) == expected


@pytest.mark.parametrize("ratio", [0, 1, 3])
def test_background_pairs_come_at_the_ratio_asked_for(ratio):
    scenes = random_scenes([20] * 100)
    batch = Batcher(scenes).sample(np.arange(100), ratio, np.random.default_rng(0))
    assert (batch.targets == 0).sum().item() == pytest.approx(2000 * ratio, rel=0.06)


def test_the_frame_ignores_resolution_and_gives_every_box_an_area():
    boxes = np.array([[10, 10, 50, 30], [20, 20, 20, 20], [7, 7, 7, 7.0]])
    offsets = np.array([0, 2, 2, 3])
    framed = normalise_boxes(boxes, offsets)
    assert framed[0].tolist() == [-0.5, -0.25, 0.5, 0.25]
    assert (framed[:, 2:] > framed[:, :2]).all()
    np.testing.assert_allclose(normalise_boxes(3 * boxes + 100, offsets), framed)
