"""Control heads for ablations: `QPHead` with one property of its circuit removed.

Each takes the arguments of `QPHead`, so it can be made from any ``layer``, and keeps the
projection, the tanh, the gain and the readout. The projection and the readout hold nearly all the
parameters, and without the gain a control would lose just for its smaller outputs.
"""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from qphead.arguments import checked_seed, whole_number
from qphead.circuits import AmplitudeEncoding, HeadCircuit, Observables
from qphead.circuits.rewrite.noise import UnmatchedNoiseError, without_gate_errors
from qphead.circuits.unentangled import unentangled
from qphead.head import ProjectedHead, QPHead, centred, layer_of, seeded
from qphead.layer import QuantumLayer
from qphead.module_copies import independent_copy

MAX_TWIN_QUBITS = 12


class FrozenCircuitHead(QPHead):
    """A `QPHead` whose circuits keep their random first weights.

    A given ``layer`` is copied, with the weights that it has now. The original stays trainable.
    """

    def _own_layer(self, layer: QuantumLayer) -> QuantumLayer:
        return independent_copy(layer).requires_grad_(False)


class UnentangledHead(QPHead):
    """A `QPHead` whose ansatz has only its one-qubit gates, and only the weights of those.

    They start as copies of the layer's. The encoding is kept, and that may entangle too, as an
    amplitude encoding does. So are the layer's class, hooks and pruning.
    """

    def _own_layer(self, layer: QuantumLayer) -> QuantumLayer:
        definition, backend = unentangled(layer.definition), layer.backend
        try:
            bare = layer.with_definition(definition, backend)
        except UnmatchedNoiseError:  # Only the entangling gates had errors.
            options = {"noise_model": without_gate_errors(vars(backend)["noise_model"])}
            bare = layer.with_definition(definition, replace(backend, **options))
        if definition.weight_params != layer.definition.weight_params:
            places = {each: place for place, each in enumerate(layer.definition.weight_params)}
            _keep_weights(bare, [places[each] for each in definition.weight_params])
        return bare


def _keep_weights(layer: QuantumLayer, kept: list[int]) -> None:
    """Cut each head's weights down to these, and its pruning mask with them."""
    if parametrize.is_parametrized(layer, "weight"):
        raise ValueError(
            "The unentangled control drops the weights of entangling gates, but a parametrisation "
            "computes all of this layer's weights together. Remove it, or use the other controls."
        )
    for name in ("weight", "weight_orig", "weight_mask"):
        if (whole := getattr(layer, name, None)) is not None:
            part = whole.detach().view(layer.num_heads, -1)[:, kept].flatten()
            is_parameter = isinstance(whole, nn.Parameter)
            setattr(layer, name, nn.Parameter(part, whole.requires_grad) if is_parameter else part)


class _ClassicalHead(ProjectedHead):
    """logits = readout(gain · mix(tanh(projection(x)))), where `mix` stands in for the circuits."""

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
        layer = layer_of(layer, 0, layer_options)  # Only its shape is read.
        with seeded(checked_seed(seed)):
            super().__init__(in_features, num_classes, layer, gain, projection)
            self.num_heads = layer.num_heads
            self.readout = nn.Linear(layer.out_features, self.num_classes)
            self._imitate(layer.definition)

    def _imitate(self, circuit: HeadCircuit) -> None:
        """Create the parameters and buffers that stand in for this circuit."""
        raise NotImplementedError

    def mix(self, features: Tensor) -> Tensor:
        """Map ``(heads, rows, inputs)`` to ``(heads, rows, outputs)``."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        features = self.encode(x)
        features = features.reshape(-1, self.num_heads, features.shape[-1] // self.num_heads)
        mixed = self.gain * self.mix(features.transpose(0, 1))
        return self.readout(mixed.transpose(0, 1).flatten(1)).view(*x.shape[:-1], self.num_classes)


class BottleneckHead(_ClassicalHead):
    """A classical head with the widths and the parameter count of a `QPHead`.

    Each circuit becomes tanh(W x / √inputs). W is dense, but has only as many parameters as the
    circuit has weights: each entry is one of them, with a sign, both chosen at random once. For a
    circuit without weights, W is those signs alone.
    """

    places: Tensor
    signs: Tensor

    def _imitate(self, circuit: HeadCircuit) -> None:
        heads, count = self.num_heads, len(circuit.weight_params)
        inputs, outputs = circuit.num_features, len(circuit.observables)
        self.weight = nn.Parameter(torch.randn(heads * count))
        places = torch.rand(heads, inputs * outputs).argsort() % max(count, 1)
        places += count * torch.arange(heads)[:, None]
        self.register_buffer("places", places.view(heads, inputs, outputs))
        self.register_buffer("signs", 2.0 * torch.randint(2, self.places.shape) - 1)

    def mix(self, features: Tensor) -> Tensor:
        entries = self.signs
        if len(self.weight):
            entries = entries * self.weight.index_select(0, self.places.flatten()).view_as(entries)
        return (features @ (entries / math.sqrt(features.shape[-1]))).tanh()


def twin_qubits(circuit: HeadCircuit) -> int:
    """Return m, where the twin of this circuit has a real state of 2ᵐ amplitudes."""
    if _keeps_observables(circuit):
        return circuit.num_qubits
    amplitudes = circuit.num_features + (not isinstance(circuit.encoding, AmplitudeEncoding))
    return max(amplitudes - 1, len(circuit.observables)).bit_length()


def _keeps_observables(circuit: HeadCircuit) -> bool:
    """Whether the twin can measure what the circuit does: amplitudes, in the Z basis."""
    measured = circuit.observables
    return isinstance(circuit.encoding, AmplitudeEncoding) and (
        measured.probabilities is not None or all(set(g.basis) == {"Z"} for g in measured.groups)
    )


def _diagonals(measured: Observables) -> Tensor:
    """Return ``(2ⁿ, outputs)``: each output's value for each basis state."""
    places = torch.arange(measured.num_qubits)
    measured.check_measured(MAX_TWIN_QUBITS, "TwinHead")
    # Qubit 0 is the highest bit of a feature's index, as in the amplitude encoding.
    bits = torch.arange(2**measured.num_qubits)[:, None] >> places.flip(0) & 1
    if outcomes := measured.probabilities:
        found = (bits[:, list(outcomes.qubits)] << places[: len(outcomes.qubits)]).sum(1)
        members = torch.tensor(outcomes.outputs)[found, None] == torch.arange(outcomes.size)
        return centred(members.float(), outcomes.size)
    (group,) = measured.groups
    masks = torch.tensor(group.masks) >> places[:, None] & 1
    terms = (1 - 2 * (bits.float() @ masks.float() % 2)) * torch.tensor(group.coefficients)
    return terms.new_zeros(len(bits), len(measured)).index_add(
        1, torch.tensor(group.outputs), terms
    )


class TwinHead(_ClassicalHead):
    """The classical twin of a `QPHead`: normalise, apply an orthogonal map, square.

    Each circuit becomes S (Q x / ‖x‖)², where S holds the observables' signs. Q is
    (I + A)⁻¹ (I − A) for a learned skew-symmetric A, so it has 2ᵐ (2ᵐ − 1) / 2 parameters.

    With amplitude encoding and measurements in the Z basis, that is the circuit with a real
    unitary, and m is its width. Otherwise m is the least that holds the features and the outputs,
    and S holds as many parities. Features that are not amplitudes are joined by a constant 1, so
    that their norm is not lost.
    """

    signs: Tensor

    def _imitate(self, circuit: HeadCircuit) -> None:
        qubits = whole_number("A twin's num_qubits", twin_qubits(circuit), most=MAX_TWIN_QUBITS)
        self.has_constant = not isinstance(circuit.encoding, AmplitudeEncoding)
        if _keeps_observables(circuit):
            signs = _diagonals(circuit.observables)
        else:
            signs = _diagonals(Observables("parities", qubits))[:, : len(circuit.observables)]
        width = len(signs)
        count = self.num_heads * width * (width - 1) // 2
        self.weight = nn.Parameter(torch.randn(count) / math.sqrt(width))
        self.register_buffer("signs", signs.contiguous())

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
        if self.has_constant:
            features = nn.functional.pad(features, (0, 1), value=1.0)
        rotations = self.rotations()[:, :, : features.shape[-1]]  # The padding is zero.
        states = nn.functional.normalize(features, dim=-1, eps=1e-6) @ rotations.mT
        return states.square() @ self.signs


CONTROLS: dict[str, type[QPHead] | type[_ClassicalHead]] = {
    "frozen": FrozenCircuitHead,
    "unentangled": UnentangledHead,
    "bottleneck": BottleneckHead,
    "twin": TwinHead,
}
