import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes
from torch import nn
from typer.testing import CliRunner

from qphead import QPHead, diagnostics
from qphead.circuits import ANSATZE, AngleEncoding
from qphead.circuits.input_names import input_parameters
from qphead.cli import app
from qphead.controls import CONTROLS
from qphead.experiments import Config, RunFolder, configure, evaluate, load, study, train
from qphead.experiments.diagnosis import diagnose
from qphead.experiments.hardware import Trial
from qphead.experiments.studies.design import Design
from qphead.experiments.studies.jobs import circuit_of
from qphead.experiments.studies.spec import read_study
from sgg_backbone import Backbone, DataError
from sgg_backbone.data import write_coco
from tests.experiments import own_parts
from tests.experiments.own_parts import LowRank, Pairs, circuit, ladder
from tests.tiny_vision import painted_dataset, save_extractor

QUICK = {"training.epochs": 2, "training.validations": 2}
OWN = QUICK | {"model": Pairs, "head": circuit(), "head.inputs": "x", "head.num_heads": 2}
STUDY = {"seeds": [0], "settings": QUICK | {"head": "linear"}}


def qphead(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copy(own_parts.__file__, "mine.py"))


@pytest.fixture(scope="module")
def own_run(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    train(dataset, folder, configure(OWN))
    return folder


def test_an_outside_model_and_circuit_are_trained_loaded_studied_and_run_on_a_device(dataset, file):
    write_coco(dataset, "data")
    with Path("head.qpy").open("wb") as stream:
        qpy.dump(circuit(), stream)
    model, head = ["--model", "mine.py:Pairs"], ["--head", "head.qpy", "--inputs", "x"]
    settings = ["--set", "training.epochs=3", "--set", "training.validations=1"]
    settings += ["--set", "model.width=5", "--set", "head.num_heads=2"]

    trained = qphead("train", "data", "--out", "run", *model, *head, *settings)
    Path("study.toml").write_text("seeds = [0]")
    arguments = ["study.toml", "data", "--out", "study", "--split", "val", "--workers", 1]
    (row,) = qphead("study", *arguments, *model, *head, *settings)["rows"].values()
    assert row["metrics"]["standard"]["R@100"]["mean"] == pytest.approx(trained["R@100"])
    assert row["costs"]["quantum_parameters"]["mean"] == 2 * 4
    assert row["circuit"]["Parameters in a circuit"] == "4"
    scored = qphead("evaluate", "run", "data", "--split", "val", *model, *head)
    assert scored["R@100"] == trained["R@100"]

    Path("head.qpy").unlink()
    Path("run").rename("moved")
    assert load("moved", model="mine.py:Pairs").head.in_features == 2 * 5
    Path("scene.json").write_text('{"boxes": [[0, 0, 5, 5], [2, 2, 9, 9]], "labels": [1, 2]}')
    uncut = ["--both-directions", "--min-relation-score", 0]
    (graph,) = qphead("predict", "moved", "scene.json", *model, *uncut)["graphs"]
    assert len(graph["relations"]) == 2
    (found,) = qphead("diagnose", "moved", "--data", "data", "--samples", 20, *model)["circuits"]
    assert (found["ansatz"]["num_parameters"], found["trained"]["step"]) == (4, trained["step"])
    device = ["--backend", "fake_manila", "--pairs", 4, "--shots", 20_000, "--out", "job"]
    assert qphead("hardware", "run", "moved", "data", *device, *model)["expectation_rmse"] < 0.03


def test_a_run_asks_for_its_class_again(own_run, dataset, caplog):
    for call in (partial(load, own_run), partial(train, dataset, own_run, resume=True)):
        with pytest.raises(ValueError, match=r"--model FILE\.py:Pairs, or model=Pairs"):
            call()
    by_file = load(own_run, model=f"{own_parts.__file__}:Pairs")
    assert evaluate(by_file, dataset) == evaluate(load(own_run, model=Pairs), dataset)
    assert not caplog.records


@pytest.mark.parametrize(
    "wrong",
    [
        {"model": "cfen"},
        {"model": type("Other", (Pairs,), {})},
        {"model": Pairs, "head": circuit(scale=3)},
        {"model": Pairs, "head": LowRank},
    ],
)
def test_a_run_refuses_other_parts_than_its_own(own_run, wrong):
    with pytest.raises(ValueError, match="was trained with"):
        load(own_run, **wrong)


@pytest.mark.parametrize(
    "stored",
    [
        {"model": {"name": "named.py:Pairs"}},
        {"model": {"name": "custom", "code": "named.py:Pairs"}},
        {"head": {"name": "quantum", "ansatz": "named.py:ladder"}},
        {"head": {"name": "custom", "code": "A (version 000000000000)", "ansatz": "named.py:A"}},
    ],
)
def test_a_file_that_a_run_folder_names_is_never_imported(own_run, file, stored):
    Path("named.py").write_text("open('imported', 'w')")
    folder = RunFolder(shutil.copytree(own_run, "run"))
    content = json.loads(folder.run_file.read_text())
    content["config"] |= stored
    folder.run_file.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=r"damaged|name it again"):
        load("run", model=Pairs)
    assert not Path("imported").exists()


def test_a_lost_or_damaged_circuit_is_named(own_run, tmp_path):
    stored = RunFolder(shutil.copytree(own_run, tmp_path / "run")).circuit_file
    stored.write_bytes(stored.read_bytes()[:60])
    with pytest.raises(DataError, match=r"head-circuit\.qpy is damaged"):
        load(stored.parent, model=Pairs)
    stored.unlink()
    with pytest.raises(DataError, match=r"head-circuit\.qpy is missing"):
        load(stored.parent, model=Pairs)


def test_own_parts_resume_fine_tune_and_freeze(own_run, dataset, tmp_path):
    def stop(step, history):
        if history.validations:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(dataset, tmp_path / "run", configure(OWN), observer=stop)
    stored = RunFolder(tmp_path / "run")
    train(dataset, stored.path, configure({"model": Pairs}, base=stored.config()), resume=True)
    assert stored.weights_file.read_bytes() == RunFolder(own_run).weights_file.read_bytes()

    first = load(own_run, model=Pairs).backbone
    tuned = OWN | {"start_from": str(own_run), "training.learning_rate": 1e-9, "seed": 1}
    train(dataset, tmp_path / "tuned", configure(tuned))
    torch.testing.assert_close(
        load(tmp_path / "tuned", model=Pairs).backbone.state_dict(), first.state_dict()
    )
    frozen = QUICK | {"model": Pairs, "head": LowRank, "frozen_backbone": str(own_run)}
    train(dataset, tmp_path / "frozen", configure(frozen))
    second = load(tmp_path / "frozen", model=Pairs, head=LowRank).backbone
    assert second.labels.weight.equal(first.labels.weight)
    # The source's head is replaced, so its class need not be named.
    again = frozen | {"head": "linear", "frozen_backbone": "frozen"}
    assert train(dataset, tmp_path / "again", configure(again)).finished


def test_a_study_trains_anew_when_the_code_or_the_circuit_changes(dataset, file, caplog):
    def folder_used(scale=2):
        Path("head.qasm").write_text(qasm3.dumps(circuit(scale)))
        own = {"model": "mine.py:Pairs", "head": "head.qasm", "head.inputs": "x"}
        report = study(STUDY, dataset, "study", overrides=own, workers=0)
        return report.rows[0].first.run

    assert folder_used() == "run-seed0"
    edit(file, "class Pairs", "# A comment.\nclass Pairs")
    assert folder_used() == "run-seed0"
    edit(file, "x.tanh()", "x.relu()")
    assert (folder_used(), folder_used(scale=3)) == ("run-seed0-2", "run-seed0-3")

    old = load("study/runs/run-seed0", model="mine.py:Pairs")
    assert "The code of Pairs has changed" in caplog.text
    with pytest.raises(ValueError, match=r"own settings.*model\.code is Pairs"):
        train(dataset, "study/runs/run-seed0", old.config, resume=True)


def test_a_version_is_the_same_in_another_process():
    settings = {
        "model": f"{own_parts.__file__}:Pairs",
        "head.ansatz": f"{own_parts.__file__}:ladder",
    }
    program = f"import qphead; print(qphead.experiments.configure({settings}).model_dump_json())"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert Config.model_validate_json(printed) == configure({"model": Pairs, "head.ansatz": ladder})


def test_closures_and_partials_with_other_values_are_other_versions():
    def factory(rank):
        return lambda in_features, num_classes: LowRank(in_features, num_classes, rank)

    for make in (factory, lambda rank: partial(LowRank, rank=rank)):
        first, same, other = (configure({"head": make(rank)}) for rank in (2, 2, 3))
        assert first == same != other


def test_workers_get_objects_and_registered_names(dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(ANSATZE, "ladder", ladder)
    variants = {
        "Named": {"model": Pairs, "head": "quantum", "head.ansatz": "ladder", "grid": {}},
        "Heads": {"model": Pairs, "frozen_backbone": "Named"},
    }
    heads = {"head": [LowRank, lambda width, classes: nn.Linear(width, classes)]}
    curves = [{"title": "Curves", "variants": ["Named"]}]
    spec = STUDY | {"variants": variants, "grid": heads, "curves": curves}
    report = study(spec, dataset, tmp_path, workers=1)
    assert report.failures == {}
    assert [row.name for row in report.rows] == [
        "Named",
        "Heads (head=LowRank)",
        "Heads (head=<lambda>)",
    ]
    monkeypatch.delitem(ANSATZE, "ladder")
    with pytest.raises(DataError, match="ansatz 'ladder', which is not registered"):
        load(tmp_path / "runs" / "named-seed0", model=Pairs)


@pytest.mark.parametrize("head", ["quantum", "frozen", "unentangled", "bottleneck"])
@pytest.mark.parametrize("ansatz", [ladder, real_amplitudes, ladder(3, 1)])
def test_an_encoding_and_an_ansatz_may_be_objects(head, ansatz):
    settings = {"head": head, "head.encoding": AngleEncoding(3), "head.ansatz": ansatz}
    config = configure(settings)
    assert config.head.build(5, 7).projection.out_features == 8 * 3
    assert config == configure(settings)


def test_a_constructors_arguments_are_settings():
    config = configure({"model": Pairs, "model.width": "9", "head": LowRank, "head.rank": "2"})
    assert (config.model.width, config.head.rank) == (9, 2)
    assert configure({"model": Pairs, "head": LowRank}, base=config) == config
    assert configure({"model": "cfen", "head": "quantum"}, base=config) == configure()


class Flat(Pairs):
    def pair_features(self, context, batch, rows):
        return super().pair_features(context, batch, rows)[0]


class Broken(Pairs):
    def encode(self, batch):
        return self.boxes(batch.boxes[:, :3])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "absent.py:A"}, r"absent\.py does not exist"),
        ({"model": "mine.py"}, r"mine\.py:NAME\. It defines Pairs, squash"),
        ({"model": "mine.py:Pears"}, "has no 'Pears'"),
        ({"model": "bad.py:A"}, r"ZeroDivisionError.*bad\.py, line 2"),
        ({"model": LowRank}, "subclass of sgg_backbone.Backbone"),
        ({"model": Backbone}, "must define encode and pair_features"),
        ({"model": Flat}, r"gave \(6, 12\) for 6 pairs"),
        ({"model": Broken}, r"Broken fails.*test_own_parts\.py, line"),
        ({"model": Pairs, "model.depth": 1}, "no setting depth. It has width"),
        ({"model": Pairs, "model.width": "wide"}, "width is 'wide'"),
        ({"head": nn.Linear(2, 2)}, "Give the class"),
        ({"head": "mine.py:squash"}, "in_features and num_classes"),
        ({"head": "mine.py:ladder", "head.rank": 1}, "no setting rank"),
        ({"head": lambda a, b: a}, "must be a torch.nn.Module"),
        ({"head": "absent.qpy"}, r"absent\.qpy does not exist"),
        ({"head": circuit()}, "needs its inputs named.* from w, x"),
        ({"head": circuit(), "head.inputs": "y"}, "no parameter or vector 'y'"),
        ({"head": QuantumCircuit(2), "head.inputs": "x"}, "no parameters at all"),
        ({"head.ansatz": "mine.py:squash"}, "An ansatz function must take"),
        ({"head.ansatz": "sell"}, "must be one of 'bel', 'sel'"),
    ],
)
def test_a_bad_part_is_explained_before_a_folder_is_made(settings, message, dataset, file):
    Path("bad.py").write_text("\n1 / 0")
    with pytest.raises(ValueError, match=message):
        train(dataset, "run", configure(settings))
    assert not Path("run").exists()


@pytest.mark.parametrize("pattern", ["x[{}]", "_x_{}_", "x_{}", "x{}"])
def test_a_vectors_elements_come_in_the_order_of_their_numbers(pattern):
    names, many = [pattern.format(index) for index in range(12)], QuantumCircuit(1)
    for name in [*names, "xx0", "w"]:
        many.rx(Parameter(name), 0)
    assert [each.name for each in input_parameters(many, "x")] == names
    assert [each.name for each in input_parameters(many, "xx0, w")] == ["xx0", "w"]


def test_a_files_inputs_are_not_diagnosed_as_weights(own_run, tmp_path):
    (path := tmp_path / "head.qasm").write_text(qasm3.dumps(circuit()))
    report = diagnose(path, own_run, inputs="x", parts={"model": Pairs}, num_samples=50)
    of_file, of_run = (each.ansatz for each in report.findings)
    assert of_file.summary() == of_run.summary()
    head = load(own_run, model=Pairs).head
    in_memory = diagnostics.diagnose([circuit(), head.layer, head], num_samples=50, timed=False)
    for found in (*in_memory.findings, *diagnose(path, num_samples=50).findings):
        assert found.ansatz.summary() == of_run.summary()
    assert diagnose(path, inputs="none", num_samples=50).findings[0].ansatz.num_parameters == 2 + 4
    with pytest.raises(ValueError, match="--inputs is for a circuit file"):
        diagnose(presets=["Q3"], inputs="x")


class Looking(Backbone):
    def __init__(self, head, visual_features, union_features):
        super().__init__(head)
        self.union_features = union_features
        self.boxes = nn.Linear(visual_features, 3)

    def encode(self, batch):
        return self.boxes(batch.features)

    def pair_features(self, context, batch, rows):
        ends = context[batch.pairs[rows]].flatten(1)
        return torch.cat([ends, batch.union_features[rows]], dim=1)[None]


def test_an_own_model_reads_the_features_of_boxes_and_pairs(tmp_path):
    data, extractor = painted_dataset(tmp_path, 12), save_extractor(tmp_path / "network")
    settings = QUICK | {"model": Looking, "task": "sgcls", "features": extractor}
    train(data, tmp_path / "run", configure(settings))
    model = load(tmp_path / "run", model=Looking)
    assert model.head.in_features == 6 + model.statistics.union_features > 6
    assert evaluate(model, data)["task"] == "sgcls"


class Tied(Pairs):
    def __init__(self, head, num_classes):
        super().__init__(head, num_classes)
        self.classifier = head


def test_a_model_with_tied_weights_is_stored_and_loaded(dataset, tmp_path):
    history = train(dataset, tmp_path, configure(QUICK | {"model": Tied, "head": "linear"}))
    scored = evaluate(load(tmp_path, model=Tied), dataset, split="val")
    assert scored["R@100"] == history.best.metrics["R@100"]


def grouped(in_features, num_classes):
    return nn.Sequential(nn.GroupNorm(4, in_features), nn.Linear(in_features, num_classes))


def sized(in_features, num_classes):
    return QPHead(in_features, num_classes, num_qubits=1 + in_features // 64, num_heads=1)


def test_a_study_describes_a_head_at_the_width_that_it_was_trained_at(dataset, tmp_path):
    variants = {"Grouped": {"head": grouped}, "Sized": {"head": sized}}
    report = study(STUDY | {"variants": variants}, dataset, tmp_path, workers=0)
    assert not report.failures
    assert [row.circuit.get("Qubits") for row in report.rows] == [None, "3"]


def test_a_studys_ansatz_goes_to_the_heads_that_have_one(dataset):
    options = {"overrides": {"head.ansatz": ladder}}
    arms = Design(read_study("controls"), dataset, {}, **options).arms
    heads = [arm.candidates[0].runs[0].config.head for arm in arms]
    given = {head.name for head in heads if "ladder" in repr(head)}
    assert given == {"quantum", "frozen", "unentangled", "bottleneck"}
    classical = {"variants": {"Linear": {"head": "linear"}, "MLP": {"head": "mlp"}}}
    with pytest.raises(ValueError, match="ansatz is not a setting of the linear head"):
        Design(read_study(classical), dataset, {}, **options)


class Residual(QPHead):
    def forward(self, x):
        return super().forward(x) + x[..., : self.num_classes]


def test_a_head_that_bypasses_its_circuits_is_refused_for_a_device(dataset, tmp_path):
    train(dataset, tmp_path, configure(QUICK | {"head": Residual}))
    with pytest.raises(ValueError, match="Override encode and decode"):
        Trial(load(tmp_path, head=Residual), dataset, "fake_manila", pairs=4)
    with pytest.raises(ValueError, match="Override encode and decode"):
        diagnose(tmp_path, data=dataset, parts={"head": Residual}, num_samples=20)


@pytest.mark.parametrize("control", CONTROLS)
def test_a_control_of_an_own_circuit_is_trained_and_loaded(control, dataset, tmp_path):
    settings = OWN | {"head.control": control, "training.epochs": 1, "training.validations": 1}
    train(dataset, tmp_path, configure(settings))
    first, second = (load(tmp_path, model=Pairs).head for _ in range(2))
    x = torch.rand(3, first.in_features)
    assert type(first) is CONTROLS[control]
    assert torch.equal(first(x), second(x))


def test_a_study_diagnoses_each_control_that_has_circuits_apart():
    circuits = {c: circuit_of(configure(OWN | {"head.control": c})) for c in ("none", *CONTROLS)}
    diagnosed = {control: found["control"] for control, found in circuits.items() if found}
    assert diagnosed == {each: each for each in ("none", "frozen", "unentangled")}
