"""Time other outputs and kinds of circuit: ``python -m benchmarks.circuit_kinds``.

Each row is a forward and backward pass in float32, beside the nearest plain layer.
"""

from collections.abc import Callable, Iterator

import torch
from qiskit import QuantumCircuit
from qiskit.circuit.library import n_local, real_amplitudes, z_feature_map, zz_feature_map
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN
from torch import Tensor

from benchmarks.speed.markdown import number, table
from benchmarks.speed.measure import median_seconds
from qphead import QuantumLayer


def milliseconds(layer: QuantumLayer, batch: int, function: Callable | None = None) -> float:
    """Time ``function``, by default the layer itself, on inputs of the layer's width."""
    function = function or layer
    x = torch.rand(batch, layer.in_features, requires_grad=True)
    direction = torch.randn_like(function(x))

    def step() -> tuple[Tensor, ...]:
        return torch.autograd.grad(function(x), x, direction)

    step()
    return 1e3 * median_seconds(step)


def layer_of(encoding: QuantumCircuit, *parts: QuantumCircuit, **options: int) -> QuantumLayer:
    circuit = encoding.copy()
    for part in parts:
        circuit.compose(part, inplace=True)
    return QuantumLayer.from_circuit(circuit, encoding.parameters, **options)


def comparisons() -> Iterator[tuple[str, float, str, float]]:
    """Yield each case with its time, and what it is compared with, with that one's time."""
    for size, batch in (
        ((4, 2, 4), 128),
        ((4, 2, 4), 4096),
        ((10, 2, 1, "angle"), 1024),
        ((10, 4, 1, "angle"), 128),
    ):
        plain, name = QuantumLayer(*size), f"{size[0]} × {size[1]}, batch {batch}"
        base = milliseconds(plain, batch)
        probabilities = QuantumLayer(*size, observables="probabilities")
        yield f"Probabilities, {name}", milliseconds(probabilities, batch), "⟨Z⟩", base
    yield f"States, {name}", milliseconds(plain, batch, plain.states), "⟨Z⟩", base

    ansatz = real_amplitudes(8, reps=4)
    base = milliseconds(QuantumLayer(8, 4, 4), 128)
    for name, layer in (
        ("200 padded amplitudes", QuantumLayer(ansatz=ansatz, num_features=200)),
        ("`raw_feature_vector`", layer_of(raw_feature_vector(256), ansatz, num_heads=4)),
    ):
        yield f"{name}, 8 × 4, batch 128", milliseconds(layer, 128), "Built-in head", base

    encoding, reset = z_feature_map(6, reps=1), QuantumCircuit(6)
    reset.reset([4, 5])
    first, second = (real_amplitudes(6, reps=2, parameter_prefix=each) for each in "ab")
    times = (milliseconds(layer_of(encoding, first, *more, second), 128) for more in ([reset], []))
    yield "Two resets, 6 × 4, batch 128", next(times), "No resets", next(times)

    def chain(width: int) -> float:
        bricks = n_local(width, "ry", "cx", "pairwise", reps=2)
        return milliseconds(layer_of(z_feature_map(width, reps=1), bricks), 128)

    yield "Light cones, 100 × 2, batch 128", (hundred := chain(100)), "10 qubits", chain(10)
    yield "Light cones, 1,000 × 2, batch 128", chain(1000), "100 qubits", hundred

    encoding, ansatz = zz_feature_map(4), real_amplitudes(4)
    network = EstimatorQNN(
        circuit=encoding.compose(ansatz),
        input_params=encoding.parameters,
        weight_params=ansatz.parameters,
        input_gradients=True,
        default_precision=0.0,
    )
    layer = QuantumLayer.from_qnn(connector := TorchConnector(network))
    theirs = milliseconds(layer, 8, connector)
    yield "`from_qnn`, 4 × 3, batch 8", milliseconds(layer, 8), "Its `TorchConnector`", theirs


def _ratio(value: float) -> str:
    return number(value) if value > 0.01 else f"1 / {number(1 / value)}"


def main() -> None:
    rows = [
        [name, number(ours), other, number(theirs), _ratio(ours / theirs)]
        for name, ours, other, theirs in comparisons()
    ]
    header = ["Case, qubits × layers", "ms", "Compared with", "ms", "Ratio"]
    print(table("Median time for forward plus backward", header, rows))


if __name__ == "__main__":
    main()
