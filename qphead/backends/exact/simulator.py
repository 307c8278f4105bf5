"""Run a compiled circuit on batches of inputs, for all heads at once."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qphead.backends.exact.compiler import Measurement, Plan, cast, compile_plan
from qphead.backends.exact.evolution import Bound, as_complex, evolve, with_unitaries
from qphead.backends.exact.memory import check_fits
from qphead.backends.exact.steps import Diagonal, Multiply, Step
from qphead.circuits import AmplitudeEncoding, Observables

# Amplitudes evolved together: what fits a CPU's cache, or keeps a GPU busy.
_CPU_CHUNK = 2**18
_GPU_CHUNK = 2**25
# Past this many amplitudes in a batch, not even final states are kept for the backward pass.
_RECOMPUTE_FROM = 2**26

Sampler = Callable[[Tensor], Tensor]


class BoundPlan(NamedTuple):
    """A plan with everything evaluated that depends on the weights alone."""

    plan: Plan
    weights: Tensor
    registers: list[list[Bound]]
    steps: list[Bound]
    measurements: list[list[Bound]]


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
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        input_params: Sequence[Parameter] = (),
        weight_params: Sequence[Parameter] = (),
        observables: Observables | None = None,
        loads_amplitudes: bool = False,
    ) -> None:
        self.num_qubits: int = circuit.num_qubits
        check_fits(self.num_qubits, 1, torch.float32, torch.device("cpu"))
        with torch.inference_mode(False), torch.device("cpu"):
            plan = compile_plan(circuit, input_params, weight_params, observables, loads_amplitudes)
        self._master = plan
        self._plans: dict[str, Plan] = {}

    def __call__(self, inputs: Tensor, weights: Tensor | None = None) -> Tensor:
        """Map ``(heads, batch, inputs)`` and ``(heads, weights)`` to ``(heads, batch, ...)``."""
        weights = inputs.new_zeros(inputs.shape[0], 0) if weights is None else weights
        return self.run(self.bind(weights.unsqueeze(1), inputs.shape[1]), inputs)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_plans": {}}

    @torch.compiler.assume_constant_result
    def prepare(self, dtype: torch.dtype, device: torch.device) -> str:
        """Put the constants on ``device``, once, and return the key that they are kept under."""
        key = f"{dtype} {device}"
        if key not in self._plans:
            with torch.inference_mode(False):
                self._plans[key] = cast(self._master, dtype, device)
        return key

    def bind(self, weights: Tensor, batch: float = math.inf) -> BoundPlan:
        """Evaluate what ``batch`` samples will share, for weights ``(heads, 1, weights)``."""
        key = self.prepare(weights.dtype, weights.device)
        plan = self._plans[key]
        matrices = plan.matrices(weights)

        size = 2**self.num_qubits
        return BoundPlan(
            plan,
            weights,
            [_bind(register.steps, matrices, weights) for register in plan.registers],
            with_unitaries(
                _bind(plan.steps, matrices, weights), batch, size, not plan.registers, weights
            ),
            [_bind(measurement.steps, matrices, weights) for measurement in plan.measurements],
        )

    def run(self, bound: BoundPlan, inputs: Tensor, sampler: Sampler | None = None) -> Tensor:
        """Return the outputs; ``sampler`` replaces the probabilities of each measurement."""
        heads, batch, _ = inputs.shape
        chunk = max(1, ((_CPU_CHUNK if inputs.is_cpu else _GPU_CHUNK) >> self.num_qubits) // heads)
        if batch <= chunk:
            result = _run_chunk(bound, inputs, batch, sampler)
        elif heads * batch << self.num_qubits > _RECOMPUTE_FROM and sampler is None:
            parts = [
                checkpoint(_run_chunk, bound, part, batch, None, use_reentrant=False)
                for part in inputs.split(chunk, dim=1)
            ]
            result = torch.cat(parts, dim=1)
        else:
            parts = [_run_chunk(bound, part, batch, sampler) for part in inputs.split(chunk, dim=1)]
            result = torch.cat(parts, dim=1)
        # What cannot change the result still gets a gradient, of zero.
        for used, values in (
            (bound.plan.uses_inputs, inputs),
            (bound.plan.uses_weights, bound.weights),
        ):
            if not used:
                result = result + values[..., :0].sum(dim=-1, keepdim=True)
        return result


def _bind(steps: Sequence[Step], matrices: dict[int, Tensor], weights: Tensor) -> list[Bound]:
    return [(step, _shared_operand(step, matrices, weights)) for step in steps]


def _shared_operand(step: Step, matrices: dict[int, Tensor], weights: Tensor) -> Tensor | None:
    if isinstance(step, Multiply):
        return matrices[step.block]
    if isinstance(step, Diagonal) and not step.angles.per_sample:
        return step.angles(weights, weights)
    return None


def _run_chunk(bound: BoundPlan, inputs: Tensor, batch: int, sampler: Sampler | None) -> Tensor:
    plan, (heads, rows, _) = bound.plan, inputs.shape

    def advance(state: Tensor, steps: list) -> Tensor:
        complete = [
            (step, step.angles(inputs, bound.weights))
            if operand is None and isinstance(step, Diagonal)
            else (step, operand)
            for step, operand in steps
        ]
        return evolve(state, complete, batch)

    if plan.registers:
        state, *higher = [
            advance(register.start.expand(heads, 1, -1), steps)
            for register, steps in zip(plan.registers, bound.registers, strict=True)
        ]
        for factor in higher:
            state = (factor.unsqueeze(3) * state.unsqueeze(2)).flatten(2)
    else:
        state = AmplitudeEncoding.amplitudes(inputs)
    state = as_complex(advance(state, bound.steps))
    if not plan.uses_inputs:
        state = state.expand(-1, rows, -1)
    if not plan.measurements:
        return state if plan.registers else state / torch.linalg.vector_norm(state, 2, 2, True)
    total, *others = [
        _measure(advance(state, steps), measurement, sampler, normalise=not plan.registers)
        for measurement, steps in zip(plan.measurements, bound.measurements, strict=True)
    ]
    return sum(others, total)


def _measure(
    state: Tensor, measurement: Measurement, sampler: Sampler | None, normalise: bool
) -> Tensor:
    parts = torch.view_as_real(state).flatten(2)
    squares = parts * parts
    values = measurement.parities.analyse(squares if sampler is None else sampler(squares))
    if normalise:
        values, norm = values.split_with_sizes([values.shape[2] - 1, 1], dim=2)
        values = values / norm
    return measurement.outputs(values)
