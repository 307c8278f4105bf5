"""Gates whose cost depends on the circuit around them, and which are therefore lowered last.

A swap may only relabel its qubits, and a gate with many controls may borrow idle ones.
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import PermutationGate

from qphead.circuits.rewrite.definitions import instructions
from qphead.circuits.rewrite.time_evolution import MAX_SYNTHESISED_QUBITS
from qphead.circuits.rewrite.translation import in_basis


def is_abstract(each: CircuitInstruction) -> bool:
    return (
        each.name in ("swap", "permutation", "mcx", "mcmt")
        and each.operation.base_class.__module__.startswith("qiskit.circuit.library")
        and not each.is_parameterized()
    )


def around_abstract_gates(circuit: QuantumCircuit, basis: Sequence[str]) -> QuantumCircuit:
    """Return the same unitary, up to a phase, in ``basis`` and abstract gates."""
    found = instructions(
        circuit, lambda each: each.is_standard_gate() or is_abstract(each), MAX_SYNTHESISED_QUBITS
    )
    result = QuantumCircuit(circuit.num_qubits)
    for abstract, run in groupby(found, lambda placed: is_abstract(placed[0])):
        part = result.copy_empty_like()
        for each, qubits in run:
            if qubits:
                part.append(each.operation, qubits, copy=False)
        part = part if abstract else in_basis(part, basis)
        # Qiskit can take minutes to add up phases that are long expressions.
        part.global_phase = 0
        result.compose(part, inplace=True)
    return result


def synthesised(circuit: QuantumCircuit, basis: Sequence[str]) -> QuantumCircuit:
    """Return a circuit in ``basis`` with the same state from |0…0⟩, whose swaps all come last."""
    result = transpile(circuit, basis_gates=basis, optimization_level=3, seed_transpiler=0)
    if result.layout is None:
        return result
    last = QuantumCircuit(circuit.num_qubits)
    last.append(PermutationGate(np.array(result.layout.final_index_layout())), last.qubits)
    return in_basis(last, basis).compose(result, front=True)
