import shutil
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from qphead.cli import app
from qphead.experiments import configure, evaluate, evaluate_predictions, load, train
from sgg_backbone.data import load_dataset, write_coco
from tests import tiny_vision

pytest.importorskip("transformers")

QUICK = {"training.steps": 3, "training.validations": 1, "head": "mlp", "model": "tcar"}
QUICK |= {"calibration.enabled": False, "model.width": 8, "model.entity_layers": 1}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The folder with data, a copy without photos and a feature file; and the networks."""
    folder = tmp_path_factory.mktemp("exported")
    write_coco(tiny_vision.painted_dataset(folder, 20), folder / "photos")
    shutil.copytree(folder / "photos", folder / "bare", ignore=shutil.ignore_patterns("*.png"))
    extractor = tiny_vision.save_extractor(folder / "extractor")
    detector = tiny_vision.save_detector(folder / "detector", "person")
    options = ["--features", extractor, "--detector", detector, "--out", f"{folder}/f.safetensors"]
    result = CliRunner().invoke(app, ["data", "features", str(folder / "photos"), *options])
    assert result.exit_code == 0, result.output
    return folder, extractor, detector


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_a_run_from_an_exported_file_equals_the_run_from_photos(exported, task, tmp_path):
    folder, extractor, detector = exported
    photos, bare, file = folder / "photos", folder / "bare", folder / "f.safetensors"
    networks = {"features": extractor} | ({"detector": detector} if task == "sgdet" else {})
    train(photos, first := tmp_path / "a", configure(QUICK | {"task": task} | networks))
    train(bare, second := tmp_path / "b", configure(QUICK | {"task": task, "features": file}))
    models = load(first), load(second)
    assert models[1].statistics.union_features == 24
    for weights in zip(*(each.backbone.parameters() for each in models), strict=True):
        np.testing.assert_array_equal(*(each.detach() for each in weights))
    expected = evaluate(first, photos)
    assert evaluate(second, bare) == evaluate(load(first, features=file), bare) == expected

    if task == "sgdet":
        photo = next(photos.glob("test/*.png"))
        with pytest.raises(ValueError, match="trained on a feature file"):
            models[1].predict(photo)
        guesses = models[0].predict(photo), load(second, **networks).predict(photo)
        np.testing.assert_array_equal(*(each.predicate_scores for each in guesses))
        with pytest.raises(ValueError, match="holds its own detections"):
            load(second, detector=detector)


def test_saved_predictions_score_as_the_run_where_listed_sizes_are_wrong(exported, tmp_path):
    """As in VG150: the boxes follow the long side, and the short one is misstated."""
    data = load_dataset(exported[0] / "photos")
    train(data, run := tmp_path / "run", configure(QUICK | {"features": exported[1]}))
    test = data.split("test")
    squares = np.repeat(test.sizes.max(1, keepdims=True), 2, axis=1)
    assert (squares != test.sizes).any()
    data = replace(data, splits=data.splits | {"test": replace(test, sizes=squares)})
    expected = evaluate(run, data, save_predictions=tmp_path / "test.jsonl")
    assert (
        evaluate_predictions(tmp_path / "test.jsonl", data)["ng-R@100"] == expected["ng-R@100"] > 0
    )


def test_fine_tuning_takes_another_file_and_resuming_does_not(exported, tmp_path):
    bare, own = exported[0] / "bare", tmp_path / "own.safetensors"
    train(bare, tmp_path / "a", configure(QUICK | {"features": exported[0] / "f.safetensors"}))
    shutil.copy(exported[0] / "f.safetensors", own)
    train(bare, tmp_path / "b", configure(QUICK | {"features": own, "start_from": f"{tmp_path}/a"}))
    own.write_bytes(own.read_bytes()[:-2] + b"\x01\x02")
    with pytest.raises(ValueError, match=r"The features of .* are not those"):
        train(bare, tmp_path / "b", resume=True)
