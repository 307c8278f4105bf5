import shutil
from dataclasses import replace

import pytest
import torch

from qphead.experiments import RunFolder, configure, evaluate, load, train
from qphead.experiments.fit import loop
from sgg_backbone import synthetic_dataset
from sgg_backbone.models import DivergedError


def contents(folder):
    """Every file's bytes but the history's, which holds times."""
    files = (file for file in folder.rglob("[!.]*.*") if file.name != "history.json")
    return {file.relative_to(folder): file.read_bytes() for file in files}


def stop_at(last):
    def observer(step, history):
        if step == last:
            raise KeyboardInterrupt

    return observer


def test_each_validation_leaves_a_checkpoint_and_the_best_is_kept(run):
    folder = RunFolder(run)
    history = folder.history()
    assert [v.step for v in history.validations] == [3, 6, 9]
    assert [load(run, step=step).step for step in (3, 6, 9)] == [3, 6, 9]
    assert (
        folder.weights_file.read_bytes() == folder.checkpoint_file(history.best.step).read_bytes()
    )
    assert folder.curves_file.read_bytes().startswith(b"\x89PNG")
    assert not folder.resume_file.exists()


def test_resuming_is_bit_exact(run, dataset, config, tmp_path):
    for step, settings in ((2, config), (5, None)):
        with pytest.raises(KeyboardInterrupt):
            train(dataset, tmp_path, settings, resume=True, device="cpu", observer=stop_at(step))
    assert load(tmp_path).step == 3
    history = train(dataset, tmp_path, resume=True, device="cpu")
    assert contents(tmp_path) == contents(run)
    expected = RunFolder(run).history().validations
    assert [(v.loss, v.metrics) for v in history.validations] == [
        (v.loss, v.metrics) for v in expected
    ]


def test_a_resumed_run_keeps_its_length_whatever_the_default_has_become(
    run, dataset, config, tmp_path, monkeypatch
):
    monkeypatch.setattr("sgg_backbone.training.trainer.STEP_RANGE", (9, 9))
    by_default = configure({"training.epochs": "none"}, base=config)
    with pytest.raises(KeyboardInterrupt):
        train(dataset, tmp_path, by_default, device="cpu", observer=stop_at(5))
    monkeypatch.setattr("sgg_backbone.training.trainer.STEP_RANGE", (20, 20))
    assert train(dataset, tmp_path, resume=True, device="cpu").finished
    assert RunFolder(tmp_path).weights_file.read_bytes() == RunFolder(run).weights_file.read_bytes()


def test_a_failure_while_saving_is_repaired_by_resuming(
    run, dataset, config, tmp_path, monkeypatch
):
    write = loop.write_tensors

    def full_disk(path, tensors, notes):
        if path.name == "resume.safetensors" and tensors["step"] == 6:
            raise OSError("No space left on device")
        write(path, tensors, notes)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "write_tensors", full_disk)
        with pytest.raises(OSError, match="No space"):
            train(dataset, tmp_path, config, device="cpu")
    train(dataset, tmp_path, resume=True, device="cpu")
    assert contents(tmp_path) == contents(run)


def test_a_run_is_never_overwritten(run, dataset, config):
    before = contents(run)
    with pytest.raises(FileExistsError, match="--resume"):
        train(dataset, run, config)
    with pytest.raises(ValueError, match="seed is 0, not 1"):
        train(dataset, run, configure({"seed": 1}, base=config), resume=True)
    with pytest.raises(ValueError, match="not the data"):
        train(synthetic_dataset(60, seed=1), run, resume=True)
    with RunFolder(run).writing(), pytest.raises(BlockingIOError, match="Another process"):
        train(dataset, run, resume=True)
    assert train(dataset, run, resume=True, observer=stop_at(9)).finished
    assert contents(run) == before


@pytest.mark.parametrize("resume", [False, True])
def test_a_users_own_file_is_never_overwritten(dataset, config, tmp_path, resume):
    (tmp_path / "history.json").write_text("mine")
    with pytest.raises(FileExistsError, match=r"history\.json"):
        train(dataset, tmp_path, config, resume=resume)
    assert (tmp_path / "history.json").read_text() == "mine"


def test_refused_input_leaves_no_folder(dataset, config, tmp_path):
    with pytest.raises(ValueError, match="no 'train' split"):
        train(replace(dataset, splits={"test": dataset.split("test")}), tmp_path / "run", config)
    with pytest.raises(ValueError, match="no device 'cuda:99'"):
        train(dataset, tmp_path / "run", config, device="cuda:99")
    assert not (tmp_path / "run").exists()


def test_divergence_keeps_the_best_checkpoint(dataset, config, tmp_path, monkeypatch):
    def spoil(step, history):
        if step == 4:
            monkeypatch.setattr("sgg_backbone.models.CFEN.extra_loss", lambda *_: torch.nan)

    with pytest.raises(DivergedError, match=r"step 5.*ready to use.*--learning-rate"):
        train(dataset, tmp_path, config, observer=spoil)
    assert load(tmp_path).step == 3


def test_divergence_on_the_step_before_a_validation_is_named_too(dataset, config, tmp_path):
    wild = {"training": {"learning_rate": 1e30, "validations": 9}}
    with pytest.raises(DivergedError, match=r"logits that are not finite.*--learning-rate"):
        train(dataset, tmp_path, configure(wild, base=config))
    assert not RunFolder(tmp_path).weights_file.exists()


def test_evaluate_uses_the_hold_out_that_training_used(dataset, tmp_path):
    unsplit = replace(dataset, splits={"train": dataset.split("train")})
    best = train(unsplit, tmp_path, configure({"model": "frequency", "balance": "auto"})).best
    result = evaluate(tmp_path, unsplit, split="val")
    assert result.items() >= (best.metrics | {"balance": best.balance}).items()
    assert load(tmp_path).statistics.images == len(unsplit.with_validation().split("train"))


def test_the_default_model_learns_what_labels_alone_cannot_tell(tmp_path):
    data = synthetic_dataset(400)
    settings = {"training": {"epochs": 20, "validations": 1}}
    train(data, tmp_path / "cfen", configure(settings))
    train(data, tmp_path / "table", configure({"model": "frequency", "balance": "auto"}))
    learned, counted = (evaluate(tmp_path / name, data)["F@100"] for name in ("cfen", "table"))
    assert learned > counted + 0.05


def test_training_and_loading_with_visual_features(dataset, config, tmp_path):
    splits = {
        name: replace(scenes, features=scenes.boxes[:, :3])
        for name, scenes in dataset.splits.items()
    }
    train(
        replace(dataset, splits=splits),
        tmp_path / "run",
        configure({"training.validations": 1}, base=config),
    )
    moved = shutil.move(tmp_path / "run", tmp_path / "elsewhere")
    scene = dataset.split("test")[0]
    guess = load(moved).predict(boxes=scene.boxes, labels=scene.labels, features=scene.boxes[:, :3])
    assert len(guess.pairs) == len(scene.boxes) * (len(scene.boxes) - 1)
    with pytest.raises(ValueError, match=r"synthetic data: .* takes 3 visual features"):
        evaluate(moved, dataset)


def test_arguments_of_a_near_type_are_told_how_to_get_the_right_one(tmp_path):
    dataset = synthetic_dataset(20)
    with pytest.raises(TypeError, match=r"not dict\. Make one with configure"):
        train(dataset, tmp_path / "run", {"training.epochs": 1})
    with pytest.raises(TypeError, match="a Dataset or its path, not Scenes"):
        train(dataset.split("train"), tmp_path / "run")
    assert not list(tmp_path.iterdir())
