"""Find the qubits and gates that matter in a circuit, and cut the circuit down to them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import Qubit
from qiskit.quantum_info import SparsePauliOp

_DIAGONAL = frozenset({"z", "s", "sdg", "t", "tdg", "rz", "p", "cz", "cp", "crz", "rzz"})


class LightCone(NamedTuple):
    """The gates that can affect the expectation values of some products of Z.

    Attributes:
        circuit: The gates, on as few qubits as they need.
        terms: The indices of those products, in the list that was given to `light_cones`.
        supports: The qubits of each of those products, numbered as in ``circuit``.
    """

    circuit: QuantumCircuit
    terms: list[int]
    supports: list[list[int]]


def active_qubits(circuit: QuantumCircuit) -> set[int]:
    """Return the qubits that an instruction touches."""
    used = {qubit for instruction in circuit.data for qubit in instruction.qubits}
    return {index for index, qubit in enumerate(circuit.qubits) if qubit in used}


def drop_idle_qubits(
    circuit: QuantumCircuit, keep: Iterable[int] = (), first: Sequence[int] = ()
) -> tuple[QuantumCircuit, list[int]]:
    """Return the circuit without its idle qubits, and the former index of each that is left.

    The qubits in ``first`` lead, and the others keep their order. Those in ``first`` or ``keep``
    stay even if they are idle, and so does qubit 0 if no other would.
    """
    qubits = [*first, *sorted(active_qubits(circuit).union(keep).difference(first))] or [0]
    places = {circuit.qubits[index]: place for place, index in enumerate(qubits)}
    result = QuantumCircuit(len(places), name=circuit.name, global_phase=circuit.global_phase)
    result.add_bits(circuit.clbits)
    for each in circuit.data:
        result.append(each.operation, [places[qubit] for qubit in each.qubits], each.clbits)
    return result, qubits


def operator_qubits(operator: SparsePauliOp) -> list[int]:
    """Return the qubits on which some term of ``operator`` is not the identity."""
    return sorted({qubit for _, qubits, _ in operator.to_sparse_list() for qubit in qubits})


def operator_on(operator: SparsePauliOp, qubits: list[int]) -> SparsePauliOp:
    """Renumber ``operator`` so that ``qubits[k]`` becomes qubit k, and leave out the others."""
    terms = [(text, list(map(qubits.index, on)), c) for text, on, c in operator.to_sparse_list()]
    return SparsePauliOp.from_sparse_list(terms, len(qubits))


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
    cone = QuantumCircuit.from_instructions(reversed(kept), qubits=circuit.qubits)
    cone, qubits = drop_idle_qubits(cone, keep=set().union(*supports.values()))
    return LightCone(cone, list(supports), [list(map(qubits.index, s)) for s in supports.values()])


def set_bits(mask: int) -> list[int]:
    """Return the positions of the bits that are 1, lowest first."""
    bits = []
    while mask:
        bits.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return bits
