"""Circuits with known figures, and Qiskit's own states to compare with."""

import math

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Statevector


def sim_circuit(number, num_qubits=4):
    """One layer of circuit 1 or 2 of Sim, Johnson and Aspuru-Guzik (2019)."""
    circuit, angles = QuantumCircuit(num_qubits), iter(ParameterVector("a", 2 * num_qubits))
    for qubit in range(num_qubits):
        circuit.rx(next(angles), qubit)
        circuit.rz(next(angles), qubit)
    for qubit in range(num_qubits - 1, 0, -1) if number == 2 else ():
        circuit.cx(qubit, qubit - 1)
    return circuit


def ghz(num_qubits, qubits=None):
    first, *others = range(num_qubits) if qubits is None else qubits
    circuit = QuantumCircuit(num_qubits)
    circuit.h(first)
    for qubit in others:
        circuit.cx(first, qubit)
    return circuit


def tangled():
    """Five qubits, of which 1 is idle, with shared parameters, expressions and wider gates."""
    a, b, c, d = ParameterVector("p", 4)
    circuit = QuantumCircuit(5, global_phase=a)
    circuit.u(a, b, 0.3, 0)
    circuit.ry(c, 2)
    circuit.rx(2 * d + 1, 4)
    circuit.crx(a * b / 4, 0, 3)
    circuit.rzz(c, 2, 4)
    circuit.ccx(4, 3, 2)
    circuit.ry(d.sin(), 0)
    return circuit


def draws(circuit, count, seed=0, stream=0):
    """The parameter values that the diagnostics draw."""
    rng = np.random.default_rng([seed, stream])
    return rng.uniform(0, 2 * math.pi, (count, circuit.num_parameters))


def statevectors(circuit, values):
    return [Statevector(circuit.assign_parameters(row)) for row in values]
