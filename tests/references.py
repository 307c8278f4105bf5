"""What the layers are compared with: Qiskit's Statevector and PennyLane."""

import numpy as np
import pennylane as qml
import torch
from qiskit.quantum_info import Statevector


def statevector_outputs(layer, x, circuit=None):
    """Bind ``circuit`` (by default the layer's own) for each sample and head, and measure it."""
    head = layer.definition
    circuit = layer.circuit if circuit is None else circuit
    features = x.detach().double().reshape(len(x), layer.num_heads, head.num_features)
    weights = layer.weight.detach().reshape(layer.num_heads, len(head.weight_params)).tolist()
    parameters = (*head.input_params, *head.weight_params)
    outputs = []
    for sample in head.input_values(features).tolist():
        for inputs, own in zip(sample, weights, strict=True):
            bound = circuit.assign_parameters(dict(zip(parameters, inputs + own, strict=True)))
            state = Statevector(bound)
            outputs += [state.expectation_value(each).real for each in layer.observables]
    return torch.from_numpy(np.reshape(outputs, (len(x), -1)))


def pennylane_outputs(x, weight, num_qubits, num_heads, encoding, ansatz, reupload=False):
    wires = range(num_qubits)

    @qml.qnode(qml.device("default.qubit", wires=num_qubits), diff_method="backprop")
    def circuit(features, weights):
        for index, layer in enumerate(weights):
            if encoding == "amplitude" and index == 0:
                qml.AmplitudeEmbedding(features / features.norm(dim=-1, keepdim=True), wires)
            elif index == 0 or reupload:
                qml.AngleEmbedding(features, wires)
            if ansatz == "bel":
                qml.BasicEntanglerLayers(layer[None], wires)
            else:
                ranges = [index % (num_qubits - 1) + 1 if num_qubits > 1 else 0]
                qml.StronglyEntanglingLayers(layer[None], wires, ranges if num_qubits > 1 else None)
        return [qml.expval(qml.Z(wire)) for wire in wires]

    shape = (num_heads, -1, num_qubits) + ((3,) if ansatz == "sel" else ())
    heads = zip(x.chunk(num_heads, dim=-1), weight.view(shape), strict=True)
    return torch.cat([torch.stack(circuit(*head), dim=-1) for head in heads], dim=-1)


def with_gradients(function, *arguments):
    """Return the outputs, and the gradients of a fixed random projection of them."""
    arguments = [each.detach().requires_grad_() for each in arguments]
    outputs = function(*arguments)
    direction = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, outputs.shape))
    gradients = torch.autograd.grad(outputs, arguments, direction.to(outputs) / len(outputs))
    return [each.detach().double().cpu() for each in (outputs, *gradients)]


def as_function(layer):
    return lambda x, weight: torch.func.functional_call(layer, {"weight": weight}, (x,))
