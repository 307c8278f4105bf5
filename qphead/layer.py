"""``QuantumLayer``: copies of one Qiskit circuit, side by side, as a PyTorch module."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import EllipsisType
from typing import Any, Self

import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import NeuralNetwork
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod

from qphead.arguments import checked_seed, whole_number
from qphead.backends import Backend, BackendLike, resolve_backend
from qphead.backends.qml.conversion import heads_of
from qphead.backends.qml.module import ConnectorModule
from qphead.backends.qml.network import network_of
from qphead.circuits import AnsatzLike, EncodingLike, HeadCircuit, ObservablesLike, ParametersLike
from qphead.module_copies import independent_copy, shallow_copy


class _Frozen(threading.local):
    """Whether this thread is inside ``frozen``. A copy of a layer starts outside."""

    active = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _Frozen, ()


class _CircuitReached(Exception):
    """Ends a call before any circuit runs, and carries the circuits' features and weights."""


class QuantumLayer(ConnectorModule):
    """Maps ``(..., in_features)`` to ``(..., out_features)`` expectation values, head after head.

    Each head encodes its own slice of the features, applies the ansatz with its own weights, and
    is measured. Features, weights and outputs have the order of PennyLane's templates.

    Args:
        num_qubits: Qubits in one head. By default, the width of an encoding or an ansatz that is
            given ready-made, or else 4.
        num_layers: Layers of the ansatz; 2 by default. A ready-made circuit is never repeated.
        num_heads: Copies of the circuit, each with its own features and weights.
        encoding: ``"amplitude"`` (2ⁿ features a head), ``"angle"`` (n features), another name in
            ``ENCODINGS``, an ``Encoding`` or its class, or a Qiskit feature map or its function.
        ansatz: ``"sel"``, ``"bel"``, another name in ``ANSATZE``, a ``QuantumCircuit``, or a
            function ``(num_qubits, num_layers)`` that returns one. Qiskit's own functions, such as
            ``real_amplitudes``, get ``num_layers`` as their ``reps``.
        observables: ``"z"``, ``"parities"``, or one ``SparsePauliOp`` for each output of a head.
        backend: Where the circuits run.
        shots: Samples for each circuit; by default, the backend's own. ``None`` leaves shot noise
            out, except on a device, which always samples.
        seed: Fixes the initial weights and the random shot noise.
        reupload: Whether the encoding is repeated before every layer. Your own ansatz says where
            its layers end with a barrier between them.
        num_features: Features of one head, which ``encoding="amplitude"`` pads with zeros. It also
            sets the default ``num_qubits``: the fewest that hold them.

    Attributes:
        weight: All circuit parameters, flat, ordered (head, layer, qubit[, rotation]). Your own
            ansatz's follow its ``parameters``.
        definition: The circuit of one head, with its parameters and observables.
        output_shape: ``(out_features,)``, unless a converted ``SamplerQNN`` has several axes.
    """

    def __init__(
        self,
        num_qubits: int | None = None,
        num_layers: int | None = None,
        num_heads: int = 4,
        encoding: EncodingLike = "amplitude",
        ansatz: AnsatzLike = "sel",
        observables: ObservablesLike = "z",
        backend: BackendLike = "exact",
        shots: int | EllipsisType | None = ...,
        seed: int | None = None,
        reupload: bool = False,
        num_features: int | None = None,
    ) -> None:
        definition = HeadCircuit.from_template(
            num_qubits, num_layers, encoding, ansatz, observables, reupload, num_features
        )
        self._assemble(definition, num_heads, resolve_backend(backend, shots=shots), seed)

    @classmethod
    def from_circuit(
        cls,
        circuit: QuantumCircuit,
        input_params: ParametersLike = (),
        weight_params: ParametersLike = None,
        observables: ObservablesLike = "z",
        num_heads: int = 1,
        backend: BackendLike = "exact",
        shots: int | EllipsisType | None = ...,
        seed: int | None = None,
    ) -> Self:
        """Make a layer from a circuit, which may reset and measure; final measurements are ignored.

        A head's features follow ``input_params``, and its weights follow ``weight_params``, which
        default to the circuit's other parameters. A set is taken in the circuit's order.
        """
        definition = HeadCircuit.from_circuit(circuit, input_params, weight_params, observables)
        runs_on = resolve_backend(backend, shots=shots)
        return cls.from_definition(definition, num_heads, runs_on, seed)

    @classmethod
    def from_definition(
        cls, definition: HeadCircuit, num_heads: int, backend: Backend, seed: int | None
    ) -> Self:
        """Make a layer with new weights from a head's circuit, such as a layer's ``definition``."""
        layer = cls.__new__(cls)
        layer._assemble(definition, num_heads, backend, seed)
        return layer

    @classmethod
    def from_qnn(
        cls,
        network: NeuralNetwork | TorchConnector,
        backend: BackendLike = "exact",
        shots: int | EllipsisType | None = ...,
        seed: int | None = None,
    ) -> Self:
        """Convert an ``EstimatorQNN``, a ``SamplerQNN``, or a ``TorchConnector`` over one.

        The layer has the network's inputs, weights and outputs, but runs on ``backend`` and not on
        its primitive. A connector's weights are copied, and its saved ``state_dict`` loads.
        """
        qnn = network.neural_network if isinstance(network, TorchConnector) else network
        layer = cls.from_definition(*heads_of(qnn), resolve_backend(backend, shots=shots), seed)
        layer.output_shape = tuple(map(int, qnn.output_shape))
        if isinstance(network, TorchConnector):
            weight = network.weight
            layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
            layer._prepare()
        return layer

    def with_backend(
        self,
        backend: BackendLike,
        shots: int | EllipsisType | None = ...,
        seed: int | None = None,
        **options: Any,
    ) -> Self:
        """Return a layer that shares this one's weights and runs on ``backend``.

        It keeps this one's hooks, pruning and parametrisations.
        """
        layer = shallow_copy(self)
        layer._run_on(
            resolve_backend(backend, shots=shots, **options), self.seed if seed is None else seed
        )
        layer._prepare()
        return layer

    def with_definition(self, definition: HeadCircuit, backend: Backend) -> Self:
        """Return a copy, of this class and with these hooks, that runs other gates.

        The features and outputs must be this layer's. The caller fits ``weight`` to the new gates.
        """
        layer = independent_copy(self)
        layer.definition = definition
        layer._run_on(backend, self.seed)
        layer._prepare()
        return layer

    def _assemble(
        self, definition: HeadCircuit, num_heads: int, backend: Backend, seed: int | None
    ) -> None:
        nn.Module.__init__(self)
        self.definition = definition
        self.num_heads = whole_number("num_heads", num_heads)
        self.num_qubits = len(definition.source.qubits)
        self.in_features = self.num_heads * definition.num_features
        self.out_features = self.num_heads * len(definition.observables)
        self.output_shape: tuple[int, ...] = (self.out_features,)
        self._run_on(backend, seed)
        self.weight = nn.Parameter(torch.empty(self.num_heads * len(definition.weight_params)))
        self.reset_parameters()
        self._prepare()

    def _run_on(self, backend: Backend, seed: int | None) -> None:
        self.backend, self.seed = backend, checked_seed(seed)
        self._frozen = _Frozen()
        self._runner = backend.runner(self.definition, self.num_heads, self.seed)

    def reset_parameters(self) -> None:
        """Draw the weights uniformly from [0, 2π), with the layer's seed if it has one."""
        generator = None if self.seed is None else torch.Generator().manual_seed(self.seed)
        drawn = torch.rand(self.weight.shape, generator=generator, device="cpu")
        with torch.no_grad():
            self.weight.copy_(2 * math.pi * drawn)

    def forward(self, input_data: Tensor | None = None) -> Tensor:
        """Return the outputs, on the input's device and in its dtype.

        Half-precision inputs are computed in float32, which is also the result's dtype under
        autocast. A layer without inputs may be called with none.
        """
        x, weight = self._arguments(input_data)
        if x.dtype != weight.dtype or x.dtype.itemsize < 4 or x.device != weight.device:
            given = x.dtype if x.is_floating_point() else weight.dtype
            working = torch.promote_types(given, torch.float32)
            outputs = self._run(x.to(working), weight.to(x.device, working))
            return outputs if _under_autocast(x) else outputs.to(given)
        return self._run(x, weight)

    def _arguments(self, input_data: Tensor | None) -> tuple[Tensor, Tensor]:
        weight = self.weight
        x = weight.new_zeros(0) if input_data is None else input_data
        if not isinstance(x, Tensor) or x.shape[-1:] != (self.in_features,) or x.is_complex():
            raise self._input_error(x)
        return x, weight.detach() if self._frozen.active else weight

    @property
    def changes_arguments(self) -> bool:
        """Whether pruning, another hook or a subclass's ``forward`` acts before the circuits."""
        return bool(self._forward_pre_hooks) or type(self).forward is not QuantumLayer.forward

    def circuit_arguments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and the weights that ``self(x)`` gives the circuits, and run none."""
        if not self.changes_arguments:
            return x, self.weight
        probe = shallow_copy(self)

        def stop(input_data: Tensor | None) -> None:
            raise _CircuitReached(*QuantumLayer._arguments(probe, input_data))

        vars(probe)["_arguments"] = stop
        try:
            # A subclass's own parts take only the dtype and the device that they have.
            probe(x if type(self).forward is QuantumLayer.forward else x.to(self.weight))
        except _CircuitReached as reached:
            features, weight = reached.args
            return features.to(x) if x.is_floating_point() else features, weight
        raise ValueError(f"{type(self).__name__}.forward does not pass its input to the circuits.")

    def _run(self, x: Tensor, weight: Tensor) -> Tensor:
        if _under_autocast(x):
            with torch.autocast(x.device.type, enabled=False):
                return self._run(x, weight)
        leading = x.shape[:-1]
        if 0 in leading:
            empty = (x.sum(-1, keepdim=True) + weight.sum()).expand(*leading, self.out_features)
            return empty.unflatten(-1, self.output_shape)
        if len(leading) == len(self.output_shape) == 1:
            return self._runner.side_by_side(x, weight)
        outputs = self._runner.side_by_side(x.reshape(math.prod(leading), self.in_features), weight)
        return outputs.reshape(*leading, *self.output_shape)

    def _input_error(self, x: object) -> Exception:
        if not isinstance(x, Tensor) or x.is_complex():
            found = x.dtype if isinstance(x, Tensor) else type(x).__name__
            return TypeError(f"The input must be a real torch.Tensor, not {found}.")
        width = x.shape[-1] if x.ndim else 0
        if not self.in_features:
            advice = "Name the circuit's inputs with from_circuit(circuit, input_params=...)."
        elif not width:
            advice = f"Pass a tensor of shape (..., {self.in_features})."
        else:
            advice = f"Put nn.Linear({width}, {self.in_features}) in front, or use QPHead."
        return ValueError(
            f"This layer takes {self.in_features} features ({self.definition.num_features} for "
            f"each of {self.num_heads} heads), but the input has {width}. {advice}"
        )

    def states(self, input_data: Tensor | None = None) -> Tensor:
        """Return each head's final state, ``(..., num_heads, 2**num_qubits)``, differentiably.

        It equals Qiskit's ``Statevector``, global phase included: qubit 0 is the lowest bit.
        """
        self.definition.check_pure("states")
        for hook in self._forward_pre_hooks.values():
            if isinstance(hook, BasePruningMethod):  # It renews the weights only before a call.
                hook(self, ())
        x, weight = self._arguments(input_data)
        dtype = torch.promote_types(
            x.dtype if x.is_floating_point() else weight.dtype, torch.float32
        )
        heads, leading = self.num_heads, x.shape[:-1]
        rows = x.to(dtype).reshape(math.prod(leading), heads, self.in_features // heads)
        own = weight.to(x.device, dtype).reshape(heads, 1, len(weight) // heads)
        with torch.autocast(x.device.type, enabled=False) if _under_autocast(x) else nullcontext():
            states = self._runner.states(rows.transpose(0, 1), own)
        return states.transpose(0, 1).reshape(*leading, heads, states.shape[2])

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Return a context in which, for this thread, the weights get no gradient."""
        outer, self._frozen.active = self._frozen.active, True
        try:
            yield
        finally:
            self._frozen.active = outer

    @property
    def neural_network(self) -> NeuralNetwork:
        """A network of qiskit-machine-learning that computes the same function."""
        return network_of(self._runner, self.output_shape)

    @property
    def circuit(self) -> QuantumCircuit:
        """One head, over ``definition.input_params`` and ``definition.weight_params``."""
        return self.definition.circuit

    @property
    def ansatz(self) -> QuantumCircuit:
        """The trainable part of ``circuit``."""
        return self.definition.ansatz

    @property
    def observables(self) -> list[SparsePauliOp]:
        """The operator behind each output of one head."""
        return self.definition.observables.operators

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._prepare()
        return self

    def _prepare(self) -> None:
        """Move the backend's constants to the weights' device and dtype, ahead of any call."""
        dtype = torch.promote_types(self.weight.dtype, torch.float32)
        self._runner.prepare(dtype, self.weight.device)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"num_qubits={self.num_qubits}, num_heads={self.num_heads}, backend={self.backend}"
        )


def _under_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled("cpu" if x.is_cpu else x.device.type)
