"""A user's file of parts. Tests name it as FILE.py:NAME, or import it."""

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from torch import nn

from sgg_backbone import Backbone


class Pairs(Backbone):
    def __init__(self, head, num_classes, width: int = 6):
        super().__init__(head)
        self.labels = nn.Embedding(num_classes, width)
        self.boxes = nn.Linear(4, width)

    def encode(self, batch):
        return squash(self.labels(batch.labels) + self.boxes(batch.boxes))

    def pair_features(self, context, batch, rows):
        return context[batch.pairs[rows]].flatten(1)[None]


def squash(x):
    return x.tanh()


class LowRank(nn.Sequential):
    def __init__(self, in_features, num_classes, rank=3):
        super().__init__(nn.Linear(in_features, rank), nn.Linear(rank, num_classes))


def ladder(num_qubits, num_layers):
    circuit = QuantumCircuit(num_qubits)
    for index, weight in enumerate(ParameterVector("w", num_qubits * num_layers)):
        circuit.ry(weight, index % num_qubits)
        circuit.cz(index % num_qubits, (index + 1) % num_qubits)
    return circuit


def circuit(scale=2):
    result = QuantumCircuit(2)
    for index, feature in enumerate(ParameterVector("x", 2)):
        result.ry(scale * feature, index)
    result.append(ladder(2, 2).to_gate(), [0, 1])
    return result.measure_all(inplace=False)
