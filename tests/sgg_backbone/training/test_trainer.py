import numpy as np
import pytest
import torch

from sgg_backbone import SceneGraph, Scenes
from sgg_backbone.models import DivergedError
from sgg_backbone.training.trainer import STEP_RANGE, Recipe, Trainer
from tests.sgg_backbone.random_scenes import PREDICATES, random_scenes, small_cfen

SCENES = random_scenes([6, 0, 5, 1, 7, 4, 8, 6])


def trainer(scenes=SCENES, seed=0, **settings):
    recipe = Recipe(**{"epochs": 4, "batch_size": 2} | settings)
    return Trainer(small_cfen(dropout=0.2), scenes, recipe, num_predicates=PREDICATES, seed=seed)


def test_the_loss_falls():
    learner = trainer(epochs=40, batch_size=8, learning_rate=0.03)
    losses = list(learner.train_until(learner.total_steps))
    assert np.mean(losses[-5:]) < 0.7 * losses[0]


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_loaded_state_goes_on_bit_for_bit(optimizer):
    whole, first, second = (trainer(optimizer=optimizer) for _ in range(3))
    losses = list(whole.train_until(12))
    before = list(first.train_until(5))
    second.load_state_dict(first.state_dict())
    assert before + list(second.train_until(12)) == losses
    torch.testing.assert_close(second.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_the_seed_decides_and_the_global_generator_is_left_alone():
    state = torch.get_rng_state()
    first, again, other = (list(trainer(seed=seed).train_until(2)) for seed in (0, 0, 1))
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), state)


def test_an_epoch_shows_each_image_with_relations_once():
    learner, seen = trainer(), []
    encode = learner.model.encode

    def watched(batch):
        seen.extend(batch.box_offsets.diff().tolist())
        return encode(batch)

    learner.model.encode = watched
    list(learner.train_until(learner.steps_per_epoch))
    assert sorted(seen) == [4, 5, 6, 6, 7, 8]


def test_gradients_are_clipped():
    settings = {"optimizer": "sgd", "schedule": "constant", "learning_rate": 1, "weight_decay": 0}
    learner = trainer(clip_norm=0.01, **settings)
    before = torch.nn.utils.parameters_to_vector(learner.model.parameters())
    list(learner.train_until(1))
    moved = torch.nn.utils.parameters_to_vector(learner.model.parameters()) - before
    assert moved.norm().item() == pytest.approx(0.01, rel=1e-3)


def test_the_default_length_has_a_floor_and_a_cap():
    assert trainer(epochs=None).total_steps == STEP_RANGE[0]
    many = SCENES.select(np.zeros(1000, int))
    assert trainer(many, epochs=None, batch_size=1).total_steps == STEP_RANGE[1]
    assert trainer(epochs=1, validations=5).validation_steps == [1, 2, 3]


def test_a_loss_that_is_not_finite_changes_no_weight():
    learner = trainer()
    learner.model.head.register_forward_hook(lambda _, inputs, output: output * torch.nan)
    with pytest.raises(DivergedError, match="step 1"):
        list(learner.train_until(1))
    assert all(p.isfinite().all() for p in learner.model.parameters())


def test_data_with_nothing_to_learn_is_refused():
    scenes = Scenes.from_graphs([SceneGraph([[0, 0, 5, 5]], [1], [[0, 0, 1]])])
    with pytest.raises(ValueError, match="two different boxes"):
        trainer(scenes)
