"""A kernel's feature map as a layer, which holds its circuit and its weights."""

from functools import cached_property

from qiskit import QuantumCircuit
from torch import Tensor

from qphead.backends import ExactBackend
from qphead.backends.base import Runner
from qphead.circuits import HeadCircuit, ParametersLike
from qphead.layer import QuantumLayer


def as_layer(feature_map: object, inputs: ParametersLike, seed: int | None) -> QuantumLayer:
    """Return the given layer, or one of the given circuit, if it maps features to a pure state."""
    if isinstance(feature_map, QuantumCircuit):
        given = feature_map.parameters if inputs is None else inputs
        head = HeadCircuit.from_circuit(feature_map, given, None, "z")
        layer = QuantumLayer.from_definition(head, 1, _OnDemand(), seed)
        layer.backend = ExactBackend()
    elif not isinstance(feature_map, QuantumLayer):
        raise TypeError(
            "feature_map must be a QuantumCircuit or a QuantumLayer, not "
            f"{type(feature_map).__name__}. For a QPHead, pass head.layer, and head.encode(x) as "
            "the points."
        )
    elif inputs is not None:
        raise ValueError("inputs is for a circuit. A QuantumLayer already knows its own.")
    else:
        layer = feature_map
    layer.definition.check_pure("A fidelity kernel")
    if not layer.in_features:
        raise ValueError(
            "A feature map needs a parameter for each feature, but this one has no inputs. Pass "
            "the circuit before its parameters are bound, such as zz_feature_map(3)."
        )
    return layer


class _OnDemand(ExactBackend):
    """Compiles a layer at its first call. A kernel never calls it, and has its own simulator."""

    def runner(self, head: HeadCircuit, num_heads: int, seed: int | None) -> Runner:
        return _OnDemandRunner(head, num_heads)


class _OnDemandRunner(Runner):
    @cached_property
    def _compiled(self) -> Runner:
        return ExactBackend().runner(self.head, self.num_heads, None)

    def __call__(self, features: Tensor, weights: Tensor) -> Tensor:
        return self._compiled(features, weights)

    def states(self, features: Tensor, weights: Tensor) -> Tensor:
        return self._compiled.states(features, weights)
