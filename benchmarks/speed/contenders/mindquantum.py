"""MindQuantum's ``get_expectation_with_grad``, which shares a batch among threads."""

import os
from collections.abc import Iterable
from typing import Any

from mindquantum.core import gates
from mindquantum.core.circuit import Circuit
from mindquantum.core.operators import Hamiltonian, QubitOperator
from mindquantum.simulator import Simulator

from benchmarks.speed.contenders.gate_list import GateList
from benchmarks.speed.problems import Pass, Problem

_GATES = {"h": gates.H, "x": gates.X, "z": gates.Z, "rzz": gates.Rzz}
_GATES |= {"rx": gates.RX, "ry": gates.RY, "rz": gates.RZ}


def prepare(problem: Problem) -> Pass:
    spelled, last = GateList(problem), problem.case.num_qubits - 1
    circuit = Circuit()
    for name, qubits, angle in spelled.gates:
        on = [last - qubit for qubit in qubits]  # Its qubit 0 is the lowest bit.
        gate = _GATES[name.removeprefix("c")]
        gate = gate if angle is None else gate(f"a{angle}")
        circuit += gate.on(on[1], on[0]) if name.startswith("c") else gate.on(on)
    circuit.as_encoder()

    def observable(weights: list[float]) -> Hamiltonian:
        if problem.hamiltonian:
            return Hamiltonian(problem.hamiltonian.matrix)
        terms = (QubitOperator(f"Z{last - q}", weight) for q, weight in enumerate(weights))
        return Hamiltonian(sum(terms, QubitOperator()))

    simulator = Simulator("mqvector", last + 1)  # Single precision is no faster.
    heads = [
        simulator.get_expectation_with_grad(
            observable(head), circuit, parallel_worker=os.cpu_count()
        )
        for head in problem.direction[0].tolist()
    ]

    def run() -> Iterable[Any]:
        found = [head(angles) for head, angles in zip(heads, spelled.angles, strict=True)]
        return spelled.results([f[:, 0] for f, _ in found], [g[:, 0] for _, g in found])

    return run
