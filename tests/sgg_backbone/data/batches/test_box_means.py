from dataclasses import replace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from sgg_backbone import synthetic_dataset
from sgg_backbone.data.batches import Batcher
from sgg_backbone.data.batches.box_means import pool_boxes, union_features

MAP = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0))
SPANS = st.lists(st.integers(0, 60), min_size=2, max_size=2, unique=True).map(sorted)


@given(SPANS, SPANS)
def test_is_the_mean_of_the_enlarged_map(across, down):
    enlarged = MAP.repeat_interleave(20, 0).repeat_interleave(15, 1)
    box = torch.tensor([[across[0], down[0], across[1], down[1]]]) / 60
    expected = enlarged[slice(*down), slice(*across)].mean((0, 1))
    torch.testing.assert_close(pool_boxes(MAP, box)[0], expected, atol=1e-4, rtol=0)


def test_a_box_with_no_area_in_the_map_gets_the_nearest_cell():
    boxes = torch.tensor([[0.3, 0.5, 0.3, 0.5], [2, 2, 3, 3], [-2, -2, -1, -1]])
    torch.testing.assert_close(pool_boxes(MAP, boxes), MAP[[1, 2, 0], [1, 3, 0]])


def test_unions_come_from_each_pairs_own_image():
    scenes = synthetic_dataset(20).split("train")
    maps = np.random.default_rng(0).normal(size=(len(scenes), 4, 4, 3)).astype(np.float32)
    scenes, images = replace(scenes, maps=maps), np.array([5, 2, 7])
    batch = Batcher(scenes).all_pairs(images)
    expected = []
    for image in images:
        boxes = scenes[image].boxes / np.tile(scenes.sizes[image], 2)
        for s, o in zip(*np.nonzero(~np.eye(len(boxes), dtype=bool)), strict=True):
            union = np.r_[boxes[[s, o], :2].min(0), boxes[[s, o], 2:].max(0)]
            expected.append(pool_boxes(torch.tensor(maps[image]), torch.tensor(union[None]))[0])
    found = union_features(scenes, images, batch.pairs.numpy(), batch.pair_offsets.numpy())
    torch.testing.assert_close(found, torch.stack(expected))
