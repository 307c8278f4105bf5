"""The part of a call that depends on the weights alone, and so is done once for a batch."""

from itertools import groupby

from qphead.backends.exact.arrays import Array, library
from qphead.backends.exact.compiler import Plan
from qphead.backends.exact.evolution import Evolution, evolve
from qphead.backends.exact.operands import ONE, WEIGHTS, Gradients, Operands
from qphead.backends.exact.steps import Diagonal, Multiply, Reorder, Step

# What a pass over the state costs for each amplitude, in operations of a large matrix product.
_PASS_COST = 100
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
        self.steps = plan.steps
        size = 2**plan.num_qubits
        if size < batch and len(self.steps) > 1:
            self._use_unitaries(size, batch)

    def _use_unitaries(self, size: int, batch: float) -> None:
        """Replace each stretch that the batch shares by its unitary, where that is cheaper.

        Building it means evolving the ``size`` basis states instead of the ``batch`` samples, and
        applying it is one matrix product, of half the cost if the states are real.
        """
        weights, steps = self.operands.sources[WEIGHTS], list[Step]()
        for per_sample, group in groupby(self.steps, _per_sample):
            stretch = list(group)
            product = _PASS_COST + size * (8 if steps or self.plan.registers else 4)
            worthwhile = (1 - size / batch) * sum(map(self._cost, stretch)) > product
            entries = (len(self._unitaries) + 1) * len(weights) * size**2
            worthwhile = worthwhile and entries <= _MAX_UNITARY_ENTRIES
            if worthwhile and not per_sample and not all(type(each) is Reorder for each in stretch):
                basis = library(weights).eye(size, dtype=weights.dtype, device=weights.device)
                key = -1 - len(self._unitaries)
                built = evolve(basis[None], stretch, self.operands, size)
                self._unitaries[key], self.operands.matrices[key] = built, built.state
                stretch = [Multiply(key, trainable=True)]
            steps += stretch
        self.steps = tuple(steps)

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
