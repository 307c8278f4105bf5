"""Find the qubits and gates that matter in a circuit, and cut the circuit down to them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import Qubit

_DIAGONAL = frozenset({"z", "s", "sdg", "t", "tdg", "rz", "p", "cz", "cp", "crz", "rzz"})


class LightCone(NamedTuple):
    """The part of a circuit that some products of Z depend on.

    Attributes:
        circuit: The gates, on as few qubits as they need.
        terms: The products that it gives, by their places in the list that was asked for.
        supports: The qubits of each of those products, numbered as in ``circuit``.
    """

    circuit: QuantumCircuit
    terms: list[int]
    supports: list[list[int]]


def active_qubits(circuit: QuantumCircuit) -> set[int]:
    """Return the qubits that an instruction touches."""
    used = {qubit for instruction in circuit.data for qubit in instruction.qubits}
    return {index for index, qubit in enumerate(circuit.qubits) if qubit in used}


def on_qubits(circuit: QuantumCircuit, qubits: Iterable[int]) -> QuantumCircuit:
    """Return the circuit on ``qubits`` alone, in that order. They must include the active ones."""
    places = {circuit.qubits[index]: place for place, index in enumerate(qubits)}
    result = QuantumCircuit(len(places), name=circuit.name, global_phase=circuit.global_phase)
    result.add_bits(circuit.clbits)
    for each in circuit.data:
        result.append(each.operation, [places[qubit] for qubit in each.qubits], each.clbits)
    return result


def light_cones(
    circuit: QuantumCircuit, supports: Sequence[Sequence[int]], max_qubits: int
) -> Iterator[LightCone]:
    """Yield parts of ``circuit`` that give the mean product of Z on each of ``supports``.

    That is one part for all of them if it has at most ``max_qubits``, and otherwise one for each,
    however wide. Measurements must come last, and are left out.
    """
    joint = _light_cone(circuit, dict(enumerate(supports)))
    if joint.circuit.num_qubits <= max_qubits or len(supports) == 1:
        yield joint
    else:
        yield from (_light_cone(circuit, {term: on}) for term, on in enumerate(supports))


def _light_cone(circuit: QuantumCircuit, supports: dict[int, Sequence[int]]) -> LightCone:
    reached = {circuit.qubits[qubit] for on in supports.values() for qubit in on}
    # On these, a later gate does not commute with Z. Elsewhere a diagonal gate changes nothing.
    mixed: set[Qubit] = set()
    kept = []
    for each in reversed(circuit.data):
        diagonal = each.is_standard_gate() and each.name in _DIAGONAL
        if each.name != "measure" and not (mixed if diagonal else reached).isdisjoint(each.qubits):
            kept.append(each)
            reached.update(each.qubits)
            mixed.update(() if diagonal else each.qubits)
    qubits = [index for index, qubit in enumerate(circuit.qubits) if qubit in reached] or [0]
    cone = QuantumCircuit.from_instructions(reversed(kept), qubits=circuit.qubits)
    renumbered = [[qubits.index(qubit) for qubit in on] for on in supports.values()]
    return LightCone(on_qubits(cone, qubits), list(supports), renumbered)


def set_bits(mask: int) -> list[int]:
    """Return the positions of the bits that are 1, lowest first."""
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]
