import pkgutil
import re

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp, Statevector

from qphead import QPHead, QuantumLayer, backends
from qphead.backends import export, trained_circuits
from qphead.diagnostics import read_circuits
from tests.backends.impostors import impostors

OBSERVABLES = [SparsePauliOp(["XYII", "ZIZI"], [0.5, -1]), SparsePauliOp("IIYY")]
# The specification's built-in functions of real numbers, and its cast to one.
SPECIFIED = {"arccos", "arcsin", "arctan", "cos", "exp", "log", "sin", "sqrt", "tan", "float"}
X, W = ParameterVector("x", 2), ParameterVector("w", 1)
METHODS = ["abs", "arccos", "arcsin", "arctan", "conjugate", "cos", "exp", "sign", "sin", "tan"]
ANGLES = [
    *(1 - W[0] / 3 * getattr(X[0] - X[1] / 2, name)() for name in METHODS),
    (X[0] + 1).log() / (X[1].abs() + 2).abs() ** 2,
    (X[0] + 2) ** X[1] - 2 ** -X[0] + (X[1] + 1) ** -0.5,
    -((X[0] - 1) ** 2) / 3 + (X[1] + 1) ** (1 / 3),
    (X[0].sign() + X[1]).sign() ** 2 * X[0].exp().abs(),
    X[0].arccos().sin() + 2 / (X[1].conjugate() + 3),
    0 * X[0] + X[1],
]


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("options", [{}, {"encoding": "angle", "observables": OBSERVABLES}])
def test_both_formats_compute_what_the_layer_does(options, bound, tmp_path):
    layer = QuantumLayer(num_heads=2, seed=0, **options).double()
    x = torch.linspace(-1, 2, layer.in_features, dtype=torch.float64)
    angles = layer.definition.input_values(x.view(2, -1)).tolist()
    files = export(layer, tmp_path, x if bound else None)
    with files[-1].open("rb") as file:
        stored = qpy.load(file)
    for circuits in (stored, [qasm3.load(file) for file in files[:-1]]):
        outputs = np.zeros(layer.out_features)
        for circuit, notes in zip(circuits, (each.metadata for each in stored), strict=True):
            gates = circuit.assign_parameters([] if bound else angles[notes["head"]])
            state = Statevector(gates.remove_final_measurements(inplace=False))
            for term in notes["terms"]:
                parity = state.expectation_value(
                    SparsePauliOp("Z" * len(term["bits"])), term["bits"]
                )
                outputs[term["output"]] += term["coefficient"] * parity.real
        np.testing.assert_allclose(outputs, layer(x).detach(), atol=1e-10)


def test_a_users_gate_is_written_as_what_it_does():
    layer = QuantumLayer.from_circuit(impostors(), seed=0)
    (circuit,) = trained_circuits(layer)
    state = Statevector(qasm3.loads(qasm3.dumps(circuit)).remove_final_measurements(inplace=False))
    found = [state.expectation_value(each).real for each in layer.observables]
    np.testing.assert_allclose(found, layer().detach(), atol=1e-6)
    assert "ry" in circuit.count_ops()


def test_a_head_is_told_to_give_its_layer(tmp_path):
    with pytest.raises(TypeError, match=r"head\.layer"):
        export(QPHead(8, 3), tmp_path)


@pytest.mark.parametrize("angle", ANGLES, ids=str)
def test_angles_use_the_specifications_functions_and_are_read_back(angle, tmp_path):
    circuit = QuantumCircuit(1, global_phase=X[0] + X[1] + W[0])
    circuit.ry(angle + 0.3, 0)
    layer = QuantumLayer.from_circuit(circuit, X, seed=0).double()
    file = export(layer, tmp_path)[0]
    assert set(re.findall(r"(\w+)\(", file.read_text())) <= SPECIFIED | {"ry"}
    (found,) = read_circuits(file)
    again = QuantumLayer.from_circuit(found, found.parameters).double()
    x = torch.tensor([[0.3, -0.8], [-0.6, 0.5], [0, 0], [0.25, 0.5]], dtype=torch.float64)
    torch.testing.assert_close(again(x), layer(x), atol=1e-12, rtol=0)


def test_an_angle_that_is_no_number_is_refused(tmp_path):
    layer = QuantumLayer(1, 1, 1, "angle")
    with pytest.raises(ValueError, match="finite"):
        export(layer, tmp_path, torch.tensor([torch.nan]))
    assert not list(tmp_path.iterdir())


def test_an_export_replaces_the_one_before(tmp_path):
    earlier = export(QuantumLayer(2, 1, 8), tmp_path)
    earlier[5].write_bytes(earlier[5].read_text().replace("\n", " \r\n").encode("utf-8-sig"))
    files = export(QuantumLayer(2, 1, 2), tmp_path)
    assert set(tmp_path.iterdir()) == set(files)
    assert len(files) == 3


def test_an_export_removes_none_of_the_users_files(tmp_path):
    *_, edited, extended, linked, _ = export(QuantumLayer(2, 1, 4), tmp_path)
    (tmp_path / "head9_setting0.qasm").write_bytes(edited.read_bytes())
    (tmp_path / "head8_setting0.qasm").write_bytes(b"OPENQASM 3; \xff")
    (tmp_path / "head7_setting0.qasm").mkdir()
    edited.write_text(edited.read_text().replace("cx", "cz"))
    extended.write_text(extended.read_text() + "x q[0];")
    linked.symlink_to(linked.rename(tmp_path / "kept.qasm"))
    before = set(tmp_path.iterdir())
    export(QuantumLayer(2, 1, 1), tmp_path)
    assert set(tmp_path.iterdir()) == before


def test_no_module_hides_a_public_name():
    modules = {each.name for each in pkgutil.iter_modules(backends.__path__)}
    assert modules.isdisjoint(backends.__all__)
