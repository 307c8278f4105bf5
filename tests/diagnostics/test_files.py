import gzip
import io

import pytest
from qiskit import qasm2, qasm3, qpy
from qiskit.quantum_info import Operator

from qphead.circuits import strongly_entangling_layers as sel
from qphead.diagnostics import files, read_circuits

CIRCUIT = sel(2, 1)
CIRCUIT.sx(0)
VALUES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
BOUND = CIRCUIT.assign_parameters(VALUES)
HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'


def as_qpy(circuits, **options):
    buffer = io.BytesIO()
    qpy.dump(circuits, buffer, **options)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "circuit.txt"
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


def test_a_files_own_gates_and_includes_are_used(read, tmp_path):
    (tmp_path / "mine.inc").write_text("gate flip a { x a; }")
    text = 'include "mine.inc"; gate sx a { flip a; } qreg q[1]; sx q[0];'
    assert Operator(read(HEADER + text)[0]).equiv(Operator.from_label("X"))


@pytest.mark.parametrize("version", [files.OLDEST_QPY, qpy.QPY_VERSION])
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
        (HEADER + "qreg q[2000000000];", "1,000 bits"),
        ("OPENQASM 3; qubit[2000000000] q;", "1,000 bits"),
        (b"QISKIT\x0c" + as_qpy(CIRCUIT)[7:], "version 13 or later"),
        (b"QISKIT\xff" + as_qpy(CIRCUIT)[7:], "too new"),
        (as_qpy([]), "no circuit"),
        (gzip.compress(as_qpy(CIRCUIT))[:-20], "ended"),
        (gzip.compress(bytes(files.MAX_BYTES + 1), 1), "16 MiB"),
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
