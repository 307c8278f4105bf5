"""Translate a circuit into basis gates, and its angles into SymPy expressions."""

from collections.abc import Sequence
from typing import Any

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterExpression
from qiskit.transpiler import TranspilerError

from qphead.circuits.rewrite.definitions import expanded


def as_sympy(angle: ParameterExpression) -> Any:
    """Return ``angle`` as a SymPy expression, whose symbols have the parameters' names."""
    # An expression such as 0·a + b still lists both parameters, and Qiskit's own conversion picks
    # one of them at random. It reads the negative correctly.
    return -(-angle).sympify() if angle.is_symbol() else angle.sympify()


def in_basis(circuit: QuantumCircuit, basis: Sequence[str]) -> QuantumCircuit:
    """Return the same unitary in the standard gates ``basis``, with nothing optimised."""
    plain = expanded(circuit)
    if plain.count_ops().keys() <= set(basis):
        return plain
    try:
        return transpile(
            plain, basis_gates=basis, optimization_level=0, qubits_initially_zero=False
        )
    except TranspilerError as error:
        raise ValueError(f"The circuit has a gate with no definition: {error}") from None
