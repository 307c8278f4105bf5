"""PennyLane's two simulators, with one broadcast call for each head."""

import dataclasses
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from benchmarks.speed.contenders.autograd import head_by_head
from benchmarks.speed.problems import Pass, Problem

_GATES = {"h": qml.H, "cx": qml.CNOT, "cz": qml.CZ, "rzz": qml.IsingZZ, "rot": qml.Rot}
_GATES |= {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "crx": qml.CRX, "cry": qml.CRY}
# From this width one adjoint sweep for all outputs beats a sweep for each, despite its overhead.
_ONE_SWEEP_QUBITS = 12


def default_qubit(problem: Problem) -> Pass:
    device = qml.device("default.qubit", wires=problem.case.num_qubits)
    return _pass(problem, device, diff_method="backprop")


def lightning_qubit(problem: Problem) -> Pass:
    case = problem.case
    if case.loads_amplitudes:
        # It differentiates amplitudes through arcsines, which give NaN in single precision.
        inputs, weights = problem.inputs.astype(float), problem.weights.astype(float)
        problem = dataclasses.replace(problem, inputs=inputs, weights=weights)
    precision = np.result_type(problem.weights, np.complex64).type
    device = qml.device("lightning.qubit", wires=case.num_qubits, c_dtype=precision)
    one_sweep = case.num_qubits >= _ONE_SWEEP_QUBITS and not case.is_molecule
    return _pass(problem, device, diff_method="adjoint", device_vjp=one_sweep)


def _observables(problem: Problem) -> list[Any]:
    """A Hamiltonian goes as its Pauli terms, since ``SparseHamiltonian`` is no faster."""
    if not problem.hamiltonian:
        return [qml.Z(wire) for wire in range(problem.case.num_qubits)]
    words = {
        qml.pauli.PauliWord(dict(zip(on, letters, strict=True))): coefficient
        for letters, on, coefficient in problem.hamiltonian.terms
    }
    return [qml.pauli.PauliSentence(words).operation()]


def _pass(problem: Problem, device: Any, **options: Any) -> Pass:
    case, wires, observables = problem.case, range(problem.case.num_qubits), _observables(problem)
    dtype = torch.from_numpy(problem.direction).dtype

    @qml.qnode(device, interface="torch", **options)
    def circuit(x: Tensor, weights: Tensor) -> list[Any]:
        if case.loads_amplitudes:
            qml.AmplitudeEmbedding(x, wires, normalize=True)
        columns = () if case.loads_amplitudes else x.unbind(1)
        case.spell(lambda name, on, *angles: _GATES[name](*angles, wires=on), columns, weights)
        return [qml.expval(observable) for observable in observables]

    def head(x: Tensor, weights: Tensor) -> Tensor:
        return torch.stack(circuit(x, weights), -1).to(dtype).reshape(len(x), -1)

    return head_by_head(head, problem)
