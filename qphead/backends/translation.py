"""Translate circuits and their angles by what they mean, where Qiskit would go by a name."""

from collections.abc import Sequence
from typing import Any

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Gate, ParameterExpression, Qubit
from qiskit.transpiler import TranspilerError

from qphead.circuits.unitary import definition_of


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


def expanded(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return ``circuit`` with each gate that is not a standard one replaced by its definition.

    The transpiler goes by names, and would mistake a user's own "rz" or "cx" for Qiskit's.
    """
    if all(each.is_standard_gate() for each in circuit.data):
        return circuit
    result = circuit.copy_empty_like()
    _append_gates(circuit, circuit.qubits, result)
    return result


def _append_gates(circuit: QuantumCircuit, qubits: Sequence[Qubit], result: QuantumCircuit) -> None:
    places = dict(zip(circuit.qubits, qubits, strict=True))
    for each in circuit.data:
        gate, own = each.operation, [places[qubit] for qubit in each.qubits]
        if each.is_directive():
            continue
        if each.is_standard_gate():
            result.append(gate, own)
        elif (definition := definition_of(gate)) is not None:
            result.global_phase += definition.global_phase
            _append_gates(definition, own, result)
        elif type(gate) is Gate:
            raise ValueError(f"The gate {gate.name!r} has no definition to simulate.")
        else:
            # An abstract operation, such as a Clifford, is left to the transpiler's synthesis.
            result.append(gate, own)
