import dataclasses
import json

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import (
    pauli_feature_map,
    qaoa_ansatz,
    real_amplitudes,
    z_feature_map,
    zz_feature_map,
)
from qiskit.quantum_info import SparsePauliOp
from torch import nn

from qphead import QPHead, QuantumLayer
from qphead.diagnostics import diagnose, diagnose_circuit, diagnose_layer

QUICK = {"num_samples": 20, "timed": False}
ANSATZ = real_amplitudes(3, reps=1)


def finding(*arguments, **options):
    (found,) = diagnose(*arguments, **QUICK | options).findings
    return found


def whole(name="x"):
    return zz_feature_map(3, parameter_prefix=name).compose(ANSATZ)


@pytest.mark.parametrize("reupload", [False, True])
@pytest.mark.parametrize(
    "encoding",
    ["angle", "amplitude", zz_feature_map(3), pauli_feature_map(3, paulis=["Y", "ZY"])],
    ids=["angle", "amplitude", "zz", "pauli"],
)
def test_a_circuit_a_layer_and_a_head_get_the_same_figures(encoding, reupload):
    layer = QuantumLayer(3, 2, 2, encoding, real_amplitudes, reupload=reupload)
    given = {"circuit": layer.circuit, "layer": layer, "head": QPHead(5, 2, layer=layer)}
    found = diagnose(given, inputs=layer.definition.input_params, **QUICK).findings
    assert [each.name for each in found] == [each.kind for each in found] == [*given]
    assert found[0].ansatz.summary() == found[1].ansatz.summary() == found[2].ansatz.summary()
    assert any("held at 0" in note for note in found[0].notes) == reupload
    if not reupload:
        alone = diagnose_circuit(real_amplitudes(3, reps=2), num_samples=20)
        assert found[0].ansatz.gradient_variance.value == pytest.approx(
            alone.gradient_variance.value
        )


def test_features_are_not_weights_unless_that_is_asked_for():
    expected = diagnose_circuit(ANSATZ, num_samples=20).summary()
    named, other = whole(), whole("u")
    assert finding(named).ansatz.summary() == expected
    assert "x is taken for the features" in finding(named).notes[0]
    for inputs in ("u", "u[0], u[1],u[2]", other.parameters[:3], set(other.parameters[:3])):
        assert finding(other, inputs=inputs).ansatz.summary() == expected
    with pytest.raises(ValueError, match=r"vectors u, θ.*--inputs u.*--inputs none"):
        diagnose(other)
    for nothing in ("none", ()):
        assert finding(other, inputs=nothing).ansatz.num_parameters == 9
    both = diagnose([other, ANSATZ], inputs="u", **QUICK).findings
    assert [each.ansatz.summary() for each in both] == [expected] * 2


@pytest.mark.parametrize("circuit", [qaoa_ansatz(SparsePauliOp("ZZ"), 2), z_feature_map(4)])
def test_qaoa_and_a_feature_map_alone_are_sampled_whole(circuit):
    found = finding(circuit)
    assert found.ansatz.num_parameters == 4
    assert "counts as a weight" in found.notes[0]


def test_a_model_is_diagnosed_on_what_its_layer_sees_and_is_left_as_it_was():
    layer, x = QuantumLayer(2, 1, 2), np.random.default_rng(0).normal(size=(30, 5))
    model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(), layer)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    found = finding(model, x)
    assert model[2].training
    torch.testing.assert_close(model.state_dict(), before)
    features = model[:3].eval()(torch.tensor(x).float())
    assert found.trained.selected == diagnose_layer(layer, features)
    assert finding(layer, features).trained == found.trained
    assert finding(model, x, num_samples=5).trained.selected.num_rows == 10


def test_nothing_runs_on_a_layers_own_backend(monkeypatch):
    head, x = QPHead(5, 2, num_qubits=2, seed=0), torch.randn(8, 5)
    sampled = head.with_backend("aer", shots=10)
    monkeypatch.setattr(sampled.layer._runner, "side_by_side", pytest.fail)
    found = finding(sampled, x, timed=True)
    assert (found.ansatz, found.trained) == (finding(head).ansatz, finding(head, x).trained)
    assert "without any noise model or shots" in found.notes[0]


def test_the_result_is_frozen_plain_data_and_a_page(tmp_path):
    circuit, x = whole(), np.random.default_rng(0).normal(size=(9, 3))
    feature_map = QuantumLayer(3, encoding="angle", ansatz=QuantumCircuit(3), num_heads=1)
    given = {"<b>mine</b>": circuit, "map": feature_map, "bare": ANSATZ}
    report = diagnose(given, {"<b>mine</b>": x, "map": x}, **QUICK)
    assert report == diagnose(given, {"<b>mine</b>": x, "map": x}, **QUICK)
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.findings = ()
    content = json.loads(json.dumps(report.to_dict(), allow_nan=False))["circuits"]
    assert [each["trained"] and each["trained"]["weights"] for each in content] == [
        "random",
        "none",
        None,
    ]
    assert content[1]["ansatz"].keys() == content[0]["ansatz"].keys()
    assert content[1]["ansatz"]["expressibility"] is None
    assert str(report.findings[2].ansatz.entropy) in str(report)
    report.write_html(tmp_path / "new" / "page.html")
    page = (tmp_path / "new" / "page.html").read_text("utf-8")
    assert "&lt;b&gt;mine&lt;/b&gt;: random weights on data" in page
    assert "<b>" not in page
    assert "map: there are no weights" in page


def test_unnamed_subjects_are_told_apart():
    layer = QuantumLayer(1, 1, 1)
    found = diagnose([layer, QuantumCircuit(1), layer], **QUICK).findings
    assert [each.name for each in found] == ["QuantumLayer #1", "circuit", "QuantumLayer #3"]


@pytest.mark.parametrize(
    ("arguments", "options", "reason"),
    [
        (["mine.qpy"], {}, "read_circuits"),
        ([[]], {}, "there is none"),
        ([nn.Linear(2, 2)], {}, "one QuantumLayer.*has 0"),
        ([nn.Sequential(QuantumLayer(1), QuantumLayer(1))], {}, "one by one: 0, 1"),
        ([QuantumLayer(1)], {"inputs": "x"}, "knows its own"),
        ([whole()], {"inputs": "x,y"}, "no parameter or vector 'y'.*x, θ"),
        ([whole()], {"inputs": Parameter("y")}, "no circuit has"),
        ([whole()], {"inputs": ParameterVector("x", 3)}, "own Parameter objects"),
        ([ANSATZ, np.ones((9, 3))], {}, "takes no features"),
        ([whole(), np.ones((9, 4))], {}, "3 features"),
        ([whole(), np.full((9, 3), np.nan)], {}, "finite"),
        ([QPHead(5, 2), np.ones((9, 4))], {}, "5 features"),
        ([{"a": whole()}, {"b": np.ones((9, 3))}], {}, "rows for 'b'"),
    ],
)
def test_a_mistake_is_explained(arguments, options, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        diagnose(*arguments, **options)
