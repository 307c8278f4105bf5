import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import typer.main

import qphead
from benchmarks.interfaces.calls import CALLS
from benchmarks.interfaces.commands import COMMANDS
from benchmarks.speed import cells, report
from benchmarks.speed.cases import CASES, MOLECULE, TEMPLATE_CASES, WIDE_CASES, Case
from benchmarks.speed.contenders import CONTENDERS, PEERS, pennylane
from benchmarks.speed.contenders.gate_list import GateList
from benchmarks.speed.contenders.qphead import prepare
from benchmarks.speed.measure import flattened
from benchmarks.speed.problems import Problem
from benchmarks.speed.results import Cell, Results
from benchmarks.speed.worker import Worker
from qphead import diagnostics
from qphead.cli import app

ROOT = Path(__file__).parents[1]
SMALL = Case("angle+sel", 3, 2, 5)


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        return [" ".join(path)]
    return [leaf for name, sub in command.commands.items() for leaf in leaves(sub, (*path, name))]


def test_every_command_is_timed():
    lines = [f"{command.line} " for command in COMMANDS.values()]
    names = leaves(typer.main.get_command(app))
    untimed = [name for name in names if not any(line.startswith(f"{name} ") for line in lines)]
    assert untimed == ["data download"]


def test_every_head_and_diagnostic_is_timed():
    heads = {name for name in qphead.__all__ if name.endswith(("Head", "Layer"))}
    functions = {name for name in diagnostics.__all__ if name.islower()}
    # `qphead diagnose` covers the plots, and the other two are a line of arithmetic.
    covered = {name for name in functions if name.startswith("plot_")}
    assert (heads | functions) - covered - CALLS.keys() == {"page_entropy", "parameter_counts"}


@pytest.mark.parametrize("circuit", sorted({c.circuit for c in CASES if c != MOLECULE}))
def test_the_spelling_for_the_peers_is_our_circuit(circuit):
    problem = Problem.of(Case(circuit, 3, 2, 2, num_heads=2))
    ours = [each.numpy() for each in prepare(problem)()]
    assert cells.disagreement(flattened(pennylane.default_qubit(problem)()), ours) is None


@pytest.mark.parametrize("found", [[1, 2, 3.01], [1, np.nan, 3], [1, 2]])
def test_wrong_results_are_noticed(found):
    assert cells.disagreement(np.array(found), [np.float32([1]), np.float32([2, 3])])


def test_slopes_by_angle_become_gradients_of_inputs_and_weights():
    problem = Problem.of(Case("zz+real_amplitudes", 2, 1, 3))
    spelled = GateList(problem)
    sums, slopes = np.zeros((1, 3)), np.ones_like(spelled.angles)
    _, of_inputs, of_weights = spelled.results(sums, slopes)
    # Twice over, an RZ by 2a and an RZZ by 2(π − a)(π − b).
    np.testing.assert_allclose(of_inputs, 4 - 4 * (np.pi - problem.inputs[..., ::-1]), rtol=1e-6)
    np.testing.assert_allclose(of_weights, np.full((1, 4), 3))


def test_every_case_has_two_peers():
    for case in CASES:
        assert sum(not peer.reason_to_leave_out(case) for peer in PEERS.values()) >= 2, case


def test_a_worker_measures_again_after_a_time_limit():
    with Worker("default.qubit") as worker:
        late, timely = (cells.fill("default.qubit", SMALL, lambda _: worker, s) for s in (0.01, 99))
    assert late == Cell(reason="Stopped after 0.01 s.", timed_out=True)
    assert timely.ms > 0


def test_a_missing_peer_is_a_dash():
    with Worker("MindQuantum") as worker:
        if not worker.is_missing:
            pytest.skip("MindQuantum is installed")
        assert cells.fill("MindQuantum", SMALL, lambda _: worker, 1).reason == "Not installed."


def test_the_baseline_is_imported_from_its_checkout(tmp_path, capfd):
    (tmp_path / "qphead").mkdir()
    (tmp_path / "qphead" / "__init__.py").write_text("raise SystemExit('the earlier one')")
    with Worker("baseline", checkout=tmp_path) as worker:
        assert cells.fill("baseline", SMALL, lambda _: worker, 1).failed
    assert "the earlier one" in capfd.readouterr().err


def test_the_docs_are_rebuilt_from_a_file(tmp_path):
    results = Results(tmp_path / "results.jsonl")
    for case in CASES:
        for name in CONTENDERS:
            ms = case.work * {"qphead": 1, "baseline": 4}.get(name, 100) / 1e6
            results.add(case, name, Cell(ms, 1, 20 if name == "qphead" else 10, "1.0"))
    wide = WIDE_CASES[-1]
    results.add(wide, "qphead", dataclasses.replace(results[wide, "qphead"], ms=2e-6 * wide.work))
    results.add(TEMPLATE_CASES[4], "DeepQuantum", Cell(reason="Not installed."))
    page = tmp_path / "benchmarks.md"
    page.write_text(f"Before\n{report.START}\nold\n{report.END}\nAfter", "utf-8")
    report.write_docs(Results(tmp_path / "results.jsonl"), CASES, tmp_path)
    text = page.read_text("utf-8")
    assert f"| × baseline, least | ≥ 1.5 | 2 | {wide} |" in text
    assert "| × fastest peer, least | ≥ 4 | 50 |" in text
    assert "24 over 16 qubits | ≤ 2 | 2 |" in text
    assert "fixed costs aside | ≤ 0 | 0 |" in text
    assert "| – (a) |" in text
    assert "- (a) Not installed." in text
    assert text.endswith("After")
    assert (tmp_path / "speed.png").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is at hand")
def test_gpu_timings_fail_without_a_gpu():
    command = [sys.executable, "-m", "benchmarks.scaling", "--device", "cuda"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert "no CUDA device" in done.stderr
