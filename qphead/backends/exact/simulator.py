"""Run a compiled circuit on batches of inputs, for all heads at once."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from torch import Tensor

from qphead.backends import torch_internals
from qphead.backends.exact import autodiff
from qphead.backends.exact.compile.angles import WEIGHTS
from qphead.backends.exact.compile.compiler import compile_plan
from qphead.backends.exact.compile.plan import SimulationPlan
from qphead.backends.exact.memory import check_fits
from qphead.backends.exact.sampling import Sampler, Settings
from qphead.backends.exact.tensors.executor import TorchExecutor, chunks
from qphead.backends.exact.tensors.linear import Place
from qphead.circuits import Observables

if TYPE_CHECKING:
    from qphead.backends.exact.kernels.executor import KernelExecutor

T = TypeVar("T")
_PRECISIONS = (torch.float32, torch.float64)
_USE_KERNELS = ContextVar("use_kernels", default=True)


@contextmanager
def without_kernels() -> Iterator[None]:
    """Run this thread's circuits in PyTorch operations on the CPU too, as they run on a GPU."""
    token = _USE_KERNELS.set(False)
    try:
        yield
    finally:
        _USE_KERNELS.reset(token)


class Simulator:
    """A unitary circuit as a differentiable function of batched inputs and shared weights.

    Args:
        circuit: The circuit, as ``unitary_part`` returns it.
        input_params: The parameters that differ from sample to sample.
        weight_params: The parameters that a batch shares.
        observables: What to measure. Without them the result is the state, in Qiskit's order.
        loads_amplitudes: Whether the inputs are the features of an ``AmplitudeEncoding`` that
            precedes the circuit, instead of parameters.
        sampler: Replaces the probabilities of each measurement by a sample of them.

    Attributes:
        plan: The compiled circuit, which can be printed.
    """

    plan: SimulationPlan
    _observables: Observables | None
    _sampler: Sampler | None

    def __init__(
        self,
        circuit: QuantumCircuit,
        input_params: Sequence[Parameter] = (),
        weight_params: Sequence[Parameter] = (),
        observables: Observables | None = None,
        loads_amplitudes: bool = False,
        sampler: Sampler | None = None,
    ) -> None:
        check_fits(circuit.num_qubits, 1, torch.float32, torch.device("cpu"))
        plan = compile_plan(circuit, input_params, weight_params, observables, loads_amplitudes)
        self.__setstate__({"plan": plan, "_observables": observables, "_sampler": sampler})

    @classmethod
    def of(
        cls,
        plan: SimulationPlan,
        observables: Observables | None = None,
        sampler: Sampler | None = None,
    ) -> Self:
        """Return a simulator of a compiled plan. It needs the observables only to sample them."""
        simulator = cls.__new__(cls)
        simulator.__setstate__({"plan": plan, "_observables": observables, "_sampler": sampler})
        return simulator

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("plan", "_observables", "_sampler")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        plan = self.plan
        self.num_qubits, self.num_outputs = plan.num_qubits, plan.num_outputs
        self.gives_states = plan.gives_states
        self._widths = plan.num_inputs, plan.sources.sizes[WEIGHTS]
        self._built: dict[tuple[object, Place], Any] = {}
        self.handle = autodiff.register(self)

    def __call__(
        self, inputs: Tensor, weights: Tensor | None = None, sample: bool = True
    ) -> Tensor:
        """Map ``(heads, batch, inputs)`` and ``(heads, weights)`` to ``(heads, batch, ...)``."""
        heads, batch, _ = inputs.shape
        weights = inputs.new_zeros(0) if weights is None else weights.flatten()
        result = self.side_by_side(inputs.transpose(0, 1).flatten(1), weights, heads, sample)
        return result.reshape(batch, heads, self.num_outputs).transpose(0, 1)

    def side_by_side(self, inputs: Tensor, weights: Tensor, heads: int, sample: bool) -> Tensor:
        """The same for ``(batch, heads · inputs)`` and flat weights, as a layer has them."""
        return autodiff.call(self, inputs, weights, heads, sample and self._sampler is not None)

    def prepare(self, dtype: torch.dtype, device: torch.device) -> None:
        """Put the plan's constants on an accelerator now, so that no call has to."""
        if device.type != "cpu":
            self._constants(TorchExecutor, self.plan, Place(dtype, device))

    def executor(self, inputs: Tensor, traced: bool = False) -> "KernelExecutor | TorchExecutor":
        """Return the kernels for tensors on the CPU, unless PyTorch must see the operations."""
        if inputs.is_cpu and not traced and _USE_KERNELS.get() and self._kernels:
            return self._kernels
        return self._constants(TorchExecutor, self.plan, Place(inputs.dtype, inputs.device))

    def forward(
        self, inputs: Tensor, weights: Tensor, heads: int, sample: bool, keep: bool, traced: bool
    ) -> tuple[Tensor, Any]:
        """Return the result and, with ``keep``, what spares ``backward`` work."""
        self._check(inputs, weights, heads)
        if sample:
            return self._sampled(inputs, weights, heads), None
        return self.executor(inputs, traced).forward(inputs, weights, heads, keep)

    def backward(
        self, inputs: Tensor, weights: Tensor, heads: int, gradient: Tensor, kept: Any, traced: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients of the inputs and of the weights."""
        self._check(inputs, weights, heads)
        return self.executor(inputs, traced).backward(inputs, weights, heads, gradient, kept)

    def traceable(self, inputs: Tensor, weights: Tensor, heads: int) -> Tensor:
        """Return the result from operations that PyTorch can follow and differentiate."""
        executor = self._constants(TorchExecutor, self.plan, Place(inputs.dtype, inputs.device))
        return executor.traceable(inputs, weights, heads)

    def _check(self, inputs: Tensor, weights: Tensor, heads: int) -> None:
        """Refuse what would make the kernels read past the end of a tensor."""
        (batch, width), widths = inputs.shape, self._widths
        if width != heads * widths[0] or weights.shape != (heads * widths[1],):
            raise ValueError(
                f"{heads} heads take {heads * widths[0]} inputs and {heads * widths[1]} weights, "
                f"but they were given {width} and the shape {tuple(weights.shape)}."
            )
        if inputs.dtype != weights.dtype or inputs.dtype not in _PRECISIONS:
            raise TypeError(
                f"Inputs and weights must both be float32 or both float64, not {inputs.dtype} and "
                f"{weights.dtype}."
            )
        if self.gives_states and batch > 1:
            check_fits(self.plan.num_qubits, 1 + heads * batch // 4, inputs.dtype, inputs.device)

    def _sampled(self, inputs: Tensor, weights: Tensor, heads: int) -> Tensor:
        assert self._sampler is not None
        if self.plan.outcomes:
            exact, _ = self.executor(inputs).forward(inputs, weights, heads, False)
            return self._sampler(exact.view(len(inputs), heads, -1)).flatten(1).clamp(min=0)
        place, parts = Place(inputs.dtype, inputs.device), []
        settings = self._constants(Settings, self._observables, place)
        for part in chunks(inputs, heads, self.plan.num_qubits):
            states, _ = self._of_states.executor(part).forward(part, weights, heads, False)
            parts.append(settings.estimate(states.view(len(part), heads, -1), self._sampler))
        return torch.cat([each.flatten(1) for each in parts])

    @cached_property
    def _of_states(self) -> "Simulator":
        """The same steps with nothing measured. The phases that they leave out change no count."""
        return self.of(dataclasses.replace(self.plan, terms=(), num_outputs=2**self.num_qubits))

    @cached_property
    def _kernels(self) -> "KernelExecutor | None":
        # Numba takes a moment to import, and a GPU needs none of it.
        from qphead.backends.exact.kernels.executor import KernelExecutor

        return KernelExecutor(self.plan) if KernelExecutor.can_run(self.plan) else None

    def _constants(self, kind: Callable[[Any, Place], T], source: object, place: Place) -> T:
        """Return ``kind(source, place)``, built once unless its tensors might be stand-ins."""
        if (kind, place) not in self._built:
            if torch_internals.is_intercepted():
                return kind(source, place)
            with torch.inference_mode(False):
                self._built[kind, place] = kind(source, place)
        return self._built[kind, place]
