"""Find qiskit-machine-learning's ``raw_feature_vector`` in a circuit, and take it out."""

from typing import NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Instruction, Parameter, ParameterExpression

from qphead.circuits.rewrite.definitions import instructions


class FeatureVector(NamedTuple):
    """A ``raw_feature_vector``, and the circuit that follows it.

    Attributes:
        qubits: Its qubits, the lowest bit of an amplitude's index first.
        places: The amplitude that each of its parameters sets. The other amplitudes are 0.
        rest: The circuit without it.
    """

    qubits: tuple[int, ...]
    places: dict[Parameter, int]
    rest: QuantumCircuit


def leading_feature_vector(circuit: QuantumCircuit) -> FeatureVector | None:
    """Return the circuit's ``raw_feature_vector``, or ``None`` if it has no unbound one."""
    if not isinstance(circuit, QuantumCircuit) or not any(
        _is_vector(each) or _may_hold_one(each) for each in circuit.data
    ):
        return None
    rest, found, used = circuit.copy_empty_like(), None, set[int]()
    for each, qubits in instructions(circuit, lambda each: not _may_hold_one(each)):
        if not _is_vector(each):
            rest.append(each.operation, qubits, each.clbits)
            used.update(() if each.name in ("reset", "delay") else qubits)
        elif found or used.intersection(qubits):
            fault = "has two" if found else f"uses qubit {min(used.intersection(qubits))} before it"
            raise ValueError(
                "A circuit may have one raw_feature_vector, which loads amplitudes before any "
                f"gate on its qubits, but this one {fault}."
            )
        else:
            # Its qubits are still |0⟩, and their resets must not come to follow it.
            loaded = {rest.qubits[qubit] for qubit in qubits}
            rest.data = [earlier for earlier in rest.data if loaded.isdisjoint(earlier.qubits)]
            found = FeatureVector(qubits, _places(each.params), rest)
    return found


def _is_vector(instruction: CircuitInstruction) -> bool:
    return instruction.name == "ParameterizedInitialize" and instruction.is_parameterized()


def _may_hold_one(instruction: CircuitInstruction) -> bool:
    """Whether it is a parameterised circuit that was appended as one instruction."""
    if instruction.is_standard_gate() or instruction.clbits:
        return False
    return type(instruction.operation) is Instruction and instruction.is_parameterized()


def _places(amplitudes: list[ParameterExpression | complex]) -> dict[Parameter, int]:
    places: dict[Parameter, int] = {}
    for place, value in enumerate(amplitudes):
        if isinstance(value, Parameter) and value not in places:
            places[value] = place
        elif value != 0:
            raise ValueError(
                "Each amplitude of a raw_feature_vector must be a parameter of its own, or 0, but "
                f"amplitude {place} is {value}. Compute the amplitudes in front of the layer."
            )
    return places
