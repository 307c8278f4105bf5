"""A head in elementary gates, with the errors of the gates that the user wrote between them."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.quantum_info import SuperOp

from qphead.backends.gate_level.head import ELEMENTARY
from qphead.circuits import HeadCircuit
from qphead.circuits.rewrite.noise import NoisyCircuit
from qphead.circuits.rewrite.translation import in_basis

_DEPHASING = SuperOp(np.diag([1.0, 0, 0, 1]))


def noisy_body(head: HeadCircuit, noisy: NoisyCircuit) -> QuantumCircuit:
    """Return elementary gates, resets and Aer's superoperators, on the head's qubits."""
    wires = {qubit: wire for wire, qubit in enumerate(head.source.qubits)}
    body = QuantumCircuit(head.num_qubits)
    for _, step in noisy.steps:
        if step.condition:
            raise ValueError(
                "With noise, Aer can only sample a gate that is conditioned on a measurement "
                "('if_else'), so it has no exact values or gradients. Use the backend \"exact\"."
            )
        if not all(qubit in wires for qubit in step.qubits):
            continue
        on = [wires[qubit] for qubit in step.qubits]
        if step.kind == "gate":
            piece = QuantumCircuit(len(on))
            piece.append(step.operation, piece.qubits)
            body.compose(in_basis(piece, ELEMENTARY), on, inplace=True)
        elif step.kind == "measure":
            body.append(superop(noisy.detectors[step.qubits[0]].error.compose(_DEPHASING)), on)
        else:
            body.append(superop(step.operation) if step.kind == "kraus" else step.operation, on)
    return body


def superop(channel: SuperOp) -> Instruction:
    """Return Aer's instruction for a channel. Kraus operators would round small errors away."""
    return Instruction("superop", channel.num_qubits, 0, [channel.data])
