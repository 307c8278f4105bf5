import pytest

from qphead.experiments.runs.history import History, Validation


@pytest.mark.parametrize(("images", "step"), [(25, 3), (400, 2), (10_000, 1)])
def test_an_earlier_checkpoint_must_win_by_more_than_noise(images, step):
    validations = [
        Validation(step=step, epoch=step, loss=1, seconds=1, balance=0, metrics={"F@100": score})
        for step, score in enumerate([0.2, 0.33, 0.32, 0.3])
    ]
    assert (
        History(total_steps=3, validation_images=images, validations=validations).best.step == step
    )
