from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from qphead.cli import app
from qphead.experiments import configure, evaluate, load, train
from qphead.experiments.inputs.splits import with_data_defaults
from sgg_backbone import DataError, Vocabulary
from sgg_backbone.data import write_coco

QUICK = {"training.epochs": 1, "training.validations": 1, "head": "mlp"}


def changed(dataset, change):
    return replace(dataset, splits={k: replace(s, **change(s)) for k, s in dataset.splits.items()})


def with_names(dataset, classes, predicates):
    names = ([f"name {i}" for i in range(count)] for count in (classes, predicates))
    return replace(dataset, vocabulary=Vocabulary.from_names(*names))


def test_an_uncut_vocabulary_is_refused_but_a_large_one_trains(dataset, tmp_path):
    with pytest.raises(DataError, match=r"75,000 and 40,000.*data convert .*--classes"):
        train(with_names(dataset, 75_000, 40_000), tmp_path / "run")
    assert not (tmp_path / "run").exists()
    large = with_names(dataset, 1700, 300)
    train(large, tmp_path / "run", configure(QUICK | {"training.epochs": 15}))
    assert evaluate(tmp_path / "run", large)["R@100"] > 0


@pytest.mark.parametrize("model", ["cfen", "tcar"])
def test_placeholder_boxes_are_never_read(dataset, run, tmp_path, model):
    def own_features(scenes):
        return {"has_boxes": False, "features": np.eye(64, dtype=np.float32)[scenes.labels]}

    data = changed(dataset, own_features)
    train(data, tmp_path, configure(QUICK | {"model": model, "task": "sgcls"}))
    trained, scene = load(tmp_path), data.split("test").select([0])
    first, second = (
        trained.predict(boxes=boxes, features=scene.features)
        for boxes in (scene.boxes, np.sqrt(scene.boxes[::-1].clip(0)))
    )
    np.testing.assert_array_equal(first.predicate_scores, second.predicate_scores)
    np.testing.assert_array_equal(first.label_scores, second.label_scores)
    assert first.labels.tolist() == second.labels.tolist() == scene.labels.tolist()
    with pytest.raises(DataError, match="reads boxes, but the data has none"):
        evaluate(run, data)


def test_a_task_that_needs_photos_says_so(dataset, tmp_path):
    with pytest.raises(DataError, match="need photos"):
        train(dataset, tmp_path, configure({"task": "sgcls"}))
    with pytest.raises(ValueError, match="detector is for SGDet"):
        configure({"detector": "detr"})


def test_train_suggests_a_split_that_exists(dataset, tmp_path):
    write_coco(replace(dataset, splits={"train": dataset.split("train")}), tmp_path / "data")
    command = ["train", f"{tmp_path}/data", "--out", f"{tmp_path}/run", "--model", "frequency"]
    assert CliRunner().invoke(app, command).stdout.strip().endswith("--split val")


@pytest.mark.parametrize(
    ("images", "steps"), [(40, 1000), (4000, 1000), (9000, 2250), (70_000, 16_000)]
)
def test_tcars_default_length_grows_with_the_data(dataset, images, steps):
    data = replace(dataset, splits={"train": dataset.split("train").select(np.zeros(images, int))})
    assert with_data_defaults(configure({"model": "tcar"}), data).training.steps == steps
    given = configure({"model": "tcar", "training.steps": 1000})
    assert with_data_defaults(given, data) == given


def test_with_its_datas_own_features_a_run_labels_boxes_as_in_evaluation(dataset, tmp_path):
    data = changed(dataset, lambda s: {"features": np.eye(64, dtype=np.float32)[s.labels]})
    train(data, tmp_path, configure(QUICK | {"task": "sgcls"}))
    trained, scene = load(tmp_path), data.split("test").select([0])
    photo = np.zeros(scene.sizes[0, ::-1].astype(int), np.uint8)
    guess = trained.predict(photo, scene.boxes, features=scene.features)
    expected = trained.labeller.label_given(scene).label_scores
    np.testing.assert_array_equal(guess.label_scores, expected)


def test_a_model_too_large_for_any_memory_gets_a_message(dataset, tmp_path):
    with pytest.raises(ValueError, match="smaller widths"):
        train(dataset, tmp_path, configure({"model.object_features": 10**15}))
