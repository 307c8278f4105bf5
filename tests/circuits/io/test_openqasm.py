"""What OpenQASM files mean: the order of parameters, angles, phases, resets and dialects."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.quantum_info import Operator, Statevector

from qphead import QuantumLayer
from qphead.diagnostics import gradient_variance, inert_parameters, read_circuits

HEADER_2 = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
HEADER_3 = 'OPENQASM 3;\ninclude "stdgates.inc";\n'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("openqasm") / "circuit.qasm"

    def read(text):
        path.write_text(text, "utf-8")
        return read_circuits(path)[0]

    return read


def one_qubit_each(names):
    inputs = "".join(f"input float {name};" for name in names)
    gates = [f"ry({name}) q[{index}];" for index, name in enumerate(names)]
    return f"{HEADER_3}{inputs} qubit[{len(names)}] q; {''.join(reversed(gates))}"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([f"_θ_{k}_" for k in range(12)], [f"θ[{k}]" for k in range(12)]),
        (["bias", "w9", "w10"], ["bias", "w[9]", "w[10]"]),
        (["x0", "x1", "theta"], ["0_x0", "1_x1", "2_theta"]),
        (["alpha", "w_0", "w_1"], ["alpha", "w_0", "w_1"]),
    ],
)
def test_weights_follow_the_declarations(read, names, expected):
    circuit = read(one_qubit_each(names))
    layer, angles = QuantumLayer.from_circuit(circuit), torch.linspace(0.1, 3, len(names))
    layer.load_state_dict({"weight": angles})
    torch.testing.assert_close(layer(), angles.cos(), atol=1e-5, rtol=0)
    assert list(gradient_variance(circuit, num_samples=2).parameters) == expected
    assert inert_parameters(circuit, ["I" * (len(names) - 1) + "Z"]).names == tuple(expected[1:])


@given(st.lists(st.from_regex(r"_?[wWθ][Aa_]?(0|1|01|2|10)?_?", fullmatch=True), unique=True))
def test_any_names_are_bound_in_the_declared_order(read, names):
    circuit = read(one_qubit_each(["v", *names][::-1]))
    bound = circuit.assign_parameters(range(len(names) + 1))
    assert [each.params[0] for each in reversed(bound.data)] == list(range(len(names) + 1))


def test_qiskits_export_gives_the_layer_that_the_circuit_gives(read):
    circuit = z_feature_map(3).compose(real_amplitudes(3, reps=3))
    first, second = (
        QuantumLayer.from_circuit(each, each.parameters[:3], seed=0)
        for each in (circuit, read(qasm3.dumps(circuit)))
    )
    x = torch.rand(4, 3)
    torch.testing.assert_close(second(x), first(x))


def test_an_unused_input_keeps_its_place(read):
    circuit = read(HEADER_3 + "input float b; input float a; qubit q; ry(a) q;")
    assert inert_parameters(circuit).indices == (0,)


@pytest.mark.parametrize("call", ["g(0.3, 1.1) q;", "g(phi, theta) q;", "twice(phi, theta) q;"])
def test_a_gates_arguments_follow_its_definition(read, call):
    circuit = read(
        HEADER_3 + "gate g(theta, phi) a { rx(theta) a; rz(phi) a; }"
        "gate twice(phi, theta) a { g(phi, 0) a; g(0, theta) a; }"
        f"input float phi; input float theta; qubit q; {call}"
    )
    expected = QuantumCircuit(1)
    expected.rx(0.3, 0)
    expected.rz(1.1, 0)
    assert Operator(circuit.assign_parameters([0.3, 1.1])) == Operator(expected)


def test_qiskits_export_of_a_gate_with_twelve_arguments(read):
    inner = real_amplitudes(3, reps=3)
    circuit, values = QuantumCircuit(3), np.linspace(0, 3, 12)
    circuit.append(inner.to_gate(), range(3))
    found = read(qasm3.dumps(circuit)).assign_parameters(values)
    assert Operator(found).equiv(inner.assign_parameters(values))


@pytest.mark.parametrize("a", ["0.4", "a"])
@pytest.mark.parametrize(
    ("angle", "expected"),
    [
        ("arccos({0}) + 2 * acos({0})", 3 * math.acos(0.4)),
        ("sqrt({0}) * exp(-{0}**2)", math.sqrt(0.4) * math.exp(-0.16)),
        ("pi / 2**3 + 2**-1 + 1 / {0}", math.pi / 8 + 3),
        ("abs(-{0}) * sign({0} - 1) + conj({0} * {0})", -0.24),
        ("float({0} > 0.1) + 2 * float({0} < 0.4) + float(1) / 2", 1.5),
    ],
)
def test_angles_may_use_functions_and_powers(read, angle, expected, a):
    body = angle.format(a)
    circuit = read(
        HEADER_3 + f"gate g(a) r {{ p({body}) r; }} input float a; qubit q; g(a) q; p({body}) q;"
    )
    phase = Operator(circuit.assign_parameters([0.4])).data[1, 1]
    assert phase == pytest.approx(np.exp(2j * expected))


@pytest.mark.parametrize(
    ("gates", "diagonal"),
    [
        ("gphase(a);", [1, 1, 1, 1]),
        ("gphase(a) q[0], q[1];", [1, 1, 1, 1]),
        ("inv @ gphase(a) q;", [-1, -1, -1, -1]),
        ("ctrl @ gphase(a) q[0];", [0, 1, 0, 1]),
        ("ctrl @ gphase(a) q[0], q[1];", [0, 1, 0, 1]),
        ("negctrl @ gphase(a) q[1];", [1, 1, 0, 0]),
        ("ctrl(2) @ gphase(a) q[0], q[1];", [0, 0, 0, 1]),
        ("gate g(b) r { gphase(b); } ctrl @ g(a) q[1], q[0];", [0, 0, 1, 1]),
    ],
)
def test_gphase_in_openqasm_3(read, gates, diagonal):
    circuit = read(f"{HEADER_3} input float a; qubit[2] q; {gates}").assign_parameters([0.7])
    assert Operator(circuit) == Operator(np.diag(np.exp(0.7j * np.array(diagonal))))


def test_a_files_own_gphase_is_a_gate(read):
    circuit = read(HEADER_2 + "gate gphase(a) r { rx(a) r; } qreg q[1]; gphase(pi) q[0];")
    assert Operator(circuit).equiv(Operator.from_label("X"))


@pytest.mark.parametrize(
    "gates",
    [
        lambda: qml.AmplitudeEmbedding(np.arange(8) - 2.5, range(3), normalize=True),
        lambda: qml.AmplitudeEmbedding(np.arange(8) - 2.5j, range(3), normalize=True),
        lambda: qml.StronglyEntanglingLayers(torch.linspace(0, 5, 18).view(2, 3, 3), range(3)),
        lambda: qml.IQPEmbedding([0.3, 1, 2], range(3)),
        lambda: (qml.SX(0), qml.GlobalPhase(0.2), qml.IsingXY(0.4, [0, 2]), qml.ISWAP([0, 1])),
        lambda: (qml.Hadamard(0), qml.ctrl(qml.GlobalPhase(0.3), 0), qml.QFT(range(3))),
    ],
)
def test_pennylanes_export_gives_pennylanes_values(read, gates):
    @qml.qnode(qml.device("default.qubit", wires=3))
    def node():
        for wire in range(3):
            qml.Identity(wire)
        gates()
        qml.BasicEntanglerLayers([[0.3, 0.9, 2.0]], range(3))
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    layer = QuantumLayer.from_circuit(read(qml.to_openqasm(node)()))
    assert layer().tolist() == pytest.approx(list(map(float, node())), abs=1e-5)


@pytest.mark.parametrize("start", [HEADER_2 + "qreg q[2];", HEADER_3 + "qubit[2] q;"])
def test_a_file_may_reset_qubits(read, start):
    circuit = read(start + "reset q; ry(1) q[0]; barrier q; reset q[1]; cx q[0], q[1];")
    assert QuantumLayer.from_circuit(circuit)().tolist() == pytest.approx([math.cos(1)] * 2)
    circuit = read(start + "x q[0]; cx q[0], q[1]; reset q[1];")
    assert QuantumLayer.from_circuit(circuit)().tolist() == pytest.approx([-1, 1])


@pytest.mark.parametrize("backend", ["exact", "aer"])
def test_a_circuit_may_initialize_fresh_qubits(backend):
    circuit = QuantumCircuit(3)
    circuit.ry(1, 0)
    circuit.initialize([0.6, 0, 0.48j, -0.64], [2, 1])
    circuit.cx(0, 1)
    layer = QuantumLayer.from_circuit(circuit, backend=backend)
    expected = [Statevector(circuit).expectation_value(each).real for each in layer.observables]
    assert layer().tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("OPENQASM 3.0; bit[2] b; qubit[2] q; h q[0]; cnot q[0], q[1];", "'h' is not.*Braket"),
        ("OPENQASM 3.0; qubit[1] q;\n#pragma braket result expectation z(q[0])\n", "Braket"),
        ('OPENQASM 2.0; include "hqslib1.inc"; qreg q[1]; U1q(1, 0) q[0];', "Quantinuum"),
        (HEADER_3 + "qubit[2] q; cnot q[0], q[1];", "valid OpenQASM 3: .*'cnot'"),
        (HEADER_3 + "qubit q; rx(sinh(1)) q;", "may use sqrt.*'sinh'"),
        (HEADER_3 + "qubit q; rx(9**9**9**9) q;", "range"),
        (HEADER_2 + "qreg q[1];\ngphase(1)\nq[0];\nnope q[0];", "6,.*'nope'"),
    ],
)
def test_a_refusal_names_its_cause(read, text, reason):
    with pytest.raises(ValueError, match=reason):
        read(text)


def test_an_include_stays_inside_the_circuits_folder(tmp_path):
    (tmp_path / "in" / "lib").mkdir(parents=True)
    for name in ("private.inc", "in/lib/gates.inc"):
        (tmp_path / name).write_text("x q[0];")
    path = tmp_path / "in" / "circuit.qasm"
    path.write_text(f'{HEADER_2} qreg q[1]; include "lib/gates.inc";')
    assert read_circuits(path)[0].count_ops() == {"x": 1}
    for name in ("../private.inc", "lib/../../private.inc", tmp_path / "private.inc"):
        path.write_text(f'{HEADER_2} qreg q[1]; include "{name}";')
        with pytest.raises(ValueError, match="in the circuit's folder"):
            read_circuits(path)
