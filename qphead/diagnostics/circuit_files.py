"""Reading circuits from OpenQASM 2, OpenQASM 3 and QPY files."""

import gzip
import io
import zlib
from pathlib import Path

from qiskit import QuantumCircuit

from qphead.circuits.io.openqasm import MAX_BYTES, from_qasm
from qphead.circuits.io.qpy_files import QPY_MAGIC, from_qpy
from qphead.diagnostics.results import printable

_GZIP_MAGIC = b"\x1f\x8b"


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
        if content.startswith(QPY_MAGIC):
            return from_qpy(content)
        return [from_qasm(content, path.parent)]
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(printable(f"{path}: {error}")) from None
