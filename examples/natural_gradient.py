"""Find the ground state of an Ising chain by natural-gradient descent, and by plain descent."""

import numpy as np
import torch
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp

from qphead import QuantumLayer
from qphead.diagnostics import metric_tensor

QUBITS, STEPS, RATE, DAMPING = 4, 100, 0.05, 1e-2

couplings = [("ZZ", [qubit, qubit + 1], -1.0) for qubit in range(QUBITS - 1)]
fields = [("X", [qubit], -1.0) for qubit in range(QUBITS)]
hamiltonian = SparsePauliOp.from_sparse_list(couplings + fields, QUBITS)
ground = np.linalg.eigvalsh(hamiltonian.to_matrix())[0]

for natural in (False, True):
    layer = QuantumLayer.from_circuit(efficient_su2(QUBITS), observables=hamiltonian, seed=0)
    for _ in range(STEPS):
        (step,) = torch.autograd.grad(layer().sum(), layer.weight)
        if natural:
            # Some directions leave the state as it is, so the metric alone cannot be inverted.
            metric = metric_tensor(layer)
            step = torch.linalg.solve(metric + DAMPING * torch.eye(len(metric)), step)
        with torch.no_grad():
            layer.weight -= RATE * step
    name = "Natural gradient" if natural else "Plain gradient"
    print(f"{name}: {layer().item() - ground:.5f} above the ground state after {STEPS} steps")
