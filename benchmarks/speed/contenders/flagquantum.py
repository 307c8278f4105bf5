"""FlagQuantum's adjoint, which takes one sample and one sum of Z terms at a time."""

from collections.abc import Iterable
from typing import Any

import flagquantum as fq
import torch
from flagquantum.algorithms import Hamiltonian, pauli_term

from benchmarks.speed.contenders.gate_list import GateList
from benchmarks.speed.problems import Pass, Problem


def prepare(problem: Problem) -> Pass:
    spelled = GateList(problem)
    # It caches a circuit's plan, so one circuit serves all, over leaves that share one array.
    current = spelled.angles[0, 0].astype("f")
    leaves = [each.detach().requires_grad_() for each in torch.from_numpy(current)]
    circuit = fq.Circuit(problem.case.num_qubits, dtype=torch.complex64)
    for name, qubits, angle in spelled.gates:
        getattr(circuit, name)(*qubits, *([] if angle is None else [leaves[angle]]))
    observables = [
        Hamiltonian(pauli_term(weight, "Z", (qubit,)) for qubit, weight in enumerate(head))
        for head in problem.direction[0].tolist()
    ]

    def run() -> Iterable[Any]:
        sums, slopes = spelled.empty_results()
        for head, observable in enumerate(observables):
            for sample, angles in enumerate(spelled.angles[head]):
                current[:] = angles
                value = observable.expectation(circuit, differentiation="adjoint")
                sums[head, sample] = value.item()
                slopes[head, sample] = torch.stack(torch.autograd.grad(value, leaves)).numpy()
        return spelled.results(sums, slopes)

    return run
