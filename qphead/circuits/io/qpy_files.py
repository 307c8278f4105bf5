"""Circuits as QPY, Qiskit's binary format."""

import io
import struct
from collections.abc import Sequence

from qiskit import QuantumCircuit, qpy

from qphead.circuits.ansatze import MAX_QUBITS

QPY_MAGIC = b"QISKIT"
# Older formats store expressions for SymPy or SymEngine to parse, which has let a file run code
# (CVE-2025-2000). Later ones hold numbers, opcodes and the names of Qiskit's own classes.
OLDEST_QPY = 13
# The versions whose headers are known here. From 16 on, a table gives the start of each circuit.
_KNOWN_HEADERS = range(OLDEST_QPY, 19)
_FILE_HEADER, _CIRCUIT_WIDTHS = struct.Struct("!6xB3xQ2x"), struct.Struct("!5xII")


def to_qpy(circuits: Sequence[QuantumCircuit]) -> bytes:
    """Return the content of a QPY file."""
    buffer = io.BytesIO()
    qpy.dump(list(circuits), buffer)
    return buffer.getvalue()


def from_qpy(content: bytes) -> list[QuantumCircuit]:
    """Return the circuits of an untrusted QPY file, or raise ``ValueError``."""
    version = content[len(QPY_MAGIC) :][:1]
    if version and version[0] < OLDEST_QPY:
        raise ValueError(
            f"QPY must have format version {OLDEST_QPY} or later to be read safely, but this has "
            f"{version[0]}. If you trust it, load it with qiskit.qpy and dump it again."
        )
    if (width := _stated_width(content)) > MAX_QUBITS:
        raise ValueError(
            f"A circuit may have {MAX_QUBITS:,} qubits or bits, but one has {width:,}."
        )
    try:
        circuits = qpy.load(io.BytesIO(content))
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic of Qiskit's Rust reader is not an Exception.
        cause = str(getattr(error, "message", error)) or type(error).__name__
        # It may quote the file's bytes as characters that do not exist.
        cause = cause.encode(errors="replace").decode(errors="replace")
        raise ValueError(f"Damaged, cut off or too new for this Qiskit: {cause}") from None
    if not circuits:
        raise ValueError("The QPY file holds no circuit.")
    return circuits


def _stated_width(content: bytes) -> int:
    """Return the most qubits or bits that a header claims, before Qiskit allocates them."""
    try:
        version, count = _FILE_HEADER.unpack_from(content)
        if version not in _KNOWN_HEADERS:
            return 0
        start = _FILE_HEADER.size
        starts = struct.unpack_from(f"!{count}Q", content, start) if version >= 16 else [start]
        return max((max(_CIRCUIT_WIDTHS.unpack_from(content, at)) for at in starts), default=0)
    except (struct.error, OverflowError):  # Qiskit's reader refuses such a file itself.
        return 0
