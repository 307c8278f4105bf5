import gzip
import io
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit, qasm2, qasm3, qpy
from qiskit.quantum_info import Operator, random_unitary

from qphead.circuits import strongly_entangling_layers as sel
from qphead.circuits.io.qpy_files import OLDEST_QPY
from qphead.diagnostics import circuit_files, expressibility, read_circuits

CIRCUIT = sel(2, 1)
CIRCUIT.sx(0)
VALUES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
BOUND = CIRCUIT.assign_parameters(VALUES)
HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
HEADER_3 = 'OPENQASM 3;\ninclude "stdgates.inc";\n'


def as_qpy(circuits, **options):
    buffer = io.BytesIO()
    qpy.dump(circuits, buffer, **options)
    return buffer.getvalue()


def nested(depth, calls):
    lines = [f"gate g{k + 1} a {{ {f'g{k} a;' * calls} }}" for k in range(depth)]
    return "\n".join(["qreg q[1]; gate g0 a { h a; }", *lines, f"g{depth} q[0];"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("circuits")


@pytest.fixture(scope="module")
def read(folder):
    def read(content, name="circuit.txt"):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_circuits(path)

    return read


@pytest.mark.parametrize("text", [qasm2.dumps(BOUND), qasm3.dumps(BOUND)], ids=["2", "3"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"// a comment\n{text}".replace("\n", "\r"),
        lambda text: f"\n  // café, not OPENQASM 9\n/* qreg q[99999];\n */{text}  ".encode(
            "latin-1"
        ),
        lambda text: text.partition("\n")[2],
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_openqasm_as_people_save_it(read, text, saved):
    (circuit,) = read(saved(text))
    assert Operator(circuit).equiv(BOUND)


def test_openqasm_3_inputs_are_parameters(read):
    (circuit,) = read(qasm3.dumps(CIRCUIT))
    assert Operator(circuit.assign_parameters(VALUES)).equiv(BOUND)


@pytest.mark.parametrize("header", [HEADER, HEADER_3], ids=["2", "3"])
def test_a_files_own_gates_and_includes_are_used(read, folder, header):
    (folder / "mine.inc").write_text("// mine\r\ngate flip a { x a; }", "utf-16")
    (folder / "half.inc").write_text("s q[0];", "utf-8-sig")
    text = 'include "mine.inc"; gate sxdg a { flip a; } qreg q[1]; sxdg q[0];'
    (circuit,) = read(header + text + 'include "half.inc";' * 2)
    assert Operator(circuit).equiv(Operator.from_label("Y"))


def test_what_only_looks_large_is_read(read):
    (circuit,) = read(HEADER + "qreg qubit[100]; u0(1000000000) qubit[0];" + "h qubit[99];" * 20)
    assert dict(circuit.count_ops()) == {"h": 20, "id": 1}


@pytest.mark.parametrize("version", [OLDEST_QPY, qpy.QPY_VERSION])
def test_qpy_holds_several_circuits(read, version):
    content = as_qpy([CIRCUIT, BOUND], version=version)
    assert read(content) == read(gzip.compress(content)) == [CIRCUIT, BOUND]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "Not a circuit"),
        (b"\x89PNG\r\n\x1a\n\x00\xff", "Not a circuit"),
        (HEADER + "qreg q[1];\nnope q[0];", "OpenQASM 2: .*4,.*'nope'"),
        ("OPENQASM 3;\nqubit q\nreset q;", "OpenQASM 3: .*line 3"),
        ("OPENQASM 3;\nqubit q;\n`", "OpenQASM 3: .*line 3"),
        ("OPENQASM 3;\nqubit q;\nnope q;", "OpenQASM 3: .*nope"),
        (HEADER + "qreg q[2000000000];", "1,000 qubits"),
        ("OPENQASM 3; qubit[2000000000] q;", "1,000 qubits"),
        ("OPENQASM 3; qubit[2_000_000_000] q;", "1,000 qubits"),
        ("OPENQASM 3; qubit[2 * 1000000000] q;", "in digits"),
        (HEADER_3 + "ctrl(2000000000) @ x $0, $1;", "1,000 qubits"),
        (HEADER + "creg a[600]; creg b[600];", "1,000 classical bits"),
        (HEADER + f"qreg q[1]; h q[{10**30}];", "OpenQASM 2"),
        (HEADER + 'include "circuit.txt";', "includes itself"),
        (HEADER + 'include "nope.inc";', "no file .*nope.inc"),
        (HEADER + nested(40, 2), "1,000,000 gates.*hold more"),
        (HEADER_3 + nested(60, 1), "50 deep.*deeper"),
        *((as_qpy(QuantumCircuit(1001), version=v), "1,000 qubits") for v in (13, 16, 18)),
        (b"QISKIT\x0c" + as_qpy(CIRCUIT)[7:], "version 13 or later"),
        (b"QISKIT\xff" + as_qpy(CIRCUIT)[7:], "too new"),
        (as_qpy([]), "no circuit"),
        (gzip.compress(as_qpy(CIRCUIT))[:-20], "ended"),
        (gzip.compress(bytes(circuit_files.MAX_BYTES + 1), 1), "16 MiB"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(read, content, reason, capsys):
    with pytest.raises(ValueError, match=f"circuit.txt: .*{reason}"):
        read(content)
    assert not capsys.readouterr().err


def test_qpy_that_is_cut_off_anywhere_is_refused(read):
    content = as_qpy(CIRCUIT)
    for length in range(6, len(content), 29):
        with pytest.raises(ValueError, match="cut off"):
            read(content[:length])


@given(
    st.sampled_from([qasm2.dumps(BOUND), qasm3.dumps(BOUND)]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r", " \t\n\n", " // é; */\n"]),
    st.sampled_from(["a.qasm", "A.QASM", "A.QPY", "a"]),
)
def test_how_a_file_is_saved_does_not_matter(read, text, encoding, line_end, name):
    (circuit,) = read(text.replace("\n", line_end).encode(encoding), name)
    assert Operator(circuit).equiv(BOUND)


def varied():
    circuit = CIRCUIT.copy()
    circuit.append(BOUND.to_gate(), [1, 0])
    circuit.unitary(random_unitary(2, seed=0), 0)
    circuit.rx(circuit.parameters[0] * 2 + 1, 1)
    return circuit


@settings(max_examples=150)
@given(
    st.sampled_from([qasm2.dumps(BOUND).encode(), qasm3.dumps(CIRCUIT).encode(), as_qpy(varied())]),
    st.randoms(use_true_random=False),
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gives_a_result_or_our_error(read, content, rng):
    at = rng.randrange(len(content))
    damaged = content[:at] + rng.randbytes(1) + content[at + rng.choice([0, 1, 1, 1, 9]) :]
    with suppress(ValueError, MemoryError):
        assert expressibility(read(damaged)[0], num_samples=2, num_bins=2).value >= 0
