"""Compare a converted layer with the network of qiskit-machine-learning that it came from."""

import numpy as np
import torch
from qiskit_machine_learning.connectors import TorchConnector
from torch.testing import assert_close

from qphead import QuantumLayer


def parity(outcome):
    return outcome.bit_count() % 2


def assert_same_network(theirs, ours, rows=2, atol=1e-9):
    """Compare the outputs, and the Jacobians that ``theirs`` gives."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows, theirs.num_inputs)) if theirs.num_inputs else None
    weights = rng.uniform(-3, 3, theirs.num_weights)
    assert ours.output_shape == theirs.output_shape
    assert_close(ours.forward(x, weights), theirs.forward(x, weights), atol=atol, rtol=0)
    for found, expected in zip(ours.backward(x, weights), theirs.backward(x, weights), strict=True):
        if expected is not None:
            assert_close(found, expected, atol=atol, rtol=0)


def assert_converts(network, rows=2):
    """Compare as networks, and as modules by backpropagation."""
    assert_same_network(network, QuantumLayer.from_qnn(network).neural_network, rows)
    connector = TorchConnector(network)
    x = torch.rand(rows, network.num_inputs, requires_grad=network.input_gradients)
    assert_same_module(connector, QuantumLayer.from_qnn(connector), x)


def assert_same_module(theirs, ours, x, loss=lambda outputs: (outputs + 1).sin().sum()):
    """Compare the outputs, and the gradients of the parameters and the input."""
    results = []
    for module in (ours, theirs):
        outputs = module(x)
        leaves = [*module.parameters(), *[x] * (x is not None and x.requires_grad)]
        results.append([outputs, *torch.autograd.grad(loss(outputs), leaves)])
    assert_close(*results, atol=1e-5, rtol=1e-5)
