import json
import math

import pytest
from qiskit import qasm2
from typer.testing import CliRunner

from qphead.circuits import strongly_entangling_layers as sel
from qphead.cli import app
from qphead.diagnostics import expressibility
from tests.diagnostics.circuits import ghz


def diagnose(*arguments):
    arguments = ["diagnose", "--samples", "30", *map(str, arguments)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def circuits(*arguments):
    return json.loads(diagnose("--json", *arguments))["circuits"]


def saved(circuit, path):
    path.parent.mkdir(exist_ok=True)
    qasm2.dump(circuit, path)
    return path


def test_the_papers_depth_ablation():
    found = circuits("--preset", "Q4a,Q4b", "--preset", "q4c")
    assert [each["cost"]["head_parameters"]["quantum"] for each in found] == [192, 384, 576]
    assert found[1]["cost"]["head_parameters"]["total"] == 4_197_395
    products = [dict(each["cost"]["forward"]["operators"])["aten::bmm"] for each in found]
    assert 0 < products[0] < products[1] < products[2]
    assert "Haar bins" in str(found[0]["notes"])
    assert "NumPy" not in str(found[0]["notes"])
    assert found[1]["ansatz"]["expressibility"]["value"] == expressibility(sel(8, 4), 30).value


def test_gates_before_and_after_compiling(tmp_path):
    (found,) = circuits(saved(ghz(3), tmp_path / "ghz.qasm"), "--backend", "fake_manila")
    before, after = found["cost"]["ansatz"], found["cost"]["device"]["transpiled"]
    assert (before["two_qubit_gates"], after["two_qubit_gates"]) == (2, 2)
    assert (before["depth"], after["depth"]) == (3, 5)


def test_a_sweep_prints_every_figure_whole_and_writes_a_page(tmp_path):
    arguments = "--preset", "Q2", "--qubits", "2-3", "--layers", "1, 2"
    text = diagnose(*arguments)
    for size in ((2, 1), (2, 2), (3, 1), (3, 2)):
        assert str(expressibility(sel(*size), 30)) in text
    assert "Factor for each added qubit, depth 2" in text
    diagnose("--preset", "Q2", "--qubits", "1,2", "--out", tmp_path / "sweep.html")
    assert "against qubits" in (tmp_path / "sweep.html").read_text("utf-8")


def test_files_of_the_same_name_are_told_apart(tmp_path):
    paths = [saved(ghz(n, [0, 1]), tmp_path / str(n) / "[red].qasm") for n in (2, 4)]
    found = circuits(*paths)
    assert [each["name"] for each in found] == list(map(str, paths))
    assert [each["ansatz"]["entropy"]["value"] for each in found] == pytest.approx([math.log(2), 0])
    assert circuits(paths[1], "--subsystem", "0")[0]["ansatz"]["entropy"]["value"] > 0.69
    text = diagnose(paths[1])
    assert all(part in text for part in ("[red].qasm", "--free-angles", "--drop-idle"))


def test_a_saved_circuit_becomes_its_ansatz_again(tmp_path):
    wide = ghz(100, [5]).copy_empty_like().compose(sel(2, 1).assign_parameters([1] * 6), [5, 80])
    path = saved(wide, tmp_path / "wide.qasm")
    with pytest.raises(MemoryError, match=r"wide\.qasm.*--drop-idle"):
        diagnose(path)
    (found,) = circuits(path, "--drop-idle", "--free-angles")
    assert found["ansatz"]["expressibility"]["value"] == expressibility(sel(2, 1), 30).value


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("", "Give a run folder"),
        ("Q3", "does not exist.*--preset"),
        (".", "not a run folder"),
        ("reset.qasm", r"reset\.qasm.*'reset'"),
        ("reset.qasm --out reset.qasm", r"\.html"),
        ("reset.qasm --qubits 2", "resize a preset"),
        ("--preset Q9", "Choose one of"),
        ("--preset C1", "no quantum head"),
        ("--preset Q3 --data .", "no run folder"),
        ("--preset Q3 --qubits 4-2", "--qubits takes"),
        ("--preset Q3 --qubits 1-20 --layers 1-20", "100 sizes"),
        ("--preset Q2 --qubits 16,60", "60 qubits"),
        ("--preset Q3 --qubits 22", "16 qubits here"),
        ("--preset Q3 --subsystem 4", "subsystem"),
        ("--preset Q3 --bins 1", "num_bins"),
    ],
)
def test_a_mistake_is_explained(arguments, reason, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    circuit = ghz(2)
    circuit.reset(0)
    saved(circuit, tmp_path / "reset.qasm")
    with pytest.raises((ValueError, OSError, MemoryError), match=reason):
        diagnose(*arguments.split())


def test_inputs_are_found_under_the_names_that_the_file_gives_them(tmp_path):
    (path := tmp_path / "typed.qasm").write_text(
        'OPENQASM 3; include "stdgates.inc"; input float v0; input float v1; input float theta;'
        "qubit[2] q; h q; rz(v0) q[0]; rz(v1) q[1]; ry(theta) q[0];"
    )
    for names in ("v", "v0,v1"):
        (found,) = circuits(path, "--inputs", names)
        assert found["ansatz"]["num_parameters"] == 1
    (found,) = circuits(path, "--inputs", "none", "--max-qubits", 1)
    assert (found["ansatz"]["num_parameters"], found["ansatz"]["entropy"]) == (3, None)
