"""The user's own circuit as a setting, which a run folder stores as a QPY file."""

from pathlib import Path
from typing import Self

from qiskit import QuantumCircuit

from qphead.circuits.io.qpy_files import from_qpy, to_qpy
from qphead.diagnostics.circuit_files import read_circuits
from qphead.experiments.config.own.versions import Versioned, version_of


class OwnCircuit(Versioned):
    """A circuit with its QPY form, from which it is read so that it equals the stored one."""

    name = "circuit"

    def __init__(self, qpy: bytes) -> None:
        self.qpy, self.circuit = qpy, from_qpy(qpy)[0]
        self.version = version_of(self.circuit)

    @classmethod
    def of(cls, source: QuantumCircuit | str) -> Self:
        """Take a circuit, or the path of an OpenQASM or QPY file that holds one."""
        if isinstance(source, str):
            if not Path(source).expanduser().is_file():
                raise ValueError(f"{source} does not exist. Give the path of a circuit file.")
            circuits = read_circuits(source)
            if len(circuits) > 1:
                raise ValueError(f"A head has one circuit, but {source} holds {len(circuits)}.")
            source = circuits[0]
        return cls(to_qpy([source]))
