from qiskit import QuantumCircuit
from qiskit.circuit import Parameter


def impostors():
    """RY(a) and CRY(b), in gates of the user's that are named "rz" and "cx"."""
    first, second = QuantumCircuit(1, name="rz"), QuantumCircuit(2, name="cx")
    first.ry(Parameter("a"), 0)
    second.cry(Parameter("b"), 0, 1)
    circuit = QuantumCircuit(2)
    circuit.append(first.to_gate(), [0])
    circuit.append(second.to_gate(), [0, 1])
    return circuit
