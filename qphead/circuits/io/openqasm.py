"""Reading OpenQASM 2 and 3, with the limits that Qiskit's readers do not set."""

import io
import json
import os
import re
from contextlib import redirect_stderr
from pathlib import Path

from qiskit import QuantumCircuit, qasm2
from qiskit.circuit.library import IGate

from qphead.circuits.ansatze import MAX_QUBITS
from qphead.circuits.io.qasm3_import import import_qasm3
from qphead.circuits.rewrite.definitions import check_expansion

MAX_BYTES = 2**24
MAX_INCLUDES = 100

_BUILT_IN = ("qelib1.inc", "stdgates.inc")
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_INCLUDES = re.compile(r"""\binclude\s*["']([^"'\n]*)["']\s*;""")
_REGISTERS = {
    kind: re.compile(rf"\b(?:{old}\s+\w+\s*\[([^][]*)|{new}\s*\[([^][]*)\]\s*\w)")
    for kind, old, new in (("qubits", "qreg", "qubit"), ("classical bits", "creg", "bit"))
}
# OpenQASM 3 also has physical qubits such as $5, and modifiers that add controls.
_WIDTHS = re.compile(r"\$(\d+)|\b(?:neg)?ctrl\s*\(([^()]*)")
_GATES = re.compile(r"\bgate\s+(\w+)")
# PennyLane writes OpenQASM 3's gphase into OpenQASM 2, where a global phase has no meaning.
_PHASES = re.compile(r"(?:\bif\s*\([^()]*\)\s*)?\bgphase\s*\([^;{}]*\)[\w\s,\[\]]*;")
_BRAKET_PRAGMA = re.compile(r"\bpragma\s+braket\b")
# Qiskit writes gates such as sx and rzz without defining them. Its u0(n) would be n idle gates.
_EXTRA_GATES = [
    *(each for each in qasm2.LEGACY_CUSTOM_INSTRUCTIONS if each.name != "u0"),
    qasm2.CustomInstruction("u0", 1, 1, lambda _: IGate(), builtin=True),
]


def from_qasm(content: bytes, folder: Path) -> QuantumCircuit:
    """Return the circuit of a file in ``folder``, or raise ``ValueError``."""
    code = _code(content)
    if not re.search(r"\b(OPENQASM|qreg|qubit|include)\b", code):
        raise ValueError("Not a circuit: OpenQASM 2, OpenQASM 3 or QPY is needed.")
    code = _with_includes(code, folder, sizes=[])
    header = re.match(r"\s*OPENQASM\s+(\d+)", code, re.IGNORECASE)
    version = header[1] if header else "2" if "qelib1.inc" in code else "3"
    _check_widths(code, version)
    _check_definitions(code)
    complaints = io.StringIO()
    try:
        if version == "2":
            return _from_qasm2(code)
        # The lexer prints its errors to standard error.
        with redirect_stderr(complaints):
            return import_qasm3(code)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # The importers let errors of many kinds through, and panics.
        cause = complaints.getvalue().partition("\n")[0] or _cause(error)
        if version != "2" and _is_braket(code, cause):
            raise ValueError(
                f"Not standard OpenQASM 3: {cause.rstrip('.')}. Amazon Braket's dialect has its "
                "own gates, such as cnot, and its own pragmas. Convert such a circuit to Qiskit "
                'and save it from there. For the standard gates, add include "stdgates.inc";'
            ) from None
        raise ValueError(f"Not valid OpenQASM {version}: {cause}") from None


def _is_braket(code: str, cause: str) -> bool:
    """Whether a refused file has Braket's pragmas, or uses gates and includes none."""
    undefined = "stdgates.inc" not in code and re.search(r"gate '\w+' is not defined", cause)
    return bool(undefined or _BRAKET_PRAGMA.search(code))


def _code(content: bytes) -> str:
    """Return the text without its comments, each line where it was."""
    # Bytes that are not Unicode do no harm in a comment, and are a syntax error elsewhere.
    text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace").read()
    return _COMMENTS.sub(_blank, text)


def _blank(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n") or " "


def _with_includes(code: str, folder: Path, sizes: list[int]) -> str:
    """Put each included file on the line that includes it, to be decoded and checked likewise."""

    def included(statement: re.Match[str]) -> str:
        if statement[1] in _BUILT_IN:
            return statement[0]
        path = folder / statement[1]
        if Path(statement[1]).anchor or Path(os.path.normpath(statement[1])).parts[:1] == ("..",):
            raise ValueError(
                f"An included file must be in the circuit's folder or below it, but "
                f"{statement[1]!r} is not. Copy it there, and include it by its relative path."
            )
        if not path.is_file() and statement[1].startswith("hqslib"):
            raise ValueError(
                f"Standard OpenQASM is needed, but this includes {statement[1]!r}, the gates of "
                "Quantinuum's dialect. Export the circuit again with the header qelib1."
            )
        if not path.is_file():
            raise ValueError(f"It includes {statement[1]!r}, but there is no file {path}.")
        sizes.append(path.stat().st_size)
        if len(sizes) > MAX_INCLUDES or sum(sizes) > MAX_BYTES:
            raise ValueError(
                f"It may include {MAX_INCLUDES} files and {MAX_BYTES >> 20} MiB, but includes "
                "more, or includes itself."
            )
        return _with_includes(_code(path.read_bytes()), folder, sizes).replace("\n", " ")

    return _INCLUDES.sub(included, code)


def _check_widths(code: str, version: str) -> None:
    widths = {kind: sum(map(_size, each.finditer(code))) for kind, each in _REGISTERS.items()}
    if version != "2":
        widths["qubits"] = max([widths["qubits"], *map(_size, _WIDTHS.finditer(code))])
    for kind, width in widths.items():
        if width > MAX_QUBITS:
            raise ValueError(f"A circuit may have {MAX_QUBITS:,} {kind}, but this has {width:,}.")


def _size(found: re.Match[str]) -> int:
    text = found[1] or found[2] or ""
    if not re.fullmatch(r"\s*\d+(_\d+)*\s*", text):
        raise ValueError(f"A number of bits must be written in digits, but one is {text[:40]!r}.")
    return int(text)


def _check_definitions(code: str) -> None:
    """Count what the file's own gates expand to. A few lines can define billions of gates."""
    sizes: dict[str, int] = {}
    depths: dict[str, int] = {}
    outside, *parts = _GATES.split(code)
    rests = [outside]
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        body, _, rest = text.partition("{")[2].partition("}")
        called = [word for word in re.findall(r"\w+", body) if word in sizes]
        sizes[name] = body.count(";") + sum(sizes[each] for each in called)
        depths[name] = 1 + max((depths[each] for each in called), default=0)
        check_expansion(sizes[name], depths[name])
        rests.append(rest)
    if sizes:
        check_expansion(sum(sizes.get(word, 0) for word in re.findall(r"\w+", " ".join(rests))), 0)


def _from_qasm2(code: str) -> QuantumCircuit:
    defined = set(_GATES.findall(code))
    return qasm2.loads(
        code if "gphase" in defined else _PHASES.sub(_blank, code),
        include_path=(),
        custom_instructions=[each for each in _EXTRA_GATES if each.name not in defined],
        custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL,
    )


def _cause(error: BaseException) -> str:
    """Return an error's message. A syntax error in OpenQASM 3 has none, but holds its token."""
    for held in getattr(error.__cause__, "args", ()):
        if token := getattr(held, "offendingToken", None):
            return f"line {token.line}: unexpected {token.text!r}."
    return str(getattr(error, "message", error)) or type(error).__name__
