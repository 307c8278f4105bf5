"""A whole circuit as the user wrote it, and the unitary circuit and observables that it means."""

from collections.abc import Sequence
from typing import NamedTuple

from qiskit import QuantumCircuit

from qphead.circuits.layouts import without_layout
from qphead.circuits.observables import Observables, ObservablesLike
from qphead.circuits.rewrite.steps import flattened
from qphead.circuits.rewrite.unitary import deferred, first_nonunitary


class Source(NamedTuple):
    """The circuit to whose gates and qubits a noise model refers.

    Attributes:
        circuit: As it was given, without a leading amplitude preparation.
        qubits: The qubit of ``circuit`` that each of the head's is. Its further ones are ancillas.
        nonunitary: Names the first reset, mid-circuit measurement or channel, if there is one.
        has_channels: Whether it has noise channels, which only a density matrix can simulate.
    """

    circuit: QuantumCircuit
    qubits: Sequence[int]
    nonunitary: str | None = None
    has_channels: bool = False


def read_source(
    circuit: QuantumCircuit, observables: ObservablesLike, prepared: Sequence[int] = ()
) -> tuple[Source, QuantumCircuit, Observables]:
    """Return the source, its body with measurements deferred, and the observables of that body.

    ``prepared`` are the qubits that do not start from |0⟩.
    """
    steps, qubits = flattened(circuit), list(range(circuit.num_qubits))
    if circuit.layout is None:
        measured = Observables(observables, circuit.num_qubits)
    else:
        gates = [step for step in steps if step.kind in ("gate", "kraus") or step.condition]
        read = [steps[index] for step in steps for index in step.reads]
        active = {qubit for step in gates + read for qubit in step.qubits}
        qubits, measured = without_layout(circuit, active, observables)
        kept = set(qubits)
        steps = [s if kept.issuperset(s.qubits) else s._replace(kind="delay") for s in steps]
    bases = [] if measured.probabilities else [group.basis for group in measured.groups]
    rotated = {qubits[q] for basis in bases for q, letter in enumerate(basis) if letter != "Z"}
    body = deferred(circuit, steps, qubits, prepared, rotated)
    if body.num_qubits > len(qubits):
        wider = measured.probabilities or [
            each.apply_layout(None, body.num_qubits) for each in measured.operators
        ]
        measured = Observables(wider, body.num_qubits)
    has_channels = any(step.kind == "kraus" for step in steps)
    source = Source(_copied(circuit), qubits, first_nonunitary(steps, prepared), has_channels)
    return source, body, measured


def _copied(circuit: QuantumCircuit) -> QuantumCircuit:
    if all(each.is_standard_gate() for each in circuit.data):
        return circuit.copy()
    # copy() would copy every definition too, before the limits on those are checked.
    own = circuit.copy_empty_like()
    for each in circuit.data:
        own.append(each)
    return own
