import base64
import json
import re
import shutil
from html.parser import HTMLParser

import pytest
import torch
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import Parameter

from qphead.diagnostics import diagnose_layer
from qphead.experiments import RunFolder, load
from qphead.experiments.diagnosis import diagnose
from qphead.experiments.evaluation import split_for
from qphead.experiments.inputs.pairs import draw_pairs

MARKUP = "<img src=x onerror=alert(1)> $x^{ & [red]"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.sources = "", []
        self.feed(path.read_text("utf-8"))

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]


@pytest.fixture(scope="module")
def report(run, dataset):
    return diagnose(run, data=dataset, split="train", num_samples=40)


def test_a_run_is_followed_over_its_checkpoints(report, run, dataset):
    trained, history = report.findings[0].trained, RunFolder(run).history()
    assert [(c.step, c.metrics) for c in trained.checkpoints] == [
        (v.step, v.metrics) for v in history.validations
    ]
    assert trained.step == history.best.step
    for checkpoint in trained.checkpoints:
        model = load(run, step=checkpoint.step)
        scenes = split_for(model, dataset, "train")
        seen = []
        model.head.layer.register_forward_pre_hook(lambda _, given, seen=seen: seen.extend(given))
        with torch.no_grad():
            model.head(model.head_inputs(scenes, draw_pairs(scenes, 80, 0)[0]))
        assert checkpoint.layer == diagnose_layer(model.head.layer, seen[0][0])
    assert len({c.layer.heads[0].entropy.value for c in trained.checkpoints}) == 3


def test_the_two_modes_are_named_and_kept_apart(report):
    (content,) = json.loads(json.dumps(report.to_dict(), allow_nan=False))["circuits"]
    assert content["ansatz"]["mode"] == "random parameters"
    assert content["trained"]["selected"]["mode"] == "trained on data"
    titles = [table.title.partition(":")[0] for table in report.tables()]
    assert titles == ["Ansatz over random parameters", "Cost", *["Trained head on data"] * 2]


def test_what_is_left_out_is_said(report, run, dataset, tmp_path):
    alone = diagnose(run, num_samples=40)
    assert alone.findings[0].trained is None
    assert alone.findings[0].ansatz == report.findings[0].ansatz
    assert "--data" in alone.notes()[-1]
    copy = shutil.copytree(run, tmp_path / "copy")
    trained = report.findings[0].trained
    step = next(c.step for c in trained.checkpoints if c.step != trained.step)
    RunFolder(copy).checkpoint_file(step).unlink()
    assert f"steps [{step}]" in diagnose(copy, data=dataset, num_samples=9).notes()[-1]


def test_a_runs_page_has_its_plots(report, tmp_path):
    report.write_html(tmp_path / "new" / "report.html")
    page = Page(tmp_path / "new" / "report.html")
    images = [base64.b64decode(s.partition(",")[2]).decode() for s in page.sources if s[0] != "#"]
    assert [bool(re.search("mR@100", image)) for image in images] == [False, False, True]
    assert "θ[23]" in page.text


def test_circuits_with_a_slash_in_their_names_are_told_apart(tmp_path):
    paths = [tmp_path / name / "same.qpy" for name in "ab"]
    for path in paths:
        path.parent.mkdir()
        with path.open("wb") as file:
            qpy.dump([QuantumCircuit(1, name="1/2")] * 2, file)
    assert len({each.name for each in diagnose(*paths, num_samples=9).findings}) == 4


def test_names_stay_text_and_the_page_stands_alone(tmp_path):
    circuit = QuantumCircuit(1, name=MARKUP)
    circuit.rz(Parameter(f"</pre>{MARKUP}"), 0)
    path = tmp_path / "two.qpy"
    with path.open("wb") as file:
        qpy.dump([circuit, QuantumCircuit(2)], file)
    found = diagnose(path, num_samples=9)
    found.write_html(tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert f"two.qpy #1 {MARKUP}: ansatz" in page.text
    assert f"Rz(</pre>{MARKUP})" in page.text
    assert all(source.startswith(("#", "data:image/svg+xml;")) for source in page.sources)
    assert "<img" not in found._repr_html_()
