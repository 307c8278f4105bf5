"""Qiskit's OpenQASM 3 importer, with parameters in their declared order and built-in functions."""

import math
import re
from collections.abc import Callable
from typing import Any

import openqasm3
from openqasm3 import ast
from openqasm3.visitor import QASMVisitor
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterExpression, ParameterVector
from qiskit_qasm3_import import types
from qiskit_qasm3_import.converter import ConvertVisitor
from qiskit_qasm3_import.exceptions import raise_from_node
from qiskit_qasm3_import.expression import ValueResolver
from qiskit_qasm3_import.state import State

Typed = tuple[Any, types.Type]


def _sign(value: float) -> int:
    return (value > 0) - (value < 0)


# Each function of a number, and the method of ParameterExpression that does the same.
_FUNCTIONS: dict[str, tuple[Callable[[float], float], str]] = {
    **{name: (getattr(math, name), name) for name in ("sin", "cos", "tan", "exp", "log")},
    **{f"arc{name}": (getattr(math, f"a{name}"), f"arc{name}") for name in ("sin", "cos", "tan")},
    # The specification has none of these names, but Qiskit writes them.
    **{f"a{name}": (getattr(math, f"a{name}"), f"arc{name}") for name in ("sin", "cos", "tan")},
    "abs": (abs, "abs"),
    "sign": (_sign, "sign"),
    "conj": (float, "conjugate"),
}
# Qiskit writes θ[3] as _θ_3_, and people write theta3 or theta_3.
_ELEMENT = re.compile(r"_?(.*?[^\d_])_?(\d{1,6})_?")


def import_qasm3(code: str) -> QuantumCircuit:
    """Return the circuit of a program, with ``parameters`` in the order of its inputs."""
    program = openqasm3.parse(code)
    circuit = _Converter().convert(program, source=code).circuit
    names = [
        each.identifier.name for each in program.statements if isinstance(each, ast.IODeclaration)
    ]
    if [each.name for each in circuit.parameters] == names:
        return circuit
    # Qiskit always sorts a circuit's parameters by name, so only new names can change the order.
    renamed = _as_vectors(names) or map(Parameter, _numbered(names))
    return circuit.assign_parameters(dict(zip(names, renamed, strict=True)))


def _as_vectors(names: list[str]) -> list[Parameter] | None:
    """Return numbered names as elements of vectors, or ``None`` if those sort otherwise too."""
    found = [_ELEMENT.fullmatch(name) for name in names]
    keys = [
        (at[1], int(at[2])) if at else (name, -1) for name, at in zip(names, found, strict=True)
    ]
    last = dict(keys)
    if keys != sorted(set(keys)) or sum(last.values()) > 100 * len(names):
        return None
    vectors = {name: ParameterVector(name, index + 1) for name, index in last.items()}
    return [vectors[name][index] if index >= 0 else Parameter(name) for name, index in keys]


def _numbered(names: list[str]) -> list[str]:
    """Put its position in front of each name, so that the names sort as they are listed."""
    return [f"{index:0{len(str(len(names) - 1))}}_{name}" for index, name in enumerate(names)]


class _Converter(ConvertVisitor):
    def visit_QuantumGateDefinition(self, node: ast.QuantumGateDefinition, context: State) -> State:
        # The importer binds a gate's arguments in alphabetical order, and so would swap the two
        # of g(theta, phi). With the gate's name in them, they cannot clash with a caller's either.
        names = [each.name for each in node.arguments]
        own = [f"{name} of {node.name.name}" for name in _numbered(names)]
        _Renamer(dict(zip(names, own, strict=True))).visit(node)
        return super().visit_QuantumGateDefinition(node, context)

    def visit_QuantumPhase(self, node: ast.QuantumPhase, context: State) -> State:
        # Only the controls matter. The importer refuses the qubits that may follow them.
        controls = [each for each in node.modifiers if each.modifier.name.endswith("ctrl")]
        del node.qubits[sum(getattr(each.argument, "value", 1) for each in controls) :]
        return super().visit_QuantumPhase(node, context)

    def _resolve_generic(self, node: ast.Expression, context: State, strict: bool) -> Typed:
        # Only the angles of gates are resolved leniently.
        return (ValueResolver if strict else _AngleResolver)(context, strict).resolve(node)


class _Renamer(QASMVisitor):
    def __init__(self, names: dict[str, str]) -> None:
        self._names = names

    def visit_Identifier(self, node: ast.Identifier) -> None:
        node.name = self._names.get(node.name, node.name)


class _AngleResolver(ValueResolver):
    """Adds functions, powers, and comparisons that are cast to ``float``."""

    def visit_Identifier(self, node: ast.Identifier) -> Typed:
        value, kind = super().visit_Identifier(node)
        return _real(value) if isinstance(kind, types.Angle) else (value, kind)

    def visit_FunctionCall(self, node: ast.FunctionCall) -> Typed:
        name = node.name.name
        if name not in (*_FUNCTIONS, "sqrt") or len(node.arguments) != 1:
            raise_from_node(
                node,
                f"an angle may use sqrt, {', '.join(_FUNCTIONS)}, each with one argument, but "
                f"this calls '{name}' with {len(node.arguments)}.",
            )
        match node.arguments[0]:
            case argument if name != "sqrt":
                return _real(_apply(name, self._number(argument)))
            # This is how an absolute value is written. As a root it would have no gradient at 0.
            case ast.BinaryExpression(op, base, ast.IntegerLiteral(2)) if op.name == "**":
                return _real(_apply("abs", self._number(base)))
            case argument:
                return _real(_power(self._number(argument), 0.5))

    def visit_BinaryExpression(self, node: ast.BinaryExpression) -> Typed:
        if node.op.name != "**":
            return super().visit_BinaryExpression(node)
        base, exponent = self._number(node.lhs), self._number(node.rhs)
        power = _power(base, exponent)
        if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
            return int(power), types.Int(const=True)
        return _real(power)

    def visit_Cast(self, node: ast.Cast) -> Typed:
        inner = node.argument
        if not isinstance(node.type, ast.FloatType):
            return self.generic_visit(node)
        if not (isinstance(inner, ast.BinaryExpression) and inner.op.name in ("<", ">")):
            return _real(1.0 * self._number(inner))
        excess = self._number(inner.lhs) - self._number(inner.rhs)
        sign = _apply("sign", excess if inner.op.name == ">" else -excess)
        return _real((_apply("abs", sign) + sign) / 2)

    def _number(self, node: ast.Expression) -> Any:
        value, kind = self.visit(node)
        if not isinstance(kind, types.Int | types.Uint | types.Float):
            raise_from_node(node, f"a number is needed, not '{kind.pretty()}'.")
        return value


def _real(value: Any) -> Typed:
    return value, types.Float(const=not isinstance(value, ParameterExpression))


def _apply(name: str, value: Any) -> Any:
    function, method = _FUNCTIONS[name]
    return getattr(value, method)() if isinstance(value, ParameterExpression) else function(value)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, ParameterExpression) or isinstance(exponent, ParameterExpression):
        return base**exponent
    # In floating point, a tower of powers overflows at once instead of filling the memory.
    return math.pow(base, exponent)
