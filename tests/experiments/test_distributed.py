import json
import os
import re
import shlex
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.distributed.run import parse_args
from torch.testing import assert_close
from typer.testing import CliRunner

from qphead.cli import app
from qphead.experiments import RunFolder, evaluate
from sgg_backbone import synthetic_dataset
from sgg_backbone.data.export import write_coco
from tests.experiments import under_torchrun
from tests.experiments.under_torchrun import CONFIGS, stop_after_a_validation, train_in_float64

TEST_IMAGES = 7


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """A folder with one process's runs, and in 0/ and 1/ what each of two processes left."""
    folder, dataset = tmp_path_factory.mktemp("processes"), synthetic_dataset(50)
    odd = {"test": dataset.split("test").select(slice(TEST_IMAGES))}
    data = folder / "data"
    write_coco(replace(dataset, splits=dataset.splits | odd), data)
    for name, config in CONFIGS.items():
        train_in_float64(data, folder / name, config)
    stopped = folder / "0" / "stopped"
    with pytest.raises(InterruptedError):
        train_in_float64(data, stopped, CONFIGS["cfen"], observer=stop_after_a_validation)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *launch,
            under_torchrun.__file__,
            data,
            folder,
        ],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (folder / "stdout").write_text(done.stdout)
    return folder


@pytest.mark.parametrize(
    ("alone", "shared"), [*zip(CONFIGS, CONFIGS, strict=True), ("cfen", "stopped")]
)
def test_two_processes_match_one_at_the_same_global_batch(both, alone, shared):
    one, two = RunFolder(both / alone), RunFolder(both / "0" / shared)
    checkpoints = []
    for first, second in zip(one.history().validations, two.history().validations, strict=True):
        assert second.loss == pytest.approx(first.loss, rel=1e-9)
        assert second.metrics == pytest.approx(first.metrics)
        weights = [load_file(run.checkpoint_file(first.step)) for run in (one, two)]
        assert_close(*weights, rtol=0, atol=1e-8)
        checkpoints.append(weights[1])
    # The weights, CFEN's class means among them, moved far more than that.
    assert max((checkpoints[0][k] - v).abs().max() for k, v in checkpoints[1].items()) > 1e-2


def documented_commands():
    for page in ("distributed.md", "studies.md"):
        text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
        for block in re.findall(r"```bash\n(.*?)```", text.replace("\\\n", ""), re.DOTALL):
            yield from (
                line for line in block.splitlines() if line.startswith(("qphead", "torchrun"))
            )


@pytest.mark.parametrize("line", list(documented_commands()))
def test_a_documented_command_parses(line, tmp_path, monkeypatch):
    program, *arguments = shlex.split(line, comments=True)
    if program == "torchrun":
        launch = parse_args(arguments)
        assert (launch.module, launch.training_script) == (True, "qphead")
        arguments = launch.training_script_args
    monkeypatch.chdir(tmp_path)
    # Each gets as far as the first file that it needs.
    with pytest.raises((OSError, ValueError), match=r"DATA|RUN|vg150|runs|mine\.toml"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_one_process_writes_and_all_hear_of_its_refusal(both):
    assert [path.name for path in (both / "1").iterdir()] == ["notes.json"]
    assert "already holds a run" in json.loads((both / "1" / "notes.json").read_text())["refusal"]


def test_each_image_is_scored_once_and_one_result_is_printed(both):
    scored = [json.loads((both / rank / "notes.json").read_text())["scored"] for rank in "01"]
    assert scored == [TEST_IMAGES // 2, TEST_IMAGES // 2 + 1]
    printed = json.loads((both / "stdout").read_text())
    assert printed == pytest.approx(evaluate(both / "cfen", both / "data"))
