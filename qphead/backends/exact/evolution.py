"""Run steps on a batch of states, choosing the way by its cost in time and memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qphead.backends.exact.steps import Diagonal, Multiply, Reorder, Step

# A step with its operand. A per-sample diagonal has none until the inputs are known.
Bound = tuple[Step, Any]

# Backpropagation stores a state for each step. Past this many bytes, the adjoint method takes over.
_STORAGE_LIMIT = 2**26
# Costs for each amplitude, in floating-point operations of a large matrix product.
_PASS_COST = 100
_MAX_UNITARY_ENTRIES = 2**23


def evolve(state: Tensor, steps: Sequence[Bound], batch: int) -> Tensor:
    """Apply ``steps`` to states that are some or all of a batch of ``batch`` samples."""
    heads, _, size = state.shape
    if len(steps) > 2 and len(steps) * heads * batch * size * 8 > _STORAGE_LIMIT:
        kinds, operands = zip(*steps, strict=True)
        rows = max([state.shape[1], *[o.shape[1] for s, o in steps if isinstance(s, Diagonal)]])
        return _Adjoint.apply(as_complex(state).expand(-1, rows, -1), _Steps(kinds), *operands)
    for step, operand in steps:
        state = step.apply(state, operand)
    return state


def as_complex(state: Tensor) -> Tensor:
    """Return the state with a complex dtype."""
    if state.is_complex():
        return state
    return state.to(torch.complex128 if state.dtype == torch.float64 else torch.complex64)


def with_unitaries(
    steps: list[Bound], batch: float, size: int, real_start: bool, weights: Tensor
) -> list[Bound]:
    """Replace each stretch that the batch shares by its unitary, where that is cheaper.

    Building it means evolving the ``size`` basis states instead of the ``batch`` samples, and
    applying it is one matrix product, of half the cost if the states are real.
    """
    heads = weights.shape[0]
    if batch <= size or len(steps) < 2 or heads * size**2 > _MAX_UNITARY_ENTRIES:
        return steps
    stretches: list[list[Bound]] = [[]]
    for step, operand in steps:
        if operand is None and not isinstance(step, Reorder):
            stretches += [[(step, operand)], []]
        else:
            stretches[-1].append((step, operand))
    result: list[Bound] = []
    for stretch in stretches:
        cost = sum([_cost(step, operand) for step, operand in stretch])
        product = _PASS_COST + size * (4 if real_start and not result else 8)
        if len(stretch) > 1 and (1 - size / batch) * cost > product:
            basis = torch.eye(size, dtype=weights.dtype, device=weights.device)
            unitary = as_complex(evolve(basis.expand(heads, -1, -1), stretch, size))
            result.append((Multiply(block=-1), unitary))
        else:
            result += stretch
    return result


def _cost(step: Step, operand: Any) -> int:
    return _PASS_COST + (8 * operand.shape[1] if isinstance(step, Multiply) else 0)


class _Steps:
    """Hides the steps from ``torch.func``, which would look for tensors inside a tuple."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps


class _Adjoint(torch.autograd.Function):
    """Keeps only the final state, and recovers the others by undoing the steps.

    The backward pass is made of differentiable operations, so higher derivatives work too.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(state: Tensor, held: _Steps, *operands: Any) -> Tensor:
        for step, operand in zip(held.steps, operands, strict=True):
            state = step.apply(state, operand)
        return state

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.steps = inputs[1].steps
        ctx.save_for_backward(output, *inputs[2:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        state, *operands = ctx.saved_tensors
        dual, gradients = gradient.conj().resolve_conj(), []
        for step, operand in zip(ctx.steps[::-1], operands[::-1], strict=True):
            state, dual, of_operand = step.undo(state, dual, operand)
            gradients.append(of_operand)
        return dual.conj().resolve_conj(), None, *gradients[::-1]
