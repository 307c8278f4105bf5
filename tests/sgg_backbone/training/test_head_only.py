import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sgg_backbone.data.batches import Batcher
from sgg_backbone.training.head_only import HeadOnly, PairFeatures
from sgg_backbone.training.trainer import Recipe, Trainer
from tests.sgg_backbone.random_scenes import PREDICATES, random_scenes, small_cfen

SCENES = random_scenes([6, 0, 5, 1, 7, 4, 8, 6])


def test_the_loss_on_cached_features_is_that_of_the_model_at_inference(monkeypatch):
    monkeypatch.setattr("sgg_backbone.inference.logits.PAIRS_AT_ONCE", 25)
    model, weights = small_cfen(dropout=0.3), torch.rand(PREDICATES + 1)
    cached = HeadOnly(model, PairFeatures(model, SCENES))
    batch = Batcher(SCENES).sample(np.array([6, 0, 3, 4]), 2, np.random.default_rng(0))
    assert_close(cached.train().loss(batch, weights), model.eval().loss(batch, weights))


def test_training_changes_the_head_alone():
    model = small_cfen()
    before = copy.deepcopy(model.state_dict())
    cached = HeadOnly(model, PairFeatures(model, SCENES))
    list(Trainer(cached, SCENES, Recipe(epochs=3), num_predicates=PREDICATES).train_until(3))
    changed = {name for name, value in model.state_dict().items() if not value.equal(before[name])}
    assert changed == {f"head.{name}" for name in model.head.state_dict()}


def test_features_that_cannot_fit_on_disk_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 100}))
    with pytest.raises(OSError, match="Set TMPDIR"):
        PairFeatures(small_cfen(), SCENES)
