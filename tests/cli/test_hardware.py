import json
import pickle
import re
import shutil

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from qphead import load
from qphead.backends import BudgetError, ExactBackend, collect
from qphead.backends.device.jobs.folder import JobFolder
from qphead.cli import app
from qphead.experiments import configure, train
from qphead.experiments.hardware import Trial, report
from qphead.experiments.inputs import splits
from qphead.experiments.inputs.pairs import draw_pairs
from sgg_backbone import synthetic_dataset
from sgg_backbone.inference.logits import predict_logits
from tests.backends.device.stand_in import NAME, StandIn

DATASET = synthetic_dataset(60)
SETTINGS = {
    "model": {"object_features": 16, "state_features": 16},
    "head": {"num_qubits": 2, "num_layers": 1, "num_heads": 2},
    "training": {"epochs": 6, "batch_size": 16, "validations": 1},
}


def qphead(*arguments, typed=None):
    return CliRunner().invoke(app, list(map(str, arguments)), typed, catch_exceptions=False)


def as_json(*arguments):
    return json.loads(qphead(*arguments, "--json").stdout)


@pytest.fixture(autouse=True)
def any_path_is_the_dataset(monkeypatch):
    monkeypatch.setattr(splits, "load_dataset", lambda path: DATASET)
    monkeypatch.setattr("sgg_backbone.load_dataset", lambda path: DATASET)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(DATASET, folder, configure(SETTINGS), device="cpu")
    return folder


def test_plan_run_status_and_collect(run, tmp_path):
    copy, job = shutil.copytree(run, tmp_path / "run"), tmp_path / "job"
    options = [copy, "data", "--backend", "fake_manila", "--pairs", 9, "--shots", 20_000]
    planned = as_json("hardware", "plan", *options)
    assert (planned["pairs"], planned["heads"], planned["heads_per_circuit"]) == (9, 36, 2)
    assert "qpu seconds" in qphead("hardware", "plan", *options).stdout
    sent = as_json("hardware", "run", *options, "--out", job, "--no-wait")
    assert [each["state"] for each in sent["jobs"]] == ["finished"]
    shutil.rmtree(copy)
    found = as_json("hardware", "collect", job)
    assert found == json.loads((job / "job-report.json").read_text())
    assert found["executions"] == planned["executions"]
    assert found["expectation_rmse"] < 0.015 < found["raw_expectation_rmse"]
    assert found["accuracy_interval"][0] <= found["accuracy"] <= found["accuracy_interval"][1]
    assert sum(each["count"] for each in found["predictions"]) == 9
    assert "agreement with exact" in qphead("hardware", "collect", job).stdout
    assert "collected" in qphead("hardware", "status", job).stdout


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    settings = SETTINGS | {
        "model": {"name": "tcar", "width": 16, "inner_width": 16, "entity_layers": 1},
        "calibration": {"reduction": 0},
    }
    train(DATASET, folder := tmp_path_factory.mktemp("tcar"), configure(settings), device="cpu")
    return folder


@pytest.mark.parametrize("kind", ["run", "calibrated"])
def test_scores_are_those_of_the_models_own_predictions(kind, request, tmp_path):
    run = request.getfixturevalue(kind)
    model, scenes = load(run), DATASET.split("test")
    trial = Trial(model, DATASET, "fake_manila", pairs=10**6, shots=16)
    result = collect(trial.submit(tmp_path))
    pairs, _ = draw_pairs(scenes, 10**6, 0)
    with torch.no_grad():
        logits = model.logits(model.head.decode(result.values), scenes, pairs)
    on_device, hits = iter((logits[:, 1:].argmax(1) + 1).tolist()), []
    for scene, raw in zip(scenes, predict_logits(model.backbone, scenes), strict=True):
        exact = dict(zip(map(tuple, raw.pairs.tolist()), raw.predicate_scores, strict=True))
        truth = scene.relations.tolist()
        for pair in sorted({(s, o) for s, o, _ in truth}):
            guesses = next(on_device), exact[pair][1:].argmax() + 1
            hits.append([[*pair, guess] in truth for guess in guesses])
    found = report(tmp_path, result)
    assert found["pairs"] == len(hits)
    assert [found["accuracy"], found["exact_accuracy"]] == pytest.approx(np.mean(hits, axis=0))
    assert found["agreement"] < 1


def test_a_real_device_needs_a_yes(run, tmp_path, monkeypatch):
    service = StandIn(tmp_path / "service", monkeypatch)
    command = ["hardware", "run", run, "data", "--backend", NAME, "--pairs", 1, "--shots", 64]
    for typed, more in (("", []), ("n\n", []), ("y\n", ["--yes", "--max-qpu-seconds", 1])):
        with pytest.raises(BudgetError):
            qphead(*command, *more, "--out", tmp_path / "a", typed=typed)
    assert not service.jobs
    prompt = qphead(*command, "--out", tmp_path / "a", typed="y\n").stderr
    said = " ".join(prompt.split())
    assert re.search(r"\d+ QPU seconds.*signal.* is 0\.\d\d\. At 64 shots, .*agree.* Send it", said)
    assert not as_json(*command, "--out", tmp_path / "a")["simulated"]
    assert len(service.jobs) == 1
    assert as_json(*command, "--out", tmp_path / "b", "--yes")["qpu_seconds"] == 1
    assert len(service.jobs) == 2


def test_an_agreement_chooses_the_shots_once(run, tmp_path, monkeypatch):
    options = [run, "data", "--backend", "fake_manila", "--pairs", 60, "--agreement", 0.9]
    planned = as_json("hardware", "plan", *options)
    assert (planned["branches"], planned["branch_runs"]) == (2, [2, 1])
    found = as_json("hardware", "run", *options, "--out", tmp_path)
    assert found["forecast"] == planned["forecast"]
    assert (found["shots"], found["executions"]) == (planned["shots"], planned["executions"])
    assert found["agreement"] == pytest.approx(0.9, abs=0.1)
    assert found["expectation_rmse"] == pytest.approx(found["forecast"]["error"], rel=0.2)
    # By the time a run is repeated, the device's calibration may ask for other shots.
    monkeypatch.delattr(Trial, "_plan")
    assert "forecast agreement" in qphead("hardware", "run", *options, "--out", tmp_path).stdout
    with pytest.raises(ValueError, match="either shots or agreement"):
        qphead("hardware", "plan", *options, "--shots", 10)


def test_a_trials_plan_can_be_pickled(run):
    planned = Trial(run, DATASET, "fake_manila", pairs=2).plan()
    assert pickle.loads(pickle.dumps(planned)).forecast == planned.forecast


def test_a_finished_folder_is_only_read(run, tmp_path, monkeypatch):
    options = ["--backend", "fake_manila", "--pairs", 1, "--out", tmp_path]
    first = as_json("hardware", "run", run, "data", *options)
    monkeypatch.delattr(JobFolder, "locked")
    monkeypatch.delattr(JobFolder, "write")
    assert as_json("hardware", "collect", tmp_path) == first


def test_a_backend_that_is_no_device_is_explained(run):
    for name in ("aer", "exact", "noisy_manila"):
        with pytest.raises(ValueError, match=f"needs a device.*'fake_fez'.*not '{name}'"):
            qphead("hardware", "plan", run, "data", "--backend", name)


def test_export(run, tmp_path):
    files = as_json("hardware", "export", run, "--out", tmp_path)["files"]
    assert sorted(files) == sorted(map(str, tmp_path.iterdir()))
    assert (tmp_path / "head1_setting0.qasm").read_text().startswith("OPENQASM 3")


def test_fine_tuning_on_a_devices_noise(run, tmp_path):
    def tuned(name, *more):
        options = ["--from", run, "--epochs", 1, "--learning-rate", 1e-4, *more]
        qphead("train", "data", "--out", tmp_path / name, *options)
        return load(tmp_path / name).head

    noisy, again = (tuned(name, "--backend", "noisy_manila") for name in "ab")
    assert isinstance(noisy.layer.backend, ExactBackend)
    assert torch.equal(noisy.readout.weight, again.readout.weight)
    assert not torch.equal(noisy.readout.weight, tuned("c").readout.weight)
    assert torch.allclose(noisy.readout.weight, load(run).head.readout.weight, atol=2e-3)
    with pytest.raises(ValueError, match="backend is 'ibm_fez', but training takes 'exact' or"):
        tuned("d", "--backend", "ibm_fez")
    with pytest.raises(ValueError, match="its own model, head"):
        tuned("e", "--set", "head.num_heads=3")


def test_the_chip_is_drawn_exactly_where_it_is_asked_for(run, tmp_path):
    command = ["hardware", "plan", run, "data", "--backend", "fake_manila", "--pairs", 1, "--out"]
    for name in ("job", "plan.json", "chip.pgf"):
        with pytest.raises(ValueError, match=r"--out must name a file that ends in \.png"):
            qphead(*command, tmp_path / name)
    assert not list(tmp_path.iterdir())
    qphead(*command, tmp_path / "new" / "chip.PNG")
    assert (tmp_path / "new" / "chip.PNG").read_bytes().startswith(b"\x89PNG")
