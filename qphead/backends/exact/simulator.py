"""Run a compiled circuit on batches of inputs, for all heads at once."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from torch import Tensor

from qphead.backends.exact import autodiff, tracing
from qphead.backends.exact.arrays import Array, library
from qphead.backends.exact.binding import Binding
from qphead.backends.exact.chunk import Chunk
from qphead.backends.exact.compiler import Plan, cast, compile_plan
from qphead.backends.exact.measurement import Sampler
from qphead.backends.exact.memory import check_fits, warm_allocator
from qphead.backends.exact.operands import Gradients, Totals
from qphead.circuits import Observables

# Amplitudes evolved together: what fits a CPU's cache, or keeps a GPU busy.
_CPU_CHUNK = 2**18
_GPU_CHUNK = 2**25
# Up to this many amplitudes, a call on the CPU runs in NumPy.
_NUMPY_LIMIT = 2**13
# Past this many amplitudes, not even a batch's final states are kept for the backward pass.
_RECOMPUTE_FROM = 2**25

# A precision, and a device or ``None`` for NumPy.
Place = tuple[torch.dtype, torch.device | None]


class Tape(NamedTuple):
    """What a forward pass keeps. Chunks that are missing are computed again."""

    place: Place
    binding: Binding
    chunks: list[Chunk]


class _Frozen(threading.local):
    """What a thread keeps while it is inside ``frozen``."""

    bindings: dict[Place, Binding] | None = None


class Simulator:
    """A unitary circuit as a differentiable function of batched inputs and shared weights.

    Args:
        circuit: The circuit, as ``unitary_part`` returns it.
        input_params: The parameters that differ from sample to sample.
        weight_params: The parameters that a batch shares.
        observables: What to measure. Without them the result is the state, in Qiskit's order and
            up to a global phase that may depend on the parameters.
        loads_amplitudes: Whether the inputs are the features of an ``AmplitudeEncoding`` that
            precedes the circuit, instead of parameters.
        sampler: Replaces the outcome weights of each measurement by a sample of them.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        input_params: Sequence[Parameter] = (),
        weight_params: Sequence[Parameter] = (),
        observables: Observables | None = None,
        loads_amplitudes: bool = False,
        sampler: Sampler | None = None,
    ) -> None:
        self.num_qubits: int = circuit.num_qubits
        self.gives_states = observables is None
        self.num_outputs = len(observables) if observables else 2**self.num_qubits
        check_fits(self.num_qubits, 1, torch.float32, torch.device("cpu"))
        plan = compile_plan(circuit, input_params, weight_params, observables, loads_amplitudes)
        self._master, self._sampler = plan, sampler
        self._needs_norm = loads_amplitudes and not observables
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_plans": {}, "_frozen": None, "handle": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._plans: dict[Place, Plan] = {}
        self._frozen = _Frozen()
        self.handle = autodiff.register(self)
        warm_allocator()

    def __call__(
        self, inputs: Tensor, weights: Tensor | None = None, sample: bool = True
    ) -> Tensor:
        """Map ``(heads, batch, inputs)`` and ``(heads, weights)`` to ``(heads, batch, ...)``."""
        heads, batch, _ = inputs.shape
        weights = inputs.new_zeros(0) if weights is None else weights.flatten()
        result = self.side_by_side(inputs.transpose(0, 1).flatten(1), weights, heads, sample)
        result = result.reshape(batch, heads, -1).transpose(0, 1)
        return result / result.norm(dim=2, keepdim=True) if self._needs_norm else result

    def side_by_side(self, inputs: Tensor, weights: Tensor, heads: int, sample: bool) -> Tensor:
        """The same for ``(batch, heads · inputs)`` and flat weights, as a layer has them."""
        if self._frozen.bindings is not None:
            weights = weights.detach()
        return autodiff.call(self, inputs, weights, heads, sample and self._sampler is not None)

    def prepare(self, dtype: torch.dtype, device: torch.device | None) -> Plan:
        """Return the plan with its constants on ``device``, where they are put once."""
        if (dtype, device) not in self._plans:
            if tracing.is_intercepted():
                return cast(self._master, dtype, device)
            with torch.inference_mode(False):
                self._plans[dtype, device] = cast(self._master, dtype, device)
        return self._plans[dtype, device]

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Treat the weights as constants, and keep what is computed from them."""
        outer, self._frozen.bindings = self._frozen.bindings, {}
        try:
            yield
        finally:
            self._frozen.bindings = outer

    @np.errstate(all="ignore")
    def forward(
        self,
        inputs: Tensor,
        weights: Tensor,
        heads: int,
        sample: bool = False,
        record: bool = False,
        plain: bool = False,
    ) -> tuple[Tensor, Tape]:
        """Return the result and a tape, which with ``record`` spares ``backward`` work.

        With ``plain`` it is torch operations alone, with no cache and no chunks, for PyTorch to
        follow.
        """
        # A traced batch size is a symbol, on which no choice may depend.
        batch = inputs.shape[0] if type(inputs.shape[0]) is int else 1
        if self.gives_states and batch > 1:
            check_fits(self.num_qubits, 1 + heads * batch // 4, inputs.dtype, inputs.device)
        tape = self._begin(weights, heads, batch, in_torch=sample or plain, fresh=plain)
        keep = record and heads * batch << self.num_qubits <= _RECOMPUTE_FROM
        results = []
        for part in self._split(inputs, heads, tape.place, whole=plain):
            chunk = Chunk(tape.binding, part, batch, self._sampler if sample else None)
            results.append(chunk.result)
            if keep:
                tape.chunks.append(chunk)
        return _side_by_side(results), tape

    @np.errstate(all="ignore")
    def backward(
        self,
        inputs: Tensor,
        weights: Tensor,
        heads: int,
        gradient: Tensor,
        tape: Tape | None,
        wants_weights: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the gradients of the inputs and, if they are wanted, of the weights."""
        place, binding, chunks = tape or self._begin(
            weights, heads, len(inputs), fresh=wants_weights
        )
        totals, of_inputs = Gradients(Totals(), Totals() if wants_weights else None), []
        for part, of_result in zip(
            self._split(inputs, heads, place), self._split(gradient, heads, place), strict=True
        ):
            chunk = chunks.pop(0) if chunks else Chunk(binding, part, inputs.shape[0], None)
            found = chunk.pull_back(of_result, totals)
            of_inputs.append(library(part).zeros_like(part) if found is None else found)
        if not wants_weights:
            return _side_by_side(of_inputs), None
        found = binding.pull_back(totals)
        of_weights = torch.zeros_like(weights) if found is None else _tensor(found.reshape(-1))
        return _side_by_side(of_inputs), of_weights

    def _begin(
        self, weights: Tensor, heads: int, batch: int, in_torch: bool = False, fresh: bool = False
    ) -> Tape:
        watched, kept = tracing.is_intercepted(), self._frozen.bindings
        small = weights.is_cpu and heads * batch << self.num_qubits <= _NUMPY_LIMIT
        place = weights.dtype, None if small and not (watched or in_torch) else weights.device
        shared = _array(weights, place).reshape(heads, 1, weights.shape[0] // heads)
        if kept is None or fresh or watched:
            return Tape(place, Binding(self.prepare(*place), shared, batch), [])
        if place not in kept:
            kept[place] = Binding(self.prepare(*place), shared * 1, math.inf)
        return Tape(place, kept[place], [])

    def _split(self, values: Tensor, heads: int, place: Place, whole: bool = False) -> list[Array]:
        """Cut ``(batch, heads · n)`` into chunks ``(heads, rows, n)``."""
        batch, width = values.shape
        by_head = _array(values, place).reshape(batch, heads, width // heads).swapaxes(0, 1)
        rows = max(1, ((_CPU_CHUNK if values.is_cpu else _GPU_CHUNK) >> self.num_qubits) // heads)
        if whole or batch <= rows:
            return [by_head]
        return [by_head[:, start : start + rows] for start in range(0, batch, rows)]


def _array(values: Tensor, place: Place) -> Array:
    return values if place[1] else np.ascontiguousarray(values.numpy(force=True))


def _tensor(values: Array) -> Tensor:
    return torch.from_numpy(values) if type(values) is np.ndarray else values


def _side_by_side(chunks: list[Array]) -> Tensor:
    """Join chunks ``(heads, rows, n)`` into a tensor ``(batch, heads · n)``."""
    parts = [chunk.swapaxes(0, 1) for chunk in chunks]
    # Always a copy, since a tape may hold the chunks.
    alone = len(parts) == 1 and type(parts[0]) is np.ndarray
    whole = parts[0].copy() if alone else library(parts[0]).concatenate(parts)
    return _tensor(whole.reshape(whole.shape[0], whole.shape[1] * whole.shape[2]))
