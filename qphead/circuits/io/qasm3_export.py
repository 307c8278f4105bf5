"""Write OpenQASM 3 with only the functions that its specification has.

Qiskit's exporter writes ``acos``, ``abs`` and other names that the language lacks.
"""

import math
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterExpression
from sympy.printing.str import StrPrinter

from qphead.circuits.rewrite.translation import as_sympy

# All are in OpenQASM's stdgates.inc, so no file needs a gate definition.
GATES = ["rx", "ry", "rz", "p", "x", "y", "z", "h", "s", "sdg", "sx", "cx", "cz", "swap"]

# By SymPy's names. Angles are real, so each is its own conjugate and its own real part.
_FUNCTIONS = {
    **{name: name + "({0})" for name in ("sin", "cos", "tan", "exp", "log")},
    **{f"a{name}": f"arc{name}" + "({0})" for name in ("sin", "cos", "tan")},
    "Abs": "sqrt(({0})**2)",
    "sign": "(float({0} > 0) - float({0} < 0))",
    "conjugate": "({0})",
    "re": "({0})",
    "im": "0.0",
}


def to_qasm3(circuit: QuantumCircuit) -> str:
    """Return the program of a circuit of ``GATES`` and measurements, without its global phase."""
    lines = [
        "OPENQASM 3.0",
        'include "stdgates.inc"',
        *(f"input float[64] {each.name}" for each in circuit.parameters),
        f"bit[{circuit.num_clbits}] bits",
        f"qubit[{circuit.num_qubits}] q",
    ]
    for each in circuit.data:
        qubits = ", ".join(f"q[{circuit.find_bit(qubit).index}]" for qubit in each.qubits)
        angles = f"({', '.join(map(_angle, each.params))})" if each.params else ""
        result = "".join(f"bits[{circuit.find_bit(bit).index}] = " for bit in each.clbits)
        lines.append(f"{result}{each.name}{angles} {qubits}")
    return "".join(f"{line};\n" for line in lines)


def _angle(value: ParameterExpression | float) -> str:
    if isinstance(value, Parameter):
        return value.name
    if isinstance(value, ParameterExpression):
        return _Printer().doprint(as_sympy(value))
    return _number(value)


def _number(value: Any) -> str:
    """Write all digits, and never an integer, since OpenQASM takes 1/2 for 0."""
    number = complex(value)
    if number.imag or not math.isfinite(number.real):
        raise ValueError(
            f"An exported angle must be real and finite, but one is {value}. Look for a weight "
            "or a feature outside the domain of a function such as arcsin or log."
        )
    return repr(number.real)


class _Printer(StrPrinter):
    def _print(self, node: Any, **options: Any) -> str:
        if node.is_number:
            return _number(node)
        if not node.is_Function:
            return super()._print(node, **options)
        if (pattern := _FUNCTIONS.get(type(node).__name__)) is None:
            raise ValueError(
                f"OpenQASM 3 has no function for the angle {node}. Pass a sample to export, so "
                "that every angle is a number."
            )
        return pattern.format(self._print(node.args[0]))
