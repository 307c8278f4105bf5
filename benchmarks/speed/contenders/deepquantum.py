"""DeepQuantum: one circuit module for each head, with the batch as its data or initial states."""

from typing import Any

import deepquantum as dq
import torch
from torch import Tensor

from benchmarks.speed.contenders.autograd import differentiated
from benchmarks.speed.problems import Pass, Problem


def prepare(problem: Problem) -> Pass:
    case, n = problem.case, problem.case.num_qubits
    x, direction = map(torch.from_numpy, (problem.inputs, problem.direction))
    circuits, leaves, unknown = [], [], [None] * case.num_weights

    def add(name: str, on: list[int], *angles: Any) -> None:
        circuit = circuits[-1]
        if not angles:
            getattr(circuit, name)(*on)
        elif isinstance(angles[0], Tensor):
            getattr(circuit, name)(on, encode=True)
        else:
            # U3(θ, φ, λ) is Rot(λ, θ, φ) up to a phase.
            method = getattr(circuit, "u3" if name == "rot" else name)
            method(*(on if name in ("crx", "cry") else [on]))
            names = ("lambd", "theta", "phi") if name == "rot" else ("theta",)
            for attribute, value in zip(names, angles, strict=True):
                leaves.append(getattr(circuit.operators[-1], attribute))
                leaves[-1].data = torch.tensor(value, dtype=x.dtype)

    for weights in problem.weights.tolist():
        circuits.append(dq.QubitCircuit(n))
        case.spell(add, x[0, 0], weights)
        for qubit in range(n):
            circuits[-1].observable(qubit)
        circuits[-1].to(x.dtype)
    if problem.hamiltonian:
        real = problem.hamiltonian.matrix.real.tocoo()
        places = torch.stack([*map(torch.from_numpy, real.coords)])
        matrix = torch.sparse_coo_tensor(places, real.data, check_invariants=True).coalesce()

    def head(circuit: Any, features: Tensor) -> Tensor:
        if case.is_molecule:
            parts = torch.view_as_real(circuit().flatten())
            return (parts * (matrix @ parts)).sum().reshape(1, 1)
        if case.loads_amplitudes:
            circuit(state=circuit.amplitude_encoding(features))
        else:
            data: list[Tensor] = []
            case.spell(
                lambda _, __, *angles: data.extend(a for a in angles if a is not None),
                features.unbind(1),
                unknown,
            )
            circuit(data=torch.stack(data, 1))
        return circuit.expectation().reshape(-1, n)

    def forward() -> Tensor:
        return torch.stack([head(*each) for each in zip(circuits, x.unbind(1), strict=True)], 1)

    return differentiated(forward, [x, *leaves], direction)
