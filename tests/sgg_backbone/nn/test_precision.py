import pytest
from torch.testing import assert_close

from sgg_backbone.training.trainer import Recipe, Trainer
from tests.sgg_backbone.random_scenes import PREDICATES, random_scenes, small_cfen

SCENES = random_scenes([6, 5, 7, 4])


def trainer(precision):
    recipe = Recipe(steps=12, precision=precision, learning_rate=0.03)
    return Trainer(small_cfen(), SCENES, recipe, num_predicates=PREDICATES)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_follows_float32_and_resumes_bit_for_bit(precision):
    whole, first, second = (trainer(precision) for _ in range(3))
    losses, exact = list(whole.train_until(12)), list(trainer("float32").train_until(12))
    assert losses[0] != exact[0]
    assert losses[0] == pytest.approx(exact[0], rel=0.02)
    assert losses[-1] < 0.9 * losses[0]

    before = list(first.train_until(5))
    second.load_state_dict(first.state_dict())
    assert before + list(second.train_until(12)) == losses
    assert_close(second.state_dict(), whole.state_dict(), rtol=0, atol=0)
