import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from qphead.experiments import configure, load, study, train
from qphead.experiments.inputs.fingerprints import fingerprint
from tests.tiny_vision import painted_dataset, save_extractor

QUICK = {"training.epochs": 1, "training.validations": 1, "head": "linear"}


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return QUICK | {"features": save_extractor(tmp_path_factory.mktemp("extractor"))}


@pytest.fixture
def painted(tmp_path, monkeypatch):
    monkeypatch.setattr("qphead.experiments.studies.reports.exports.write_page", lambda *_: None)
    return painted_dataset(tmp_path, 12)


def repaint(dataset, split):
    Image.new("RGB", (160, 120), "red").save(dataset.split(split).photos[0])


def jobs_of(settings, data, out):
    lines = []
    study({"seeds": [0], "settings": settings}, data, out, workers=0, progress=lines.append)
    return [line.split()[1] for line in lines]


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_study_refuses_changed_photos(seeing, painted, tmp_path, split):
    assert jobs_of(seeing, painted, tmp_path / "out") == ["Training", "Scoring"]
    assert jobs_of(seeing, painted, tmp_path / "out") == []
    repaint(painted, split)
    with pytest.raises(ValueError, match="photos has changed"):
        jobs_of(seeing, painted, tmp_path / "out")


def test_a_study_that_reads_no_photo_ignores_them(painted, tmp_path):
    jobs_of(QUICK, painted, tmp_path / "out")
    repaint(painted, "test")
    assert jobs_of(QUICK, painted, tmp_path / "out") == []


def test_a_released_study_is_scored_again_on_the_present_photos(seeing, painted, tmp_path):
    jobs_of(seeing, painted, tmp_path / "out")
    file = tmp_path / "out" / "study.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"inputs": {}}))
    repaint(painted, "test")
    assert jobs_of(seeing, painted, tmp_path / "out") == ["Scoring"]


def test_a_study_refuses_changed_preprocessing(painted, tmp_path):
    settings = QUICK | {"features": save_extractor(tmp_path / "net")}
    jobs_of(settings, painted, tmp_path / "out")
    (tmp_path / "net" / "preprocessor_config.json").write_text('{"do_normalize": false}')
    with pytest.raises(ValueError, match="json has changed"):
        jobs_of(settings, painted, tmp_path / "out")


def test_a_study_does_not_compare_runs_of_other_extractor_weights(seeing, painted, tmp_path):
    spec = {"seeds": [0, 1], "settings": seeing}
    study(spec, painted, tmp_path / "out", workers=0)
    file = tmp_path / "out" / "runs" / "run-seed1" / "statistics.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"extractor_signature": [9] * 16}))
    with pytest.raises(ValueError, match="different features"):
        study(spec, painted, tmp_path / "out", workers=0)


def test_one_changed_feature_is_noticed_by_a_study_and_by_resuming(dataset, tmp_path):
    def with_features(value):
        splits = dataset.splits | {"train": dataset.split("train").select(np.arange(42).repeat(4))}
        features = {name: np.zeros((len(s.boxes), 2)) for name, s in splits.items()}
        features["train"][1] = value
        splits = {name: replace(s, features=features[name]) for name, s in splits.items()}
        return replace(dataset, splits=splits)

    first, second = with_features(0), with_features(1)
    assert fingerprint(first) == fingerprint(second)
    jobs_of(QUICK, first, tmp_path)
    with pytest.raises(ValueError, match="features has changed"):
        jobs_of(QUICK, second, tmp_path)
    with pytest.raises(ValueError, match=r"features of .* are not those"):
        train(second, tmp_path / "runs" / "run-seed0", resume=True)


def test_a_run_does_not_resume_on_changed_photos_or_detections(seeing, painted, tmp_path):
    def detect(box):
        names = [name for scenes in painted.splits.values() for name in scenes.names]
        file.write_text(json.dumps({name: {"boxes": [[0, 0, 9, 9], box]} for name in names}))

    file = tmp_path / "boxes.json"
    detect([5, 5, 50, 50])
    train(painted, tmp_path / "run", configure(seeing | {"task": "sgdet", "detector": str(file)}))
    detect([5, 5, 60, 60])
    with pytest.raises(ValueError, match=r"detections of .* are not those"):
        train(painted, tmp_path / "run", resume=True)
    repaint(painted, "val")
    with pytest.raises(ValueError, match=r"photos of .* are not those"):
        train(painted, tmp_path / "run", resume=True)


def test_a_frozen_backbones_features_follow_the_photos(seeing, painted, tmp_path):
    train(painted, tmp_path / "source", configure(seeing))
    config = configure(seeing | {"frozen_backbone": "source", "training.epochs": 3})
    train(painted, tmp_path / "before", config)
    repaint(painted, "train")
    train(painted, tmp_path / "after", config)
    before, after = (load(tmp_path / name).head.state_dict() for name in ("before", "after"))
    assert not all(before[key].equal(after[key]) for key in before)
