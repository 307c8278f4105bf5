"""The part of a call that depends on the weights alone, and so is done once for a batch."""

import math
from itertools import groupby

from qphead.backends.exact.arrays import Array, library
from qphead.backends.exact.compiler import Plan, Register
from qphead.backends.exact.evolution import Evolution, evolve
from qphead.backends.exact.operands import ONE, WEIGHTS, Gradients, Operands
from qphead.backends.exact.steps import Branch, Diagonal, Multiply, Reorder, Step

# What a pass over the state costs for each amplitude, in operations of a large matrix product.
_PASS_COST = 100
_PRODUCT_COST = {"real": 4, "complex": 8, "shared": math.inf}
_MAX_UNITARY_ENTRIES = 2**23


class Binding:
    """A plan with its matrices, for weights ``(heads, 1, weights)`` and ``batch`` samples."""

    def __init__(self, plan: Plan, weights: Array, batch: float) -> None:
        sources = {WEIGHTS: weights, ONE: plan.one}
        self.plan = plan
        self._formulas = [(each, each.apply(sources)) for each in plan.shared_formulas]
        matrices, self._memo = plan.matrices.apply(sources)
        self.operands = Operands(sources, matrices)
        self._unitaries: dict[int, Evolution] = {}
        self.registers = plan.registers
        if plan.branches > 1:
            self.registers = tuple(
                Register(each.start, self._cheapest(each.steps, each.start.shape[2], batch))
                for each in plan.registers
            )
        start = "complex" if plan.registers else "real"
        self.steps = self._cheapest(plan.steps, 2**plan.num_qubits, batch, start)

    def _cheapest(
        self, steps: tuple[Step, ...], size: int, batch: float, start: str = "shared"
    ) -> tuple[Step, ...]:
        """Replace each stretch that the batch shares by its matrix, where that is cheaper.

        Building it means evolving the ``size`` basis states instead of the ``batch`` samples, and
        applying it is one matrix product. That is of half the cost on states that ``start`` real,
        and of no use on a start that the batch shares.
        """
        if batch <= size or len(steps) <= 1:
            return steps
        weights, chosen = self.operands.sources[WEIGHTS], list[Step]()
        for per_sample, group in groupby(steps, _per_sample):
            stretch, growth, cost = list(group), 1, 0
            for step in stretch:
                growth *= 2 if type(step) is Branch else 1
                cost += growth * self._cost(step)
            product = growth * (_PASS_COST + size * _PRODUCT_COST["complex" if chosen else start])
            entries = (len(self._unitaries) + 1) * len(weights) * growth * size**2
            worthwhile = (1 - size / batch) * cost > product and entries <= _MAX_UNITARY_ENTRIES
            if worthwhile and not per_sample and not all(type(each) is Reorder for each in stretch):
                basis = library(weights).eye(size, dtype=weights.dtype, device=weights.device)
                key = -1 - len(self._unitaries)
                built = evolve(basis[None], stretch, self.operands, growth * size)
                self._unitaries[key], self.operands.matrices[key] = built, built.state
                stretch = [Multiply(key, trainable=True)]
            chosen += stretch
        return tuple(chosen)

    def _cost(self, step: Step) -> int:
        width = self.operands.matrices[step.block].shape[1] if isinstance(step, Multiply) else 0
        return _PASS_COST + 8 * width

    def pull_back(self, totals: Gradients) -> Array | None:
        """Turn what the samples have added up into the gradient of the weights, if they matter."""
        assert totals.matrices is not None
        for key, built in self._unitaries.items():
            built.pull_back(totals.matrices.pop(key), self.operands, totals)
        self.plan.matrices.pull_back(self._memo, self.operands.sources, totals)
        for formula, arguments in reversed(self._formulas):
            formula.pull_back(arguments, self.operands.sources, totals.sources)
        return totals.sources.get(WEIGHTS)


def _per_sample(step: Step) -> bool:
    return isinstance(step, Diagonal) and step.per_sample
