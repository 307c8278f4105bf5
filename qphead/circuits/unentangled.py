"""A head's circuit without the entangling gates of its ansatz, for the unentangled control."""

from dataclasses import replace

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction

from qphead.circuits.head_circuit import HeadCircuit
from qphead.circuits.observables import ObservablesLike
from qphead.circuits.probabilities import Probabilities
from qphead.circuits.rewrite.definitions import instructions
from qphead.circuits.rewrite.entanglers import without_entanglers
from qphead.circuits.rewrite.qubits import operator_on
from qphead.circuits.source import read_source


def unentangled(head: HeadCircuit) -> HeadCircuit:
    """Return the head without its ansatz's multi-qubit gates, or the weights of only those.

    In a circuit that was given whole, the ansatz starts at each qubit's first trainable gate.
    """
    weights, (circuit, qubits, *_) = set(head.weight_params), head.source
    if head.encoding is not None and head.layers:
        layers = [without_entanglers(each, weights, qubits) for each in head.layers]
        return head.from_layers(head.encoding, layers, head.observables)
    bare = without_entanglers(circuit, weights)
    present = set(bare.parameters)
    for each in set(head.body_inputs) - present:
        # An input must stay a parameter of the circuit. On |0⟩, RZ is only a global phase.
        idle = QuantumCircuit(1)
        idle.rz(each, 0)
        bare.compose(idle, [qubits[0]], front=True, inplace=True)
    observables: ObservablesLike
    if found := head.observables.probabilities:
        observables = Probabilities(found.qubits, found.outputs.item, found.size)
    else:
        own = (operator_on(o, list(range(len(qubits)))) for o in head.observables.operators)
        observables = [each.apply_layout(list(qubits), bare.num_qubits) for each in own]
    prepared = head.preparation.qubits if head.preparation else ()
    source, body, measured = read_source(bare, observables, prepared)
    kept = tuple(each for each in head.weight_params if each in present)
    return replace(head, body=body, weight_params=kept, observables=measured, given=source)


def has_entanglers(head: HeadCircuit) -> bool:
    """Whether `unentangled` takes any gate out."""
    whole, bare = (
        sum(len(qubits) > 1 for _, qubits in instructions(c, CircuitInstruction.is_standard_gate))
        for c in (head.body, unentangled(head).body)
    )
    return bare < whole
