"""The user's own circuit as a setting, which a run folder stores as a QPY file."""

import re
from pathlib import Path
from typing import Self

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qphead.circuits.io.qpy_files import from_qpy, to_qpy
from qphead.diagnostics.circuit_files import read_circuits
from qphead.experiments.config.own.versions import Versioned, version_of

# An element of the vector x: in Qiskit, in the OpenQASM 3 that Qiskit writes, and as typed by hand.
_ELEMENTS = (r"{}\[(\d+)\]", r"_+{}_(\d+)_", r"{}_(\d+)", r"{}(\d+)")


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


def input_parameters(circuit: QuantumCircuit, names: str) -> list[Parameter]:
    """Return the parameters with these comma-separated names; a vector's name gives all of it."""
    present = {each.name: each for each in circuit.parameters}
    found: list[Parameter] = []
    for name in [names] if names in present else map(str.strip, names.split(",")):
        if not (named := [present[name]] if name in present else _elements(name, present)):
            vectors = dict.fromkeys(re.sub(r"\[\d+\]$|^_+(.*)_\d+_$", r"\1", n) for n in present)
            problem = f"has no parameter or vector {name!r}" if names else "needs its inputs named"
            advice = (
                f"Give --inputs those that take the features, from {', '.join([*vectors][:20])}."
            )
            if not present:
                advice = "It has no parameters at all. OpenQASM 2 cannot hold any; use 3, or QPY."
            raise ValueError(f"The circuit {problem}. {advice}")
        found += named
    return list(dict.fromkeys(found))


def _elements(name: str, present: dict[str, Parameter]) -> list[Parameter]:
    for pattern in _ELEMENTS:
        matches = (re.fullmatch(pattern.format(re.escape(name)), each) for each in present)
        if found := sorted(filter(None, matches), key=lambda match: int(match[1])):
            return [present[match[0]] for match in found]
    return []
