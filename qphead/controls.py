"""Control heads for ablations: `QPHead` with one property of its circuit removed.

Each keeps the projection, the tanh, the gain and the readout. The projection and the readout hold
nearly all the parameters, and without the gain a control would lose just for its smaller outputs.
"""

import math
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from qphead.arguments import whole_number
from qphead.circuits import (
    AmplitudeEncoding,
    AnsatzLike,
    EncodingLike,
    HeadCircuit,
    Observables,
    ObservablesLike,
)
from qphead.circuits.head_circuit import default_qubits
from qphead.circuits.observables import is_name
from qphead.circuits.probabilities import Probabilities
from qphead.circuits.rewrite.definitions import expanded
from qphead.head import QPHead, centred, check_width, unit_gain
from qphead.layer import QuantumLayer

MAX_TWIN_QUBITS = 12


class FrozenCircuitHead(QPHead):
    """A `QPHead` whose circuits keep their random first weights. It takes the same arguments.

    A given ``layer`` is copied, with the weights that it has now. The original stays trainable.
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        layer: QuantumLayer | None = None,
        **options: Any,
    ) -> None:
        own = None if layer is None else _independent_copy(layer)
        super().__init__(in_features, num_classes, layer=own, **options)
        self.layer.requires_grad_(False)


def _independent_copy(layer: QuantumLayer) -> QuantumLayer:
    # A pruned layer holds its masked weights as a computed tensor, which deepcopy refuses.
    computed = [each for each in vars(layer).values() if isinstance(each, Tensor)]
    return deepcopy(layer, {id(each): each.detach().clone() for each in computed})


class UnentangledHead(QPHead):
    """A `QPHead` whose ansatz has only its one-qubit gates, and only the weights of those.

    It takes the same arguments, except for ``layer``. The encoding is kept, and that may entangle
    too, as an amplitude encoding does.
    """

    def __init__(
        self, in_features: int, num_classes: int, *, gain: float | None = None, **options: Any
    ) -> None:
        layer = _UnentangledLayer(**options)
        super().__init__(in_features, num_classes, layer=layer, gain=gain, seed=layer.seed)


class _UnentangledLayer(QuantumLayer):
    def _assemble(self, definition: HeadCircuit, *arguments: Any) -> None:
        layers = [expanded(each).copy() for each in definition.layers]
        for layer in layers:
            layer.data = [gate for gate in layer.data if len(gate.qubits) == 1]
        assert definition.encoding is not None
        bare = HeadCircuit.from_layers(definition.encoding, layers, definition.observables)
        _check_weights(bare, "Without its multi-qubit gates, the ansatz")
        super()._assemble(bare, *arguments)


def _check_weights(circuit: HeadCircuit, subject: str) -> None:
    if not circuit.weight_params:
        raise ValueError(
            f"{subject} has no weights, so this control would have none to train. Use another "
            "ansatz, or compare with FrozenCircuitHead."
        )


class _ClassicalHead(nn.Module):
    """logits = readout(gain · mix(tanh(projection(x)))), where `mix` stands in for the circuits."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        num_heads: int,
        inputs: int,
        outputs: int,
        gain: float,
    ) -> None:
        super().__init__()
        self.in_features = whole_number("in_features", in_features)
        self.num_classes = whole_number("num_classes", num_classes)
        self.num_heads = whole_number("num_heads", num_heads)
        self.gain = gain
        self.projection = nn.Linear(self.in_features, self.num_heads * inputs)
        self.readout = nn.Linear(self.num_heads * outputs, self.num_classes)

    def mix(self, features: Tensor) -> Tensor:
        """Map ``(heads, rows, inputs)`` to ``(heads, rows, outputs)``."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        check_width(x, self.in_features)
        features = self.projection(x.reshape(-1, self.in_features)).tanh()
        mixed = self.gain * self.mix(features.unflatten(1, (self.num_heads, -1)).transpose(0, 1))
        return self.readout(mixed.transpose(0, 1).flatten(1)).view(*x.shape[:-1], self.num_classes)


class BottleneckHead(_ClassicalHead):
    """A classical head with the widths and the parameter count of the `QPHead` with these options.

    Each circuit becomes tanh(W x / √inputs). W is dense, but has only as many parameters as the
    circuit has weights: each entry is one of them, with a sign, both chosen at random once.
    """

    places: Tensor
    signs: Tensor

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        num_qubits: int | None = None,
        num_layers: int | None = None,
        num_heads: int = 4,
        encoding: EncodingLike = "amplitude",
        ansatz: AnsatzLike = "sel",
        observables: ObservablesLike = "z",
        num_features: int | None = None,
        gain: float | None = None,
    ) -> None:
        circuit = HeadCircuit.from_template(
            num_qubits, num_layers, encoding, ansatz, observables, num_features=num_features
        )
        _check_weights(circuit, "The ansatz")
        inputs, outputs = circuit.num_features, len(circuit.observables)
        gain = unit_gain(circuit.num_qubits) if gain is None else gain
        super().__init__(in_features, num_classes, num_heads, inputs, outputs, gain)
        count = len(circuit.weight_params)
        self.weight = nn.Parameter(torch.randn(num_heads * count))
        places = torch.rand(num_heads, inputs * outputs).argsort() % count
        places += count * torch.arange(num_heads)[:, None]
        self.register_buffer("places", places.view(num_heads, inputs, outputs))
        self.register_buffer("signs", 2.0 * torch.randint(2, self.places.shape) - 1)

    def mix(self, features: Tensor) -> Tensor:
        entries = self.weight.index_select(0, self.places.flatten()).view_as(self.signs)
        return (features @ (entries * self.signs / math.sqrt(features.shape[-1]))).tanh()


def _diagonals(observables: ObservablesLike, num_qubits: int) -> Tensor:
    """Return ``(2ⁿ, outputs)``: each output's value for each basis state."""
    if not (is_name(observables) or isinstance(observables, Probabilities)):
        raise ValueError(
            'TwinHead takes the observables "z", "parities", "probabilities" or a Probabilities, '
            f"not {observables!r}. For others, compare with BottleneckHead."
        )
    measured, places = Observables(observables, num_qubits), torch.arange(num_qubits)
    measured.check_measured(MAX_TWIN_QUBITS, "TwinHead")
    # Qubit 0 is the highest bit of a feature's index, as in the amplitude encoding.
    bits = torch.arange(2**num_qubits)[:, None] >> places.flip(0) & 1
    if outcomes := measured.probabilities:
        found = (bits[:, list(outcomes.qubits)] << places[: len(outcomes.qubits)]).sum(1)
        members = torch.tensor(outcomes.outputs)[found, None] == torch.arange(outcomes.size)
        return centred(members.float(), outcomes.size)
    masks = torch.tensor(measured.groups[0].masks) >> places[:, None] & 1
    return 1 - 2 * (bits.float() @ masks.float() % 2)


class TwinHead(_ClassicalHead):
    """The classical twin of an amplitude-encoded `QPHead`: normalise, orthogonal map, square.

    Each circuit becomes S (Q x / ‖x‖)², where S holds the observables' signs. Q is
    (I + A)⁻¹ (I − A) for a learned skew-symmetric A, so it has 2ⁿ (2ⁿ − 1) / 2 parameters.
    """

    signs: Tensor

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        num_qubits: int | None = None,
        num_heads: int = 4,
        observables: ObservablesLike = "z",
        num_features: int | None = None,
        gain: float | None = None,
    ) -> None:
        if num_qubits is None:
            num_qubits = default_qubits(num_features)
        width = 2 ** whole_number("num_qubits", num_qubits, most=MAX_TWIN_QUBITS)
        signs = _diagonals(observables, num_qubits)
        gain = unit_gain(num_qubits) if gain is None else gain
        inputs = AmplitudeEncoding(num_qubits, num_features).num_features
        super().__init__(in_features, num_classes, num_heads, inputs, signs.shape[1], gain)
        count = num_heads * width * (width - 1) // 2
        self.weight = nn.Parameter(torch.randn(count) / math.sqrt(width))
        self.register_buffer("signs", signs)

    def rotations(self) -> Tensor:
        """Return each head's orthogonal map Q, ``(heads, 2ⁿ, 2ⁿ)``."""
        weight = self.weight.to(torch.promote_types(self.weight.dtype, torch.float32))
        identity = torch.eye(len(self.signs), dtype=weight.dtype, device=weight.device)
        upper = identity.new_zeros(self.num_heads, *identity.shape)
        rows, columns = torch.triu_indices(len(identity), len(identity), 1, device=weight.device)
        upper[:, rows, columns] = weight.view(self.num_heads, -1)
        skew = upper - upper.mT
        return torch.linalg.solve(identity + skew, identity - skew).to(self.weight.dtype)

    def mix(self, features: Tensor) -> Tensor:
        rotations = self.rotations()[:, :, : features.shape[-1]]  # The padding is zero.
        states = nn.functional.normalize(features, dim=-1, eps=1e-6) @ rotations.mT
        return states.square() @ self.signs
