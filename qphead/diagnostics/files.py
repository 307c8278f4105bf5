"""Reading circuits from OpenQASM 2, OpenQASM 3 and QPY files."""

import gzip
import io
import json
import re
import zlib
from contextlib import redirect_stderr
from pathlib import Path

from qiskit import QuantumCircuit, qasm2, qasm3, qpy

from qphead.circuits.ansatze import MAX_QUBITS
from qphead.diagnostics.results import printable

MAX_BYTES = 2**24
# Older formats store expressions for SymPy or SymEngine to parse, which has let a file run code
# (CVE-2025-2000). Later ones hold numbers, opcodes and the names of Qiskit's own classes.
OLDEST_QPY = 13

_QPY_MAGIC = b"QISKIT"
_GZIP_MAGIC = b"\x1f\x8b"
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_WIDTHS = re.compile(r"(?:\b[qc]reg\s+\w+\s*\[|\b(?:qu)?bit\s*\[|\$)\s*(\d+)")


def read_circuits(path: str | Path) -> list[QuantumCircuit]:
    """Return the circuits in a file, which may be gzipped. Its content tells the format.

    OpenQASM holds one circuit, and QPY any number. No code in the file is run.
    """
    path = Path(path).expanduser()
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if content.startswith(_GZIP_MAGIC):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"A circuit file may hold {MAX_BYTES >> 20} MiB, but this has more.")
        if content.startswith(_QPY_MAGIC):
            return _from_qpy(content)
        return [_from_qasm(content, path.parent)]
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(printable(f"{path}: {error}")) from None


def _from_qpy(content: bytes) -> list[QuantumCircuit]:
    version = content[len(_QPY_MAGIC) :][:1]
    if version and version[0] < OLDEST_QPY:
        raise ValueError(
            f"QPY must have format version {OLDEST_QPY} or later to be read safely, but this has "
            f"{version[0]}. If you trust it, load it with qiskit.qpy and dump it again."
        )
    try:
        circuits = qpy.load(io.BytesIO(content))
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic of Qiskit's Rust reader is not an Exception.
        raise ValueError(f"Damaged, cut off or too new for this Qiskit: {_cause(error)}") from None
    if not circuits:
        raise ValueError("The QPY file holds no circuit.")
    return circuits


def _from_qasm(content: bytes, folder: Path) -> QuantumCircuit:
    # Bytes that are not Unicode do no harm in a comment, and are a syntax error elsewhere.
    text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace").read()
    code = _COMMENTS.sub(lambda comment: "\n" * comment[0].count("\n") or " ", text)
    if not re.search(r"\b(OPENQASM|qreg|qubit|include)\b", code):
        raise ValueError("Not a circuit: OpenQASM 2, OpenQASM 3 or QPY is needed.")
    if (widest := max(map(int, _WIDTHS.findall(code)), default=0)) > MAX_QUBITS:
        raise ValueError(f"A register may have {MAX_QUBITS:,} bits, but one has {widest:,}.")
    header = re.match(r"\s*OPENQASM\s+(\d+)", code, re.IGNORECASE)
    version = header[1] if header else "2" if "qelib1.inc" in code else "3"
    complaints = io.StringIO()
    try:
        if version == "2":
            return _from_qasm2(code, folder)
        # The lexer prints what it has to say.
        with redirect_stderr(complaints):
            return qasm3.loads(code)
    except Exception as error:  # The importer lets errors of many kinds through.
        cause = complaints.getvalue().partition("\n")[0] or _cause(error)
        raise ValueError(f"Not valid OpenQASM {version}: {cause}") from None


def _from_qasm2(code: str, folder: Path) -> QuantumCircuit:
    # Qiskit writes gates such as sx and rzz without defining them. A file's own definition wins.
    defined = set(re.findall(r"\bgate\s+(\w+)", code))
    known = [each for each in qasm2.LEGACY_CUSTOM_INSTRUCTIONS if each.name not in defined]
    return qasm2.loads(
        code,
        include_path=[folder],
        custom_instructions=known,
        custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL,
    )


def _cause(error: BaseException) -> str:
    """Return an error's message. A syntax error in OpenQASM 3 has none, but holds its token."""
    for held in getattr(error.__cause__, "args", ()):
        if token := getattr(held, "offendingToken", None):
            return f"line {token.line}: unexpected {token.text!r}."
    return str(getattr(error, "message", error)) or type(error).__name__
