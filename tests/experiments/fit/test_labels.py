"""Labels that are decoded from the context, false positives in training, and their settings."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from qphead.experiments import RunFolder, configure, evaluate, load, study, train
from sgg_backbone import SceneGraph, Scenes, Vocabulary
from sgg_backbone.data.batches import Batcher
from sgg_backbone.features.labeller import Labeller
from sgg_backbone.features.matches import Detected, side_by_side, with_features_of
from sgg_backbone.features.observation import Observation
from sgg_backbone.inference.logits import label_logits

QUICK = {"task": "sgcls", "head": "linear", "training": {"steps": 20, "validations": 1}}


@pytest.fixture(scope="module")
def blurred(dataset):
    """Features from which a label is only half clear."""
    rng = np.random.default_rng(0)

    def described(scenes):
        features = np.eye(64)[scenes.labels] + rng.normal(0, 0.4, (len(scenes.labels), 64))
        return replace(scenes, features=features.astype(np.float32))

    return replace(dataset, splits={k: described(s) for k, s in dataset.splits.items()})


@pytest.fixture(scope="module")
def decoding(blurred, tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoding")
    train(blurred, folder, configure(QUICK | {"model": "motifs"}))
    return folder


def test_validation_evaluation_and_predict_all_mix_in_the_decoded_labels(blurred, decoding):
    model, folder, scene = load(decoding), RunFolder(decoding), blurred.split("test").select([0])
    stored = folder.history().best.metrics
    assert evaluate(model, blurred, split="val").items() >= stored.items()

    alone = folder.labeller()
    with torch.no_grad():
        own = alone(*alone._unhinted(scene).inputs(np.arange(len(scene.boxes))))
    expected = ((own + next(label_logits(model.backbone, scene))) / 2)[:, 1:].softmax(1)
    photo = np.zeros(scene.sizes[0, ::-1].astype(int), np.uint8)
    guess = model.predict(photo, scene.boxes, features=scene.features)
    assert guess.labels.tolist() == (expected.argmax(1) + 1).tolist()
    np.testing.assert_allclose(guess.label_scores, expected.amax(1), atol=1e-5)
    assert not np.allclose(guess.label_scores, alone.label_given(scene).label_scores, atol=0.01)


def drop_settings(folder):
    """Make a run look as if it was stored before the two settings existed."""
    content = json.loads(folder.run_file.read_text())
    del content["config"]["label_context"], content["config"]["false_positives"]
    folder.run_file.write_text(json.dumps(content))


def test_a_stored_run_resumes_without_the_newer_defaults(blurred, decoding, tmp_path):
    folder, notes = RunFolder(shutil.copytree(decoding, tmp_path / "run")), []
    drop_settings(folder)
    settings = QUICK | {"model": "motifs"}
    history = train(blurred, folder.path, configure(settings), resume=True, notify=notes.append)
    assert history == RunFolder(decoding).history()
    assert "label_context existed, so that stays 0" in notes[0]
    with pytest.raises(ValueError, match=r"label_context is 0\.0, not 1\.0"):
        train(blurred, folder.path, configure(settings | {"label_context": 1}), resume=True)


def test_a_stored_study_keeps_its_runs_and_adds_seeds_like_them(blurred, tmp_path, monkeypatch):
    monkeypatch.setattr("qphead.experiments.studies.reports.exports.write_page", lambda *_: None)

    def go_on(seeds, **overrides):
        lines, spec = [], {"settings": QUICK | {"model": "motifs"}, "seeds": seeds}
        options = {"overrides": overrides, "workers": 0, "progress": lines.append}
        (row,) = study(spec, blurred, tmp_path, **options).rows
        return [each.config.label_context for each in row.outcomes.values()], lines

    go_on([0], label_context=0)
    drop_settings(RunFolder(tmp_path / "runs" / "run-seed0"))
    assert go_on([0]) == ([0], [])
    assert go_on([0, 1])[0] == [0, 0]
    assert go_on([0], label_context=0.5)[0] == [0.5]


def test_a_stored_run_without_the_settings_keeps_its_labeller_alone(blurred, decoding, tmp_path):
    folder = RunFolder(shutil.copytree(decoding, tmp_path / "run"))
    drop_settings(folder)
    scenes = blurred.split("test")
    found, expected = (
        each.label_given(scenes) for each in (load(folder.path).labeller, folder.labeller())
    )
    np.testing.assert_array_equal(found.label_scores, expected.label_scores)
    assert configure({"seed": 0}, base=folder.config()) == folder.config()


@pytest.mark.parametrize(
    ("settings", "false_positives", "label_context"),
    [
        ({"model": "tcar"}, 0, 0),
        ({"task": "sgcls"}, 0, 0),
        ({"task": "sgcls", "model.label_embeddings": False}, 0, 0.5),
        ({"task": "sgcls", "model": "tcar", "model.label_embeddings": True}, 0, 0),
        ({"task": "sgdet", "model": "tcar"}, 0, 0.5),
        ({"task": "sgdet", "model": "motifs"}, 32, 0.5),
        ({"task": "sgdet", "model": "vtranse", "max_detections": 80}, 80, 0),
        ({"task": "sgdet", "model": "imp", "false_positives": 0, "label_context": 1}, 0, 1),
    ],
)
def test_the_defaults_follow_the_task_and_the_model(settings, false_positives, label_context):
    config = configure(settings)
    assert (config.false_positives, config.label_context) == (false_positives, label_context)
    other = configure({"task": "predcls"}, base=config)
    assert (other.false_positives, other.label_context) == (0, 0)


def test_settings_that_would_do_nothing_are_refused(blurred, tmp_path):
    with pytest.raises(ValueError, match="false_positives is for --task sgdet"):
        configure({"task": "sgcls", "false_positives": 3})
    with pytest.raises(ValueError, match="label_context is for --task sgcls or sgdet"):
        configure({"model": "tcar", "label_context": 0.5})
    with pytest.raises(ValueError, match="this CFEN decodes no labels"):
        train(blurred, tmp_path / "run", configure(QUICK | {"label_context": 0.5}))
    assert not (tmp_path / "run").exists()


def test_training_gets_the_best_false_positives_but_no_second_detection():
    a, b, near_a = [0, 0, 10, 10], [50, 50, 70, 70], [0, 0, 10, 12]
    far = [[100 * i, 0, 100 * i + 9, 9] for i in (1, 2, 3)]
    annotated = Scenes.from_graphs(
        [SceneGraph([b, a], [2, 1], [[1, 0, 1]]), SceneGraph([a, b], [1, 1], [[0, 1, 1]])]
    )
    found = [[far[0], near_a, a, far[1], far[2]], [far[2]]]
    boxes = Scenes.from_graphs(SceneGraph(each, np.ones(len(each)), []) for each in found)
    both, rows, detected_rows = side_by_side(annotated, replace(boxes, label_scores=np.ones(6)))
    both = replace(both, features=np.tile(np.arange(10.0)[:, None], 2))
    detected = Detected(with_features_of(boxes, both, detected_rows), np.array([""] * 6))
    observed = Observation(with_features_of(annotated, both, rows), detected, both)
    labeller = Labeller(Vocabulary.from_names(["x", "y", "z"], ["on"]), 2).eval()
    labeller.output.bias.data[3] = 100

    scenes = observed.for_training(labeller, false_positives=2)
    assert scenes.boxes.tolist() == [b, near_a, far[0], far[1], a, b, far[2]]
    assert scenes.features[:, 0].tolist() == [0, 3, 2, 5, 7, 8, 9]
    assert scenes.labels.tolist() == [2, 1, 3, 3, 1, 1, 3]
    assert scenes.label_scores.tolist() == [1, 1, 0, 0, 1, 1, 0]
    np.testing.assert_array_equal(scenes.triplet_counts(), annotated.triplet_counts())
    assert observed.for_training(labeller).boxes.tolist() == [b, near_a, a, b]


def test_false_positives_do_not_crowd_out_the_background_of_real_objects():
    graph = SceneGraph(np.tile([0, 0, 9, 9], (30, 1)), np.ones(30), [[0, 1, 1]])
    real = np.tile(np.arange(30) < 4, 200)
    scenes = replace(Scenes.from_graphs([graph] * 200), label_scores=real.astype(float))
    batch = Batcher(scenes).sample(np.arange(200), 3, np.random.default_rng(0))
    false = batch.false_positives[batch.pairs[batch.target_rows[batch.targets == 0]]].any(1)
    assert false.long().bincount().tolist() == pytest.approx([600, 600], rel=0.1)
