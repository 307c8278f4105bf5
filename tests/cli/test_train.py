import json
import resource
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from qphead.cli import app, main
from sgg_backbone import synthetic_dataset
from sgg_backbone.training.trainer import Trainer

SMALL = ["--epochs", 2, "--set", "training.validations=2", "--set", "model.state_features=8"]


def qphead(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Synthetic scenes in VRD's format."""
    folder, dataset = tmp_path_factory.mktemp("data"), synthetic_dataset(40)

    def box(scene, index):
        x1, y1, x2, y2 = scene.boxes[index].tolist()
        return {"category": int(scene.labels[index]) - 1, "bbox": [y1, y2, x1, x2]}

    files = {
        "objects": dataset.vocabulary.classes[1:],
        "predicates": dataset.vocabulary.predicates[1:],
    }
    for split in ("train", "test"):
        files[f"annotations_{split}"] = {
            f"{split}-{number}.jpg": [
                {"subject": box(scene, s), "object": box(scene, o), "predicate": p - 1}
                for s, o, p in scene.relations.tolist()
            ]
            for number, scene in enumerate(dataset.split(split))
        }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def test_interrupt_resume_and_evaluate(data, tmp_path, monkeypatch):
    train_until = Trainer.train_until

    def interrupted(self, step):
        if step == 2:
            raise KeyboardInterrupt
        return train_until(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_until", interrupted)
        stopped = qphead("train", data, "--out", tmp_path, "--preset", "Q3", *SMALL)
    assert stopped.exit_code == 130
    assert f"qphead train {data} --out {tmp_path} --resume" in stopped.stderr
    assert stopped.stderr.count("Stopped") == 1

    resumed = qphead("train", data, "--out", tmp_path, "--resume", "--json")
    assert (resumed.stderr.count("val R@100"), json.loads(resumed.stdout)["total_steps"]) == (1, 2)
    scored = json.loads(qphead("evaluate", tmp_path, data, "--split", "val", "--json").stdout)
    assert scored["F@100"] == json.loads(resumed.stdout)["F@100"]

    paper = qphead("evaluate", tmp_path, data, "--protocol", "annotated-pairs", "--json")
    labels = {"protocol": "annotated-pairs", "task": "predcls", "split": "test"}
    assert json.loads(paper.stdout).items() >= labels.items()
    table = qphead("evaluate", tmp_path, data, "--per-predicate").stdout
    assert all(word in table for word in ("standard protocol", "ng-mR", "wearing"))


def test_ctrl_c_under_torchrun_does_not_advise_a_command_that_would_be_refused(
    data, tmp_path, monkeypatch
):
    def interrupt(*_):
        monkeypatch.setattr("sgg_backbone.nn.distributed.launched", lambda: True)
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "train_until", interrupt)
    stopped = qphead("train", data, "--out", tmp_path, *SMALL)
    assert (stopped.exit_code, "same command" in stopped.stderr) == (130, False)


@pytest.mark.parametrize("command", ["data convert", "study controls", "train"])
def test_ctrl_c_says_how_to_go_on(command, data, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("json.loads", interrupt)
    stopped = qphead(*command.split(), data, "--out", tmp_path / "out")
    assert (stopped.exit_code, "give the same command again" in stopped.stderr) == (130, True)


def test_a_full_disk_leaves_no_part_of_a_file_and_says_how_to_go_on(
    data, tmp_path, monkeypatch, capsys
):
    arguments = list(map(str, ["train", data, "--out", tmp_path, *SMALL]))
    monkeypatch.setattr("sys.argv", ["qphead", *arguments])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(SystemExit, match=r"step-0+1\.safetensors could not be written"):
            main()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"--out {tmp_path} --resume" in capsys.readouterr().err
    assert [file.name for file in tmp_path.rglob("*.safetensors")] == ["images.safetensors"]
    assert qphead(*arguments, "--resume").exit_code == 0


def test_a_name_neither_steers_the_terminal_nor_is_markup(data, tmp_path, monkeypatch):
    name = "[red]\x1b]0;x"
    done = qphead("train", data, "--out", tmp_path / name, "--model", "Frequency")
    assert r"[red]\x1b]0;x" in done.stdout
    monkeypatch.setattr("sys.argv", ["qphead", "train", "x", "--out", "y", "--set", f"{name}=1"])
    with pytest.raises(SystemExit, match=r"\[red\]\\x1b\]0;x is not a setting"):
        main()


def test_the_demo_can_be_run_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "synthetic" in qphead("demo", "--images", 20).stdout
    second = json.loads(qphead("demo", "--images", 20, "--json").stdout)
    assert (second["data"], second["protocol"]) == ("synthetic", "standard")
    pictures = sorted(tmp_path.glob("runs/*/scene-graph.png"))
    assert len(pictures) == 2
    assert tmp_path / second["picture"] in pictures


def test_a_file_in_place_of_the_output_folder_is_named(data, tmp_path, monkeypatch):
    (tmp_path / "taken").write_text("mine")
    monkeypatch.setattr("sys.argv", ["qphead", "train", str(data), "--out", f"{tmp_path}/taken"])
    with pytest.raises(SystemExit, match=r"A folder is needed, but .*taken is a file"):
        main()


def test_the_version_is_printed():
    assert qphead("--version").stdout == f"qphead {version('qphead')}\n"
