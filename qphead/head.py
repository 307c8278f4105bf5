"""Classification heads: the quantum one, and the classical one that it is compared with."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from qphead.arguments import checked_seed, whole_number
from qphead.backends import BackendLike
from qphead.layer import QuantumLayer
from qphead.module_copies import shallow_copy


def unit_gain(num_qubits: int) -> float:
    """Return √(2ⁿ + 1), which gives a random state's expectation values variance 1.

    Above 30 qubits it is 1. Only shallow circuits run there, and their outputs do not shrink.
    """
    return math.sqrt(2**num_qubits + 1) if num_qubits <= 30 else 1.0


def centred(probabilities: Tensor, size: int) -> Tensor:
    """Give a random state's ``size`` probabilities the mean and variance of expectation values."""
    return (size * probabilities - 1) / math.sqrt(max(size - 1, 1))


def layer_of(layer: QuantumLayer | None, seed: int | None, options: dict[str, Any]) -> QuantumLayer:
    """Return the layer that a head was given, or else make one from its options."""
    if layer is None:
        layer = QuantumLayer(seed=seed, **options)
    elif not isinstance(layer, QuantumLayer):
        raise TypeError(
            f"layer must be a QuantumLayer, not {type(layer).__name__}. Make one with "
            "QuantumLayer.from_circuit(circuit, inputs) or QuantumLayer.from_qnn(network)."
        )
    elif options:
        raise ValueError(f"Give either a layer or its options ({', '.join(options)}).")
    if not layer.in_features:
        raise ValueError(
            "The layer takes no features, so the logits would not depend on the input. "
            "Name the circuit's inputs with from_circuit(circuit, input_params=...)."
        )
    return layer


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Draw from this seed inside, unless it is None, and then restore PyTorch's generator."""
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        yield


class ProjectedHead(nn.Module):
    """What `QPHead` and its controls share: the projection in front of a layer, and the gain."""

    readout: nn.Linear

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        layer: QuantumLayer,
        gain: float | None,
        projection: bool,
    ) -> None:
        super().__init__()
        self.in_features = whole_number("in_features", in_features)
        self.num_classes = whole_number("num_classes", num_classes)
        self.gain = unit_gain(layer.num_qubits) if gain is None else gain
        if not projection and self.in_features != layer.in_features:
            raise ValueError(
                f"Without a projection the layer takes the features themselves, but it takes "
                f"{layer.in_features} and there are {self.in_features}. Keep the projection."
            )
        self.projection = nn.Linear(self.in_features, layer.in_features) if projection else None

    def encode(self, x: Tensor) -> Tensor:
        """Map ``(..., in_features)`` to the circuits' features, ``(..., layer.in_features)``."""
        check_width(x, self.in_features)
        return x if self.projection is None else self.projection(x).tanh()

    def extra_repr(self) -> str:
        return f"gain={self.gain:.3g}"


class QPHead(ProjectedHead):
    """The quantum predicate head: logits = readout(gain · layer(tanh(projection(x)))).

    Args:
        in_features: The width of the input.
        num_classes: The number of logits.
        layer: The circuits. By default they are ``QuantumLayer(seed=seed, **layer_options)``.
        gain: A fixed factor on the expectation values. For a random state these have variance
            1 / (2ⁿ + 1), too little for the readout to learn from, so the default is √(2ⁿ + 1).
        projection: False leaves out the projection and the tanh: the layer takes x as it is.
        seed: Fixes all initial weights and the layer's random shot noise.
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        layer: QuantumLayer | None = None,
        gain: float | None = None,
        projection: bool = True,
        seed: int | None = None,
        **layer_options: Any,
    ) -> None:
        seed = checked_seed(seed)
        layer = self._own_layer(layer_of(layer, seed, layer_options))
        with seeded(seed):
            super().__init__(in_features, num_classes, layer, gain, projection)
            self.layer = layer
            self.readout = nn.Linear(layer.out_features, self.num_classes)

    def _own_layer(self, layer: QuantumLayer) -> QuantumLayer:
        """Return the layer to run, which a control derives from the given one."""
        return layer

    def decode(self, expectations: Tensor) -> Tensor:
        """Map ``(..., *layer.output_shape)`` to logits, ``(..., num_classes)``."""
        expectations = expectations.flatten(-len(self.layer.output_shape))
        if outcomes := self.layer.definition.observables.probabilities:
            expectations = centred(expectations, outcomes.size)
        return self.readout(self.gain * expectations)

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(self.layer(self.encode(x)))

    def with_backend(self, backend: BackendLike, **options: Any) -> Self:
        """Return a head that shares this one's weights and runs on ``backend``."""
        head = shallow_copy(self)
        head.layer = self.layer.with_backend(backend, **options)
        return head


class MLPHead(nn.Module):
    """The paper's classical head: Linear, ReLU, Linear."""

    def __init__(self, in_features: int, num_classes: int, hidden_features: int = 2048) -> None:
        super().__init__()
        self.in_features = whole_number("in_features", in_features)
        self.num_classes = whole_number("num_classes", num_classes)
        self.hidden = nn.Linear(self.in_features, whole_number("hidden_features", hidden_features))
        self.readout = nn.Linear(hidden_features, self.num_classes)

    def forward(self, x: Tensor) -> Tensor:
        check_width(x, self.in_features)
        return self.readout(self.hidden(x).relu())


def check_width(x: Tensor, in_features: int) -> None:
    """Refuse an input whose last axis is not ``in_features`` long."""
    if x.shape[-1:] != (in_features,):
        raise ValueError(
            f"This head takes {in_features} features on the last axis, "
            f"but the input has shape {tuple(x.shape)}."
        )
