"""format_1/ was made once, from synthetic scenes. Never write it anew."""

import json
import shutil
from pathlib import Path

import pytest

from qphead.experiments import RunFolder, study
from qphead.experiments.config.schema import flatten
from qphead.experiments.runs.storage import read_tensors, write_tensors
from sgg_backbone import DataError

STORED = Path(__file__).parents[1] / "format_1" / "study"
# Settings that some run of format 1 lacks, with the value that means what such a run did. If the
# default is another, `RunFolder.config` must fill this one in, and the stored study.toml give it.
ADDED_SINCE = {"false_positives": 0, "label_context": 0.0, "model.label_embeddings": True}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("qphead.experiments.studies.reports.exports.write_page", lambda *_: None)
    return shutil.copytree(STORED / "out", tmp_path / "out")


def go_on(folder, **options):
    """Return the report, and a line for each job that had to be done."""
    lines = []
    arguments = STORED / "study.toml", STORED / "data", folder
    return study(*arguments, workers=0, device="cpu", progress=lines.append, **options), lines


def assert_as_stored(report):
    expected = json.loads((STORED / "expected.json").read_text())
    found = {row.name: row.metrics("standard")["F@100"].mean for row in report.rows}
    assert found == pytest.approx(expected)


def test_a_stored_study_of_the_first_format_needs_no_work_and_reports_as_it_did(folder):
    report, lines = go_on(folder)
    assert lines == []
    assert_as_stored(report)


@pytest.mark.parametrize(
    "file", sorted(STORED.parent.rglob("run.json")), ids=lambda f: f.parent.name
)
def test_no_setting_of_a_stored_run_comes_from_todays_defaults(file):
    stored = dict(flatten(json.loads(file.read_text())["config"]))
    read = dict(flatten(RunFolder(file.parent).config().model_dump()))
    assert read == {key: ADDED_SINCE[key] for key in read.keys() & ADDED_SINCE} | stored


def test_a_killed_writers_temporary_files_are_cleared_and_a_users_are_kept(folder):
    places = [folder, *(folder / "runs" / "mlp-seed0" / inner for inner in ("", "measurements"))]
    for place in places:
        (place / f".{'a1' * 16}.partial.json").touch()
    (folder / ".mine.partial.json").touch()
    go_on(folder)
    assert [path.name for path in folder.rglob("*.partial*")] == [".mine.partial.json"]


@pytest.mark.parametrize(
    "link", [".lock", "measurements", "runs", "runs/mlp-seed0", "runs/mlp-seed0/measurements"]
)
def test_a_link_in_a_strangers_study_is_not_written_through(folder, tmp_path, link):
    shutil.rmtree(folder / link, ignore_errors=True)
    (outside := tmp_path / "outside").mkdir()
    (folder / link).symlink_to(outside / "file" if link == ".lock" else outside)
    with pytest.raises(DataError, match="is a link"):
        go_on(folder)
    assert not list(outside.iterdir())


def test_nor_is_a_link_in_a_strangers_run(folder, tmp_path):
    run = RunFolder(folder / "runs" / "mlp-seed0")
    run.checkpoints.symlink_to(tmp_path)
    with pytest.raises(DataError, match="is a link"), run.writing():
        pass


@pytest.mark.parametrize("damage", ["missing", "cut", "other data"])
def test_a_run_of_unknown_origin_is_left_aside_and_trained_again(folder, damage):
    file = folder / "runs" / "head-seed0" / "run.json"
    foreign = json.dumps(json.loads(file.read_text()) | {"data_fingerprint": "0"})
    file.unlink() if damage == "missing" else file.write_text("{" if damage == "cut" else foreign)
    report, lines = go_on(folder)
    assert "head-seed0 is left aside" in lines[0]
    assert [row.first.run for row in report.rows] == ["mlp-seed0", "head-seed0-2"]


def test_scores_that_point_outside_their_array_are_refused_and_can_be_made_again(folder):
    (file,) = folder.glob("runs/mlp-seed0/measurements/test-*")
    tensors, notes = read_tensors(file)
    write_tensors(file, tensors | {"standard/indices": tensors["standard/indices"] + 2**30}, notes)
    with pytest.raises(DataError, match=f"{file.name} is damaged.*Delete it"):
        go_on(folder)
    file.unlink()
    assert_as_stored(go_on(folder)[0])


def test_runs_are_not_reused_once_a_file_that_they_name_has_changed(folder, tmp_path):
    first = shutil.copytree(folder / "runs" / "mlp-seed0", tmp_path / "first")
    options = {"only": "MLP", "overrides": {"start_from": str(first)}}
    assert not go_on(folder, **options)[0].failures
    assert go_on(folder, **options)[1] == []
    tensors, notes = read_tensors(first / "weights.safetensors")
    write_tensors(first / "weights.safetensors", {k: v * 2 for k, v in tensors.items()}, notes)
    with pytest.raises(ValueError, match="first has changed"):
        go_on(folder, **options)
