import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from statistics import fmean, stdev

import numpy as np
import psutil
import pytest
import torch
from scipy import stats
from typer.testing import CliRunner

import qphead
from qphead.cli import app
from qphead.experiments import RunFolder, evaluate, study
from qphead.experiments.runs.storage import write_lock
from qphead.experiments.studies.folder import REPORT_FILES
from qphead.experiments.studies.reports.columns import ANSATZ, CIRCUIT_COSTS, COSTS, table_of
from qphead.experiments.studies.results import Difference, compare
from qphead.experiments.studies.workers import WorkerContext, Workers
from sgg_backbone.data.export import write_coco

ODD = "=1+1 <b>$x_%$ & \\input{y}"
STUDY = f"""
seeds = [0, 1]
settings.model = {{ object_features = 16, state_features = 16 }}
schedule.training = {{ epochs = 4, batch_size = 16, validations = 2, learning_rate = 0.03 }}
tuning.training.learning_rate = [1e-9, 0.03]
curves = [{{ title = "Curves", variants = ["MLP"] }}]

[variants]
MLP = {{ head = {{ name = "mlp", hidden_features = 16 }}, tune = false }}
'{ODD}' = {{ like = "MLP", inference.balance = 0.25, tune = false }}
Circuit = {{ frozen_backbone = "MLP", head.num_heads = 2, training.validations = 1 }}
"""
WITHOUT_TIMES = ["runs.csv", "summary.csv", "differences.csv", "predicates.csv"]


@pytest.fixture(scope="module", autouse=True)
def no_training_curves():
    with pytest.MonkeyPatch.context() as patch:
        blank = type("Blank", (), {"savefig": lambda self, path, dpi: path.touch()})
        patch.setattr("qphead.experiments.fit.loop.draw_curves", lambda history: blank())
        yield


@pytest.fixture(scope="module")
def inputs(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "mine.toml").write_text(STUDY)
    write_coco(dataset, folder / "data")
    return folder / "mine.toml", folder / "data"


@pytest.fixture(scope="module")
def report(inputs, tmp_path_factory):
    return study(*inputs, tmp_path_factory.mktemp("study"), workers=0, device="cpu")


@pytest.mark.parametrize("protocol", ["standard", "annotated-pairs"])
def test_a_row_is_the_mean_and_spread_of_what_evaluate_gives(report, inputs, protocol):
    assert not report.failures
    for name, row in json.loads((report.folder / "results.json").read_text())["rows"].items():
        balance = 0.25 if name == ODD and protocol == "standard" else None
        seeds = [
            evaluate(report.folder / run["folder"], inputs[1], protocol=protocol, balance=balance)
            for run in row["runs"]
        ]
        for metric, spread in row["metrics"][protocol].items():
            values = [seed[metric] for seed in seeds]
            assert spread == pytest.approx({"mean": fmean(values), "sd": stdev(values)}, abs=1e-9)


def test_tuning_chooses_on_validation_and_scores_the_winner_alone(report):
    row = report.rows[2]
    assert row.first.config.training.learning_rate == 0.03
    for candidate, score in zip(row.arm.candidates, row.tuning, strict=True):
        folders = [RunFolder(report.folder / "runs" / run.name) for run in candidate.runs]
        assert score.mean == fmean(each.history().best.metrics["F@100"] for each in folders)
        scored = (folders[0].path / "measurements").exists()
        assert scored == (score.mean == max(each.mean for each in row.tuning))


def test_a_head_alone_is_a_whole_run_with_its_sources_backbone(report):
    source, head = (qphead.load(report.folder / "runs" / report.rows[i].first.run) for i in (0, 2))
    assert isinstance(head.head, qphead.QPHead)
    for name, value in source.backbone.state_dict().items():
        assert name.startswith("head.") or value.equal(head.backbone.state_dict()[name])


def test_the_train_command_takes_a_frozen_backbones_own_settings(report, inputs, tmp_path):
    source = report.folder / "runs" / report.rows[0].first.run
    arguments = ["train", inputs[1], "--out", tmp_path, "--frozen-backbone", source]
    done = CliRunner().invoke(app, [*map(str, arguments), "--head=twin", "--precision=bfloat16"])
    assert done.exit_code == 0, done.output
    old, new = qphead.load(source), qphead.load(tmp_path)
    assert (new.config.head.name, new.config.training.precision) == ("twin", "bfloat16")
    assert new.backbone.label_embedding.weight.equal(old.backbone.label_embedding.weight)
    rounded = evaluate(new, inputs[1], precision="bfloat16")
    assert rounded["R@100"] == pytest.approx(evaluate(new, inputs[1])["R@100"], abs=0.05)


def test_a_difference_is_paired_over_images(report):
    first, second = report.rows[0], report.rows[2]
    same = compare(first, first, "standard", "mR@100")
    assert (same.low, same.high, same.clear) == (0, 0, False)

    def recalls(row):  # Of each image: R@100's hits are the first column of the third row.
        tallies = [each.scores.tallies["standard"].toarray() for each in row.outcomes.values()]
        return np.mean([each.reshape(len(each), 7, -1)[:, 2, 0] for each in tallies], axis=0)

    gaps, found = recalls(second) - recalls(first), compare(second, first, "standard", "R@100")
    assert found.difference == pytest.approx(gaps.mean())
    width = 2 * 1.96 * gaps.std() / len(gaps) ** 0.5
    assert found.high - found.low == pytest.approx(width, rel=0.15)
    assert str(Difference("", "", "", "", -1e-5, -0.0123, 0.02, (), True)) == "+0.0 [-1.2, +2.0] *"


def test_an_interval_of_f_is_scipys_paired_percentile_interval(report):
    rows = report.rows[2], report.rows[0]
    # [image, seed, row of the tally, group], where group 0 is all predicates.
    tallies = [
        np.stack([o.scores.tallies["standard"].toarray() for o in row.outcomes.values()], axis=1)
        for row in rows
    ]
    tallies = [each.reshape(len(each), 2, 7, -1) for each in tallies]

    def f_score(whole, picks):
        total = whole[picks].sum(0)
        total = np.where(total[:, 6:] > 0, total, whole.sum(0))
        recalls = total[:, 2] / np.maximum(total[:, 6], 1)
        return stats.hmean([recalls[:, 0], recalls[:, 1:-1].mean(1)]).mean()

    def gap(picks):
        return f_score(tallies[0], picks) - f_score(tallies[1], picks)

    images, found = np.arange(len(tallies[0])), compare(*rows, "standard", "F@100")
    low, high = stats.bootstrap(
        [images], gap, n_resamples=1000, method="percentile", rng=1
    ).confidence_interval
    assert found.difference == pytest.approx(gap(images))
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.08 * (high - low))


def test_a_settings_column_shows_what_the_row_was_scored_with(report):
    table = table_of("", report.rows[:2], ["balance", "training.steps"])
    assert [row[1:] for row in table.rows] == [("auto",), ("0.25",)]


def test_every_table_of_recalls_names_the_task_and_each_rows_balance(report):
    for table in report.tables():
        assert table.columns[-2:] == ("Task", "Balance")
        assert {row[0]: row[-2:] for row in table.rows}[ODD] == ("predcls", "0.25")
    chosen = {qphead.load(report.folder / "runs" / f"mlp-seed{s}").balance for s in (0, 1)}
    assert report.to_dict()["rows"]["MLP"]["balances"] == sorted(chosen)
    assert "Task: predcls" in (report.folder / "report.html").read_text()
    assert r"predcls & 0.25 \\" in (report.folder / "tables.tex").read_text()
    for name in WITHOUT_TIMES:
        with (report.folder / name).open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["row"] == f"'{ODD}"]
        standard = [row for row in rows if row.get("protocol", "standard") == "standard"]
        assert {(row["task"], row["balance"]) for row in standard} == {("predcls", "0.25")}


def test_every_documented_column_is_filled_for_a_quantum_head(report):
    columns = (*COSTS, *ANSATZ, *CIRCUIT_COSTS, "Chosen", "Quantum share", "pairs mR@50")
    assert table_of("", report.rows[2:], columns).columns[1:] == (*columns, "Task")


def test_a_name_stays_text_in_every_file(report):
    page, latex = ((report.folder / name).read_text() for name in ("report.html", "tables.tex"))
    assert "<b>" not in page
    assert "&lt;b&gt;$x_%$ &amp;" in page
    assert r"\input{" not in latex
    assert r"\$x\_\%\$ \& {\textbackslash}input\{y\}" in latex
    for name in WITHOUT_TIMES:
        with (report.folder / name).open(newline="") as file:
            assert {row["row"] for row in csv.DictReader(file)} - {"MLP", "Circuit"} == {f"'{ODD}"}


def test_a_study_killed_halfway_resumes_to_the_same_tables(report, inputs, tmp_path):
    command = [sys.executable, "-m", "qphead", "study", *inputs, "--out", tmp_path / "a"]
    with subprocess.Popen([*command, "--workers=2", "--device=cpu"], stderr=subprocess.PIPE) as run:
        # By the third job's end the backbones are trained, and a head is under way.
        ended = (line for line in run.stderr if b"done" in line)
        assert all(next(ended) for _ in range(3))
        workers = psutil.Process(run.pid).children()
        run.kill()
    assert len(workers) >= 2
    for worker in workers:  # They follow, and so let go of their runs.
        while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
            psutil.wait_procs([worker], timeout=0.1)
    assert not (tmp_path / "a" / "report.html").exists()

    lines = []
    moved = (tmp_path / "a").rename(tmp_path / "b")
    resumed = study(*inputs, moved, workers=0, device="cpu", progress=lines.append)
    assert 0 < sum("Training" in line for line in lines) <= 3
    assert resumed.tables() == report.tables()
    for name in WITHOUT_TIMES:
        assert (moved / name).read_text() == (report.folder / name).read_text()


def test_a_failed_run_stops_no_other_and_the_command_says_so(report, inputs, tmp_path):
    folder = shutil.copytree(report.folder, tmp_path / "study")
    broken = 'Broken = { like = "MLP", training.learning_rate = 1e30, tune = false }\n'
    on_top = 'Orphan = { frozen_backbone = "Broken", tune = false }\n'
    (tmp_path / "more.toml").write_text(STUDY.replace("Circuit =", broken + on_top + "Circuit ="))
    arguments = ["study", tmp_path / "more.toml", inputs[1], "--out", folder, "--seeds", "1"]
    done = CliRunner().invoke(app, [*map(str, arguments), "--workers=0", "--json"])
    result = json.loads(done.stdout)
    assert done.exit_code == 1
    assert done.stderr.count("Training") == 1
    assert list(result["rows"]) == ["MLP", ODD, "Circuit"]
    assert "not finite" in result["failures"]["Training broken-seed1"]
    assert "backbone" in result["failures"]["Training orphan-seed1"]
    assert "broken-seed1" in (folder / "report.html").read_text()


def test_a_study_in_which_every_run_fails_still_reports(inputs, tmp_path):
    wild = {"training.learning_rate": 1e30}
    report = study(*inputs, tmp_path, seeds=[0], only="MLP", overrides=wild, workers=0)
    assert (report.rows, list(report.failures)) == ([], ["Training mlp-seed0"])
    assert "not finite" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "differences.csv").read_text().startswith("row,baseline,")


def test_a_study_of_photos_is_refused_at_once_where_there_are_none(dataset, tmp_path):
    with pytest.raises(ValueError, match="need photos"):
        study("tcar", dataset, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_worker_that_dies_fails_its_own_job_alone(tmp_path):
    cpu, file = torch.device("cpu"), tmp_path / "after"
    jobs = {
        "dies": lambda context: os.kill(os.getpid(), signal.SIGKILL),
        "after": lambda context: file.write_text(context.data),
    }
    with Workers(WorkerContext("data", cpu), [cpu], threads=1) as pool:
        ended = dict(pool.run(jobs))
    assert "died" in ended["dies"]
    assert (ended["after"], file.read_text()) == (None, "data")


def test_a_folder_that_is_not_this_studys_is_left_alone(report, inputs, dataset, tmp_path):
    with write_lock(report.folder, ""), pytest.raises(BlockingIOError, match="running a study"):
        study(*inputs, report.folder)
    other = qphead.experiments.inputs.splits.as_dataset(inputs[1])
    other = replace(other, splits=other.splits | {"test": other.split("test").select(slice(3))})
    with pytest.raises(ValueError, match="not the data"):
        study(inputs[0], other, report.folder)

    assert all((report.folder / name).exists() for name in REPORT_FILES)
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(FileExistsError, match="would write to"):
        study(*inputs, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]
    (tmp_path / "study.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="format version 2"):
        study(*inputs, tmp_path)
