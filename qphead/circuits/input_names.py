"""Finding a circuit's input parameters by name, as ``--inputs`` gives them."""

import re

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

# An element of the vector x: in Qiskit, in the OpenQASM 3 that Qiskit writes, and as typed by hand.
_ELEMENTS = (r"{}\[(\d+)\]", r"_+{}_(\d+)_", r"{}_(\d+)", r"{}(\d+)")
# The OpenQASM reader numbers names that would otherwise not sort as they were declared.
_POSITION = re.compile(r"^\d+_")


def input_parameters(circuit: QuantumCircuit, names: str) -> list[Parameter]:
    """Return the parameters with these comma-separated names; a vector's name gives all of it."""
    found: list[Parameter] = []
    for name, named in parameters_by_name(circuit, names).items():
        if not named:
            problem = f"has no parameter or vector {name!r}" if names else "needs its inputs named"
            known = ", ".join([*parameter_groups(circuit)][:20])
            advice = f"Give --inputs those that take the features, from {known}."
            if not known:
                advice = "It has no parameters at all. OpenQASM 2 cannot hold any; use 3, or QPY."
            raise ValueError(f"The circuit {problem}. {advice}")
        found += named
    return list(dict.fromkeys(found))


def parameters_by_name(circuit: QuantumCircuit, names: str) -> dict[str, list[Parameter]]:
    """Return what each of the comma-separated names stands for, which may be nothing."""
    present = {_POSITION.sub("", each.name): each for each in circuit.parameters}
    if len(present) < circuit.num_parameters:
        present = {}
    present |= {each.name: each for each in circuit.parameters}
    listed = [names] if names in present else map(str.strip, names.split(","))
    return {n: [present[n]] if n in present else _elements(n, present) for n in listed}


def parameter_groups(circuit: QuantumCircuit) -> dict[str, list[Parameter]]:
    """Return the parameters under the names of their vectors, and single ones under their own."""
    groups: dict[str, list[Parameter]] = {}
    for each in circuit.parameters:
        name = _POSITION.sub("", each.name)
        matches = (re.fullmatch(pattern.format("(.+?)"), name) for pattern in _ELEMENTS)
        match = next(filter(None, matches), None)
        groups.setdefault(match[1] if match else name, []).append(each)
    return groups


def _elements(name: str, present: dict[str, Parameter]) -> list[Parameter]:
    for pattern in _ELEMENTS:
        matches = (re.fullmatch(pattern.format(re.escape(name)), each) for each in present)
        if found := sorted(filter(None, matches), key=lambda match: int(match[1])):
            return [present[match[0]] for match in found]
    return []
