"""Qulacs's backpropagation of one sample at a time, in its only precision, double."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from qulacs import Observable, ParametricQuantumCircuit, QuantumState
from qulacs.state import inner_product

from benchmarks.speed.contenders.gate_list import GateList
from benchmarks.speed.problems import Pass, Problem

_FIXED = {"h": "add_H_gate", "cx": "add_CNOT_gate", "cz": "add_CZ_gate"}


def prepare(problem: Problem) -> Pass:
    spelled, n = GateList(problem, controlled_rotations=False), problem.case.num_qubits
    circuit = ParametricQuantumCircuit(n)
    for name, qubits, angle in spelled.gates:
        on = [n - 1 - qubit for qubit in qubits]  # Its qubit 0 is the lowest bit.
        if angle is None:
            getattr(circuit, _FIXED[name])(*on)
        elif len(on) == 1:
            getattr(circuit, f"add_parametric_{name.upper()}_gate")(*on, 0)
        else:
            paulis = ["ixyz".index(letter) for letter in name[1:]]
            circuit.add_parametric_multi_Pauli_rotation_gate(on, paulis, 0)
    state, dual, spare = (QuantumState(n) for _ in range(3))

    def observable(weights: list[float]) -> Callable[[], None]:
        """Return a function that sets ``dual`` to the observable times ``state``."""
        if hamiltonian := problem.hamiltonian:
            return lambda: dual.load(hamiltonian.matrix @ state.get_vector())
        terms = Observable(n)
        for qubit, weight in enumerate(weights):
            terms.add_operator(weight, f"Z {n - 1 - qubit}")
        return partial(terms.apply_to_state, spare, state, dual)

    observables = [*map(observable, problem.direction[0].tolist())]
    rows = (-spelled.angles).tolist()  # It rotates the other way.
    every, set_angle = range(spelled.angles.shape[-1]), circuit.set_parameter

    def run() -> Iterable[Any]:
        sums, slopes = spelled.empty_results()
        for head, observe in enumerate(observables):
            for sample, angles in enumerate(rows[head]):
                for index in spelled.per_sample if sample else every:
                    set_angle(index, angles[index])
                state.set_zero_state()
                circuit.update_quantum_state(state)
                observe()
                sums[head, sample] = inner_product(state, dual).real
                slopes[head, sample] = circuit.backprop_inner_product(dual)
        return spelled.results(sums, -2 * slopes)

    return run
