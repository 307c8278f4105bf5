"""What can be diagnosed: a circuit, a layer, or a head or model around one layer."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from torch import Tensor, nn

from qphead.backends import ExactBackend
from qphead.circuits import unitary_part
from qphead.circuits.input_names import input_parameters, parameter_groups
from qphead.circuits.rewrite.feature_vector import leading_feature_vector
from qphead.circuits.rewrite.steps import flattened
from qphead.circuits.rewrite.unitary import first_nonunitary
from qphead.diagnostics.ansatz import sampled_ansatz
from qphead.diagnostics.measures.cost import ParameterCounts, evaluating, parameter_counts
from qphead.diagnostics.standard_gates import in_standard_gates
from qphead.layer import QuantumLayer

# "x" is the name that Qiskit's feature maps give their parameters.
_FEATURE_NAMES = {"x", "input", "inputs", "feature", "features", "data"}
_WEIGHT_NAME = re.compile(
    r"[θϴφϕβγαλωw]|(theta|phi|beta|gamma|alpha|lambda|omega|angle|weight|param|parameter)s?|bias"
)
_OTHERWISE = "To choose otherwise, give --inputs NAME or --inputs none (in Python, inputs=)."


@dataclass(frozen=True)
class Subject:
    """One circuit, with what is known of the model around it.

    Attributes:
        kind: "circuit", "layer", "head" or "model"; or "file", "preset" or "run".
        source: The preset's name, or the path.
        whole: The layer, on the exact backend without noise, or a unitary circuit without inputs.
        num_layers: The depth of an ansatz that is one size of a sweep.
        notes: What a reader must know of how the subject was read.
    """

    name: str
    kind: str
    source: str
    whole: QuantumLayer | QuantumCircuit
    num_layers: int | None = None
    head_parameters: ParameterCounts | None = None
    model_parameters: ParameterCounts | None = None
    notes: tuple[str, ...] = ()

    @property
    def layer(self) -> QuantumLayer | None:
        """The heads that the ansatz is part of."""
        return self.whole if isinstance(self.whole, QuantumLayer) else None

    @cached_property
    def ansatz(self) -> QuantumCircuit:
        """What is sampled over random parameters."""
        return sampled_ansatz(self.layer.definition) if self.layer else self.whole

    @property
    def drawn(self) -> QuantumCircuit:
        """The ansatz, or the whole of a layer's circuit that has no weights."""
        if self.layer and not self.layer.weight.numel():
            return self.layer.definition.source.circuit
        return self.ansatz

    @property
    def nonunitary(self) -> str | None:
        """Names the first reset, mid-circuit measurement or channel, if there is one."""
        return self.layer.definition.source.nonunitary if self.layer else None


def from_circuit(name: str, circuit: QuantumCircuit, inputs: Sequence[Parameter] | None) -> Subject:
    """Return a circuit whose ``inputs`` take the features; ``None`` goes by the names."""
    notes: tuple[str, ...] = ()
    if inputs is None:
        inputs, notes = _evident_inputs(circuit)
    if inputs or first_nonunitary(flattened(circuit)):
        layer = QuantumLayer.from_circuit(circuit, inputs, seed=0)
        return Subject(name, "circuit", name, layer, notes=notes)
    unitary = unitary_part(circuit)
    in_standard_gates(unitary)  # Refuses a gate that has no definition.
    return Subject(name, "circuit", name, unitary, notes=notes)


def _evident_inputs(circuit: QuantumCircuit) -> tuple[list[Parameter], tuple[str, ...]]:
    """Return the parameters whose names mark them as features, and a note; or refuse to guess."""
    groups = parameter_groups(circuit)
    named = ", ".join(name for name in groups if name.lower() in _FEATURE_NAMES)
    features = input_parameters(circuit, named) if named else []
    # A feature map by itself is sampled over its features, unless those are amplitudes.
    if features and (len(features) < circuit.num_parameters or leading_feature_vector(circuit)):
        return features, (f"{named} is taken for the features, and not for weights. {_OTHERWISE}",)
    vectors = [name for name, group in groups.items() if group[1:] or "[" in group[0].name]
    # Vectors such as layer1 and layer2 are of one kind.
    kinds = {re.sub(r"[\W\d_]+$", "", name.lower()): name for name in vectors}
    unknown = [name for kind, name in kinds.items() if not _WEIGHT_NAME.fullmatch(kind)]
    listed = ", ".join(vectors[:20])
    if len(kinds) > 1 and unknown:
        raise ValueError(
            f"The circuit has the parameter vectors {listed}, and one that takes features must "
            f"not count as weights. Name it, as in --inputs {unknown[0]}, or give --inputs none "
            "if all are weights (in Python, inputs=)."
        )
    if features or len(kinds) > 1:
        return [], (f"every parameter ({named or listed}) counts as a weight. {_OTHERWISE}",)
    return [], ()


def from_module(name: str, module: nn.Module, kind: str) -> Subject:
    """Return a layer, or the one layer in a head or a model. Nothing runs on its backend."""
    layer = only_layer(module)
    counts = parameter_counts(module)
    exact = layer.with_backend(ExactBackend())
    return Subject(name, kind, name, exact, None, None, counts, tuple(_ignored(layer)))


def only_layer(module: nn.Module) -> QuantumLayer:
    """Return the module's `QuantumLayer`, or refuse a module with none or several."""
    layers = {n: each for n, each in module.named_modules() if isinstance(each, QuantumLayer)}
    if len(layers) != 1:
        advice = f"Pass them one by one: {', '.join(layers)}."
        raise ValueError(
            f"A model to diagnose needs one QuantumLayer, but this {type(module).__name__} has "
            f"{len(layers)}. {advice if layers else 'QuantumLayer.from_qnn converts a network.'}"
        )
    return next(iter(layers.values()))


def _ignored(layer: QuantumLayer) -> Iterator[str]:
    if layer.backend != ExactBackend():
        yield (
            "every figure is from exact simulation, without any noise model or shots that the "
            "layer's own backend has."
        )


class _LayerReached(Exception):
    """Ends a forward pass before any circuit runs."""


@torch.no_grad()
def layer_inputs(module: nn.Module, x: Tensor) -> Tensor:
    """Return what the module's layer is given for ``x``, in evaluation mode.

    The pass stops there, so a layer on a device spends no QPU time.
    """
    layer, seen = only_layer(module), list[Tensor]()

    def stop(_: nn.Module, arguments: tuple[Tensor, ...], options: dict[str, Tensor]) -> None:
        seen.extend([*arguments, *options.values()])
        raise _LayerReached

    hook = layer.register_forward_pre_hook(stop, prepend=True, with_kwargs=True)
    with hook, evaluating(module), suppress(_LayerReached):
        module(x)
    if not seen:
        raise ValueError(f"{type(module).__name__} did not pass the data on to its QuantumLayer.")
    return seen[0]
