import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from qphead.cli import app
from qphead.experiments import configure, evaluate, load, study, train
from qphead.experiments.hardware import Trial
from sgg_backbone import DataError, load_dataset, synthetic_dataset
from sgg_backbone.data import resplit, write_coco

NO_TRAINING = {"training.epochs": 1, "training.validations": 1, "training.learning_rate": 1e-12}


@pytest.fixture(scope="module")
def mixed(dataset):
    """The run's data, dealt anew, so that few of the test images were held out from it."""
    return resplit(dataset, (30, 20, 50))


def among(scenes, *others):
    return np.isin(scenes.names, [name for each in others for name in each.names])


def truly_held_out(mixed, dataset):
    test = mixed.split("test")
    return replace(mixed, splits={"test": test.select(among(test, dataset.split("test")))})


def as_released(run, folder):
    """Return a copy of a run without what the first release did not store."""
    file = shutil.copytree(run, folder) / "run.json"
    content = json.loads(file.read_text())
    del content["input_fingerprints"]
    file.write_text(json.dumps(content))
    (folder / "images.safetensors").unlink()
    return folder


def test_after_a_resplit_only_the_held_out_images_are_scored(run, dataset, mixed, tmp_path):
    clean = truly_held_out(mixed, dataset)
    left_out = len(mixed.split("test")) - len(clean.split("test"))
    assert 0 < left_out < len(mixed.split("test"))
    names = [f"{number}.jpg" for number in range(len(mixed.split("test")))]
    renamed = replace(mixed, splits={"test": replace(mixed.split("test"), names=names)})
    write_coco(renamed, tmp_path / "data")
    done = CliRunner().invoke(app, ["evaluate", str(run), str(tmp_path / "data"), "--json"])
    expected = evaluate(run, clean) | {"left_out_images": left_out}
    assert json.loads(done.stdout) == pytest.approx(expected)


def test_each_split_leaves_out_what_it_must(run, dataset, mixed):
    trained_on = among(mixed.split("val"), dataset.split("train")).sum()
    assert evaluate(run, mixed, split="val")["left_out_images"] == trained_on > 0
    assert evaluate(run, mixed, split="train")["left_out_images"] == 0
    with pytest.raises(DataError, match=r"all 42 in .* went into training it"):
        evaluate(run, replace(dataset, splits={"test": dataset.split("train")}))


def test_other_data_with_the_same_names_is_scored_whole(run):
    other = resplit(synthetic_dataset(60, seed=1), (0, 0, 1))
    assert evaluate(run, other)["left_out_images"] == 0


def test_a_hardware_trial_draws_its_pairs_from_held_out_images(run, dataset, mixed):
    trial = Trial(run, mixed, "fake_manila")
    clean = Trial(run, truly_held_out(mixed, dataset), "fake_manila")
    np.testing.assert_allclose(trial.features, clean.features, atol=1e-5)


@pytest.mark.parametrize("key", ["start_from", "frozen_backbone"])
def test_a_run_inherits_what_its_source_has_seen(run, dataset, mixed, config, tmp_path, key):
    source = shutil.copytree(run, tmp_path / "source")
    settings = configure(NO_TRAINING | {key: str(source)}, base=config)
    history = train(mixed, tmp_path / "next", settings)
    shutil.rmtree(source)
    assert history.validation_images == (~among(mixed.split("val"), dataset.split("train"))).sum()
    clean = truly_held_out(mixed, dataset)
    result = evaluate(tmp_path / "next", mixed)
    assert result["left_out_images"] == len(mixed.split("test")) - len(clean.split("test"))
    both = [data.split("train").triplet_counts()[:, :3] for data in (dataset, mixed)]
    seen = load(tmp_path / "next").statistics.seen_triplets
    assert sorted(seen.tolist()) == np.unique(np.concatenate(both), axis=0).tolist()


def test_all_rows_of_a_study_leave_out_what_one_has_seen(run, dataset, mixed, config, tmp_path):
    settings = config.model_dump(include={"model", "head"})
    variants = {"Table": {"model": "frequency"}, "Tuned": settings | {"start_from": str(run)}}
    spec = {"seeds": [0], "settings": NO_TRAINING, "variants": variants}
    report = study(spec, mixed, tmp_path, workers=0)
    clean = truly_held_out(mixed, dataset)
    assert report.left_out_images == len(mixed.split("test")) - len(clean.split("test"))
    assert report.left_out_note in (tmp_path / "report.html").read_text()
    assert len(report.rows) == 2
    for row in report.rows:
        expected = evaluate(tmp_path / "runs" / row.first.run, clean)["mR@100"]
        assert row.metrics("standard")["mR@100"].mean == pytest.approx(expected)


def test_a_released_run_knows_its_own_data_and_says_when_it_cannot_tell(
    run, dataset, mixed, config, tmp_path, caplog
):
    old = as_released(run, tmp_path / "old")
    assert evaluate(old, dataset) == evaluate(run, dataset)
    assert not caplog.text
    assert evaluate(old, mixed)["left_out_images"] is None
    assert "without a record of its training images" in caplog.text
    train(mixed, tmp_path / "next", configure(NO_TRAINING | {"start_from": str(old)}, base=config))
    assert evaluate(tmp_path / "next", mixed)["left_out_images"] is None


def test_a_run_trained_without_boxes_scores_the_same_once_the_files_have_them(
    dataset, config, tmp_path
):
    rng = np.random.default_rng(0)
    for split, scenes in dataset.splits.items():
        for name, graph in zip(scenes.names, scenes, strict=True):
            arrays = {
                "features": rng.normal(size=(len(graph.boxes), 8)),
                "obj_labels": graph.labels,
                "rel_pairs": graph.relations[:, :2],
                "rel_labels": graph.relations[:, 2],
            }
            # Boxes that all overlap, so that matching by them would find more triplets.
            boxes = {"boxes": graph.boxes / 100 + [0, 0, 500, 500]}
            for kind, more in (("plain", {}), ("boxed", boxes)):
                (folder := tmp_path / kind / split).mkdir(parents=True, exist_ok=True)
                np.savez(folder / f"{name}.npz", **arrays, **more)
    settings = configure(NO_TRAINING, base=config)
    train(tmp_path / "plain", tmp_path / "run", settings)
    old, expected = (
        as_released(tmp_path / "run", tmp_path / "old"),
        evaluate(tmp_path / "run", tmp_path / "plain"),
    )
    assert expected["left_out_images"] == 0
    assert evaluate(tmp_path / "run", tmp_path / "boxed") == expected
    assert evaluate(old, tmp_path / "boxed") == expected


def test_a_run_on_vrd_photos_is_not_scored_on_them_in_vrds_own_test_split(shared, tmp_path):
    train(shared / "data" / "vrd-photos", tmp_path, configure({"model": "frequency"}))
    assert evaluate(tmp_path, load_dataset(shared / "data" / "vrd"))["left_out_images"] == 650
