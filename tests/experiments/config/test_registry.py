import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import qphead
from qphead.circuits import ANSATZE, ENCODINGS
from qphead.cli import app
from qphead.experiments import HEADS, MODELS, PRESETS, configure, evaluate, train
from sgg_backbone.data import FORMATS

REGISTRIES = {"model": MODELS, "head": HEADS, "head.encoding": ENCODINGS, "head.ansatz": ANSATZE}
NEW_HEAD = """
from typing import Literal
from torch import nn
from qphead.experiments.config.parts import HeadConfig

class Unbiased(HeadConfig):
    module = nn.Linear
    name: Literal["unbiased"] = "unbiased"
    bias: bool = False
"""
NEW_MODEL = """
from typing import Literal
from qphead.experiments.config.models.cfen import CFENConfig

class Narrow(CFENConfig):
    defaults = {"balance": 0.25}
    presets = {}
    name: Literal["narrow"] = "narrow"
    state_features: int = 4
"""


@pytest.mark.parametrize(
    ("key", "name"), [(k, n) for k, names in REGISTRIES.items() for n in names]
)
def test_each_registered_part_trains_and_loads(key, name, dataset, tmp_path):
    quick = {"training.steps": 2, "training.validations": 1, "calibration.reduction": 0}
    history = train(dataset, tmp_path, configure(quick | {key: name}))
    assert evaluate(tmp_path, dataset, split="val")["R@100"] == history.best.metrics["R@100"]


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.paper])
def test_a_models_paper_settings_are_valid_and_its_own(name):
    assert configure({"model": name}, paper=True).model.name == name


def test_the_command_lists_every_registry():
    listed = json.loads(CliRunner().invoke(app, ["parts", "--json"]).stdout)
    registries = [*REGISTRIES.values(), PRESETS, FORMATS]
    assert [list(each) for each in listed.values()] == [list(each) for each in registries]
    text = CliRunner().invoke(app, ["train", "--help"]).stdout
    assert [name for name in (*MODELS, *HEADS, *FORMATS) if name not in text] == []


def test_a_new_head_or_model_takes_one_file_and_help_needs_no_torch(tmp_path):
    config = (
        shutil.copytree(Path(qphead.__file__).parent, tmp_path / "qphead") / "experiments/config"
    )
    (config / "heads" / "unbiased.py").write_text(NEW_HEAD)
    (config / "models" / "narrow.py").write_text(NEW_MODEL)
    program = """
import sys, qphead, qphead.cli, sgg_backbone
qphead.cli.app(["train", "--help"], standalone_mode=False)
assert "torch" not in sys.modules
settings = {"model": "narrow", "head": "unbiased", "training.steps": 1}
config = qphead.experiments.configure(settings)
qphead.experiments.train(sgg_backbone.synthetic_dataset(20), "run", config)
model = qphead.load("run")
print(model.head, model.balance)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert all(text in printed for text in ("narrow", "unbiased", "in_features=8", "False) 0.25"))
