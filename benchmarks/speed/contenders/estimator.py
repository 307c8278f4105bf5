"""``TorchConnector`` over an exact ``EstimatorQNN``, with one call for each head."""

import torch
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN
from torch import Tensor

from benchmarks.speed.contenders.autograd import head_by_head
from benchmarks.speed.contenders.qphead import build_layer
from benchmarks.speed.problems import Pass, Problem


def prepare(problem: Problem) -> Pass:
    layer = build_layer(problem)
    head = layer.definition
    network = EstimatorQNN(
        circuit=layer.circuit,
        observables=layer.observables,
        input_params=list(head.input_params),
        weight_params=list(head.weight_params),
        input_gradients=True,
        default_precision=0.0,
    )
    connector = TorchConnector(network)

    def function(x: Tensor, weights: Tensor) -> Tensor:
        return torch.func.functional_call(connector, {"_weights": weights}, (head.input_values(x),))

    return head_by_head(function, problem)
