"""Each library's way to get outputs, input gradients and weight gradients for a case.

A contender takes a case and its arrays, and returns a function that does one forward and one
backward pass. Whatever can be done once is done before that function is returned.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import deepquantum as dq
import jax
import numpy as np
import pennylane as qml
import tensorcircuit as tc
import torch
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN
from torch import Tensor

from benchmarks.speed.cases import Case
from qphead.backends.exact.linear import parity_signs

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]
Pass = Callable[[], tuple[Any, Any, Any]]


def _torch_pass(function: Callable[[Tensor, Tensor], Tensor], arrays: Arrays) -> Pass:
    x, weights, direction = map(torch.from_numpy, arrays)
    leaves = x.requires_grad_(), weights.requires_grad_()

    def run() -> tuple[Any, ...]:
        outputs = function(*leaves)
        return outputs.detach(), *torch.autograd.grad(outputs, leaves, direction)

    return run


def _head_by_head(head: Callable[[Tensor, Tensor], Tensor], arrays: Arrays) -> Pass:
    def function(x: Tensor, weights: Tensor) -> Tensor:
        return torch.stack([head(*each) for each in zip(x.unbind(1), weights, strict=True)], 1)

    return _torch_pass(function, arrays)


def qphead(case: Case, arrays: Arrays) -> Pass:
    layer = case.layer()
    x, direction = (torch.from_numpy(each).flatten(1) for each in arrays[::2])
    layer.load_state_dict({"weight": torch.from_numpy(arrays[1]).flatten()})
    leaves = x.requires_grad_(), layer.weight

    def run() -> tuple[Any, ...]:
        outputs = layer(x)
        return outputs.detach(), *torch.autograd.grad(outputs, leaves, direction)

    return run


def pennylane(device: str, diff_method: str, case: Case, arrays: Arrays) -> Pass:
    """One broadcast call for each head."""
    wires = range(case.num_qubits)
    gates = {"h": qml.H, "cx": qml.CNOT, "cz": qml.CZ, "rzz": qml.IsingZZ, "rot": qml.Rot}
    gates |= {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ}

    @qml.qnode(qml.device(device, wires=wires), interface="torch", diff_method=diff_method)
    def circuit(x: Tensor, weights: Tensor) -> list[Any]:
        if case.loads_amplitudes:
            qml.AmplitudeEmbedding(x, wires, normalize=True)
        columns = () if case.loads_amplitudes else x.unbind(1)
        case.spell(lambda name, on, *angles: gates[name](*angles, wires=on), columns, weights)
        return [qml.expval(qml.Z(wire)) for wire in wires]

    if diff_method == "adjoint":
        # It differentiates amplitudes through arcsines, which give NaN in single precision.
        arrays = arrays[0].astype(float), arrays[1].astype(float), arrays[2]
    return _head_by_head(lambda x, weights: torch.stack(circuit(x, weights), -1).float(), arrays)


def estimator_qnn(case: Case, arrays: Arrays) -> Pass:
    """``TorchConnector`` over an exact ``EstimatorQNN``, one call for each head."""
    layer = case.layer()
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

    return _head_by_head(function, arrays)


def deepquantum(case: Case, arrays: Arrays) -> Pass:
    """One circuit module for each head, with the batch as its data or its initial states."""
    n = case.num_qubits
    x, direction = (torch.from_numpy(each) for each in arrays[::2])
    x.requires_grad_()
    circuits, leaves = [], []
    for weights in arrays[1].tolist():
        circuit = dq.QubitCircuit(n)

        def add(name: str, on: list[int], *angles: Any, circuit: Any = circuit) -> None:
            if name in ("h", "cx", "cz"):
                getattr(circuit, name)(*on)
            elif isinstance(angles[0], Tensor):
                getattr(circuit, name)(on, encode=True)
            else:
                # U3(θ, φ, λ) is Rot(λ, θ, φ) up to a phase.
                getattr(circuit, "u3" if name == "rot" else name)(on)
                names = ("lambd", "theta", "phi") if name == "rot" else ("theta",)
                for attribute, value in zip(names, angles, strict=True):
                    leaves.append(getattr(circuit.operators[-1], attribute))
                    leaves[-1].data.fill_(value)

        case.spell(add, x[0, 0], weights)
        for qubit in range(n):
            circuit.observable(qubit)
        circuits.append(circuit)

    def head(circuit: Any, features: Tensor) -> Tensor:
        if case.loads_amplitudes:
            circuit(state=circuit.amplitude_encoding(features))
        else:
            data: list[Tensor] = []
            case.spell(
                lambda _, __, *angles: data.extend(a for a in angles if a is not None),
                features.unbind(1),
                [None] * arrays[1].shape[1],
            )
            circuit(data=torch.stack(data, 1))
        return circuit.expectation().reshape(-1, n)

    def run() -> tuple[Any, ...]:
        outputs = torch.stack([head(*each) for each in zip(circuits, x.unbind(1), strict=True)], 1)
        of_x, *of_weights = torch.autograd.grad(outputs, [x, *leaves], direction)
        return outputs.detach(), of_x, torch.stack(of_weights)

    return run


def tensorcircuit(case: Case, arrays: Arrays) -> Pass:
    """JAX ``jit`` over ``vmap`` of heads and samples. At batch 1 it is called from PyTorch."""
    tc.set_backend("jax")
    n = case.num_qubits
    signs = parity_signs([1 << bit for bit in reversed(range(n))], n).astype("f")

    def head(x: Any, weights: Any) -> Any:
        state = (
            (x / jax.numpy.linalg.norm(x)).astype("complex64") if case.loads_amplitudes else None
        )
        circuit = tc.Circuit(n, inputs=state)

        def add(name: str, on: list[int], *angles: Any) -> None:
            if name == "rot":
                circuit.u(*on, lbd=angles[0], theta=angles[1], phi=angles[2])
            else:
                getattr(circuit, name)(*on, **dict(zip(["theta"], angles, strict=False)))

        case.spell(add, x, weights)
        return signs @ circuit.probability()

    function = jax.vmap(jax.vmap(head), in_axes=(0, None))
    if case.batch == 1:
        return _torch_pass(tc.interfaces.torch_interface(function, jit=True), arrays)

    @jax.jit
    def both(x: Any, weights: Any, direction: Any) -> tuple[Any, ...]:
        outputs, pull_back = jax.vjp(function, x, weights)
        return outputs, *pull_back(direction)

    on_device = jax.device_put(arrays)
    return lambda: jax.block_until_ready(both(*on_device))


CONTENDERS: dict[str, Callable[[Case, Arrays], Pass]] = {
    "qphead": qphead,
    "default.qubit": partial(pennylane, "default.qubit", "backprop"),
    "TensorCircuit": tensorcircuit,
    "DeepQuantum": deepquantum,
    "lightning.qubit": partial(pennylane, "lightning.qubit", "adjoint"),
    "EstimatorQNN": estimator_qnn,
}
