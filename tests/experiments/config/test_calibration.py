import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from qphead.cli import app
from qphead.experiments import RunFolder, configure, evaluate, load, train
from qphead.experiments.config import calibration
from qphead.experiments.runs.history import History, Validation
from qphead.experiments.runs.model import build_backbone
from sgg_backbone import DataError
from sgg_backbone.data.batches import Batcher
from sgg_backbone.data.statistics import TrainingStatistics

SMALL = {
    "model": {"name": "tcar", "width": 16, "inner_width": 16, "entity_layers": 1},
    "head": {"num_heads": 2},
    "calibration": {"plausibility": "random"},
    "training": {"steps": 6, "batch_size": 16, "validations": 2},
}


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QPHEAD_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


@pytest.fixture(scope="module")
def tcar(dataset, tmp_path_factory):
    train(dataset, folder := tmp_path_factory.mktemp("tcar"), configure(SMALL), device="cpu")
    return folder


@pytest.fixture(scope="module")
def statistics(dataset):
    return TrainingStatistics.count(dataset.split("train"), dataset.vocabulary)


def test_a_loaded_run_scores_as_its_validation_did(tcar, dataset):
    result, best = evaluate(tcar, dataset, split="val"), RunFolder(tcar).history().best
    assert {key: result[key] for key in best.metrics} == pytest.approx(best.metrics)
    assert (result["relational_nms"], result["bonus"]) == (True, 2)


def test_the_head_apart_gives_the_calibrated_scores(tcar, dataset):
    model, scenes = load(tcar), dataset.split("test")
    model = replace(model, config=configure({"relational_nms": False}, base=model.config))
    guess = model.predict(boxes=scenes[3].boxes, labels=scenes[3].labels)
    pairs = [(3, *pair) for pair in guess.pairs]
    scores = model.scores(model.head(model.head_inputs(scenes, pairs)), scenes, pairs)
    np.testing.assert_allclose(scores, guess.predicate_scores, atol=1e-5)


def test_the_bonus_trades_seen_triplets_for_unseen_ones(tcar, dataset):
    low, high = (evaluate(load(tcar, bonus=b), dataset, split="train") for b in (-9, 9))
    assert low["R@100"] > high["R@100"]


def test_a_bonus_needs_a_calibrated_run(run):
    with pytest.raises(ValueError, match="triplet calibration"):
        load(run, bonus=2)


def test_a_lost_mask_is_named(tcar, tmp_path):
    copy = shutil.copytree(tcar, tmp_path / "run")
    RunFolder(copy).plausible_file.unlink()
    with pytest.raises(DataError, match=r"plausible\.safetensors is missing"):
        load(copy)


def test_a_resumed_run_uses_its_own_mask_and_ends_the_same(tcar, dataset, tmp_path, monkeypatch):
    def stop(step, history):
        if step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(dataset, tmp_path, configure(SMALL), device="cpu", observer=stop)
    monkeypatch.delattr(calibration.CalibrationConfig, "find_plausible")
    train(dataset, tmp_path, resume=True, device="cpu")
    first, second = (load(folder, step=6).backbone.state_dict() for folder in (tcar, tmp_path))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_reduction_is_cached_by_what_it_depends_on(statistics, dataset, cache, tmp_path):
    def fitted(**settings):
        notes = []
        config = configure(SMALL | {"calibration": {"plausibility": "random", **settings}})
        config.calibration.find_plausible(statistics, dataset.vocabulary, notes.append)
        assert any("learned from the triplets" in n for n in notes) != ("glove" in settings)
        return any("will be cached" in note for note in notes)

    assert [fitted(reduction=r) for r in (0.3, 0.3, 0.4)] == [True, False, True]
    for file in cache.glob("triplets/*"):
        file.write_bytes(b"cut off")
    assert fitted(reduction=0.3)
    for number, fresh in [(1, True), (1, False), (2, True)]:
        (tmp_path / "glove").write_text(f"person 0 1\non 1 {number}\n")
        assert fitted(glove=str(tmp_path / "glove")) == fresh


def test_knowledge_transfer_changes_training_and_is_not_needed_to_load(dataset, tmp_path):
    pytest.importorskip("transformers")
    from tests.sgg_backbone.triplets.text_models import save_text_model

    words = " ".join(dataset.vocabulary.classes + dataset.vocabulary.predicates).split()
    encoder, losses = save_text_model(tmp_path / "encoder", words), []
    for weight in (0, 1):
        settings = {"calibration.text_encoder": str(encoder), "calibration.transfer_weight": weight}
        history = train(dataset, tmp_path / str(weight), configure(SMALL | settings))
        losses.append(history.validations[0].loss)
    assert losses[1] > losses[0]
    shutil.rmtree(encoder)
    assert load(tmp_path / "1").backbone.calibration.transfer is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "tcar", "calibration.transfer_weight": 1}, "needs a --text-encoder"),
        ({"calibration.glove": "glove.txt"}, "Add --calibrate"),
        ({"calibration.reduction": 85}, "calibration.reduction is 85"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message, dataset, tmp_path):
    with pytest.raises(ValueError, match=message):
        train(dataset, tmp_path / "run", configure(settings))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "switch",
    [
        {"model.context": False},
        {"model.spatial": "none"},
        {"calibration.enabled": False},
        {"calibration.alpha_in_calibration": False},
        {"calibration.alpha_in_cross_entropy": True},
        {"calibration.reduction": 0},
        {"calibration.weight": 1},
    ],
    ids=str,
)
def test_each_ablation_changes_the_loss(switch, dataset, statistics):
    batch = Batcher(dataset.split("train")).sample(np.arange(4), 1, np.random.default_rng(0))

    def loss(config):
        mask = config.calibration.find_plausible(statistics, dataset.vocabulary, print)
        return build_backbone(config, statistics, mask).eval().loss(batch, None).item()

    usual = configure(SMALL | {"calibration.weight": 0.5, "calibration.reduction": 0.5})
    assert abs(loss(configure(switch, base=usual)) - loss(usual)) > 1e-4


def test_zero_shot_recall_can_select_the_checkpoint():
    records = [
        Validation(step=step, epoch=1, loss=1, seconds=1, balance=0, metrics=metrics)
        for step, metrics in enumerate(
            [
                {"F@100": 0.1, "R@100": 0.5, "zR@100": 0.4},
                {"F@100": 0.3, "R@100": 0.6, "zR@100": 0.2},
            ]
        )
    ]
    histories = (
        History(total_steps=1, validation_images=1000, select_by=goal, validations=records)
        for goal in ("zR", "mR")
    )
    assert [history.best.step for history in histories] == [0, 1]


def test_a_zero_shot_list_loses_what_training_saw(tcar, dataset, tmp_path):
    listed = dataset.split("test").triplet_counts()[:, :3]
    file, header = tmp_path / "list.csv", "subject_idx,predicate_idx,object_idx"
    np.savetxt(file, listed, "%d", ",", header=header, comments="")
    model = load(tcar, bonus=-9)
    derived, result = evaluate(model, dataset), evaluate(model, dataset, zero_shot=file)
    assert result["ng-zR@100"] == derived["ng-zR@100"] != derived["ng-R@100"]
    assert 0 < result["zero_shot_list"]["seen_in_training"] < len(listed)


def test_the_command_names_relational_nms(tcar, dataset, monkeypatch):
    monkeypatch.setattr("qphead.experiments.inputs.splits.load_dataset", lambda path: dataset)

    def printed(*options):
        return CliRunner().invoke(app, ["evaluate", str(tcar), "data", *options]).stdout

    assert "with relational NMS" in printed()
    assert "NMS" not in printed("--no-nms")
    result = json.loads(printed("--nms", "--bonus", "3", "--json"))
    assert (result["relational_nms"], result["bonus"]) == (True, 3)


def test_paper_gives_the_papers_settings():
    config = configure({"model": "tcar"}, paper=True)
    assert (config.model.width, config.model.spatial, config.training.steps) == (
        512,
        "paper",
        16_000,
    )
    assert (config.calibration.bonus, config.calibration.reduction) == (1, 0.85)
    assert config.calibration.alpha_in_cross_entropy
