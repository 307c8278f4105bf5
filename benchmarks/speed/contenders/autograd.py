"""Passes through PyTorch's autograd."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from benchmarks.speed.problems import Pass, Problem

Function = Callable[[Tensor, Tensor], Tensor]


def differentiated(forward: Callable[[], Tensor], leaves: Sequence[Tensor], by: Tensor) -> Pass:
    """Return the pass that pulls ``by`` back to those of ``leaves`` that are not empty."""
    leaves = [leaf.requires_grad_() for leaf in leaves if leaf.numel()]

    def run() -> tuple[Tensor, ...]:
        outputs = forward()
        return outputs.detach(), *torch.autograd.grad(outputs, leaves, by)

    return run


def all_heads(function: Function, problem: Problem) -> Pass:
    x, weights, by = map(torch.from_numpy, (problem.inputs, problem.weights, problem.direction))
    return differentiated(lambda: function(x, weights), (x, weights), by)


def head_by_head(head: Function, problem: Problem) -> Pass:
    def function(x: Tensor, weights: Tensor) -> Tensor:
        return torch.stack([head(*each) for each in zip(x.unbind(1), weights, strict=True)], 1)

    return all_heads(function, problem)
