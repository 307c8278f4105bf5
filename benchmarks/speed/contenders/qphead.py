"""Our layer for a case, from its templates or from a Qiskit circuit."""

import itertools

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp

from benchmarks.speed.cases import TEMPLATES, Case
from benchmarks.speed.contenders.autograd import differentiated
from benchmarks.speed.problems import Pass, Problem
from qphead import QuantumLayer


def prepare(problem: Problem) -> Pass:
    layer = build_layer(problem)
    x, by = (torch.from_numpy(each).flatten(1) for each in (problem.inputs, problem.direction))
    layer.to(x.dtype).load_state_dict({"weight": torch.from_numpy(problem.weights).flatten()})
    return differentiated(lambda: layer(x), (x, layer.weight), by)


def build_layer(problem: Problem) -> QuantumLayer:
    case, n = problem.case, problem.case.num_qubits
    if case.circuit in TEMPLATES:
        return QuantumLayer(n, case.num_layers, case.num_heads, case.encoding, case.ansatz)
    circuit = zz_feature_map(n) if case.encoding == "zz" else QuantumCircuit(n)
    x = list(circuit.parameters or ParameterVector("x", case.num_features))
    if case.encoding == "ry":
        for qubit in range(n):
            circuit.ry(x[qubit], qubit)
    circuit.compose(_ansatz(case, x), inplace=True)
    energy = problem.hamiltonian and SparsePauliOp.from_sparse_list(problem.hamiltonian.terms, n)
    return QuantumLayer.from_circuit(
        circuit, x, observables="z" if energy is None else energy, num_heads=case.num_heads
    )


def _ansatz(case: Case, x: list) -> QuantumCircuit:
    n = case.num_qubits
    library = {"real_amplitudes": real_amplitudes, "efficient_su2": efficient_su2}
    if case.ansatz in library:
        return library[case.ansatz](n, reps=case.num_layers)
    circuit, weights = QuantumCircuit(n), iter(ParameterVector("θ", case.num_weights))
    ring = [(qubit, (qubit + 1) % n) for qubit in range(n)]
    for layer in range(case.num_layers):
        if case.ansatz == "re-uploading":
            for qubit in range(n):
                circuit.rx(x[qubit], qubit)
                circuit.ry(next(weights), qubit)
                circuit.rz(next(weights), qubit)
            for pair in ring:
                circuit.cz(*pair)
        elif case.ansatz == "all-to-all":
            for pair in itertools.combinations(range(n), 2):
                circuit.rzz(next(weights), *pair)
            for qubit in range(n):
                circuit.rx(next(weights), qubit)
        else:
            for qubit in range(n):
                circuit.ry(next(weights), qubit)
            for pair in ring:
                (circuit.cry if layer % 2 else circuit.crx)(next(weights), *pair)
    return circuit
