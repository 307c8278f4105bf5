"""The part of a call that depends on the inputs, for as many samples as fit the cache."""

from typing import Any

from qphead.backends.exact.arrays import (
    Array,
    conjugate,
    contiguous,
    from_parts,
    is_complex,
    library,
    row_norms,
    summed_to,
)
from qphead.backends.exact.binding import Binding
from qphead.backends.exact.evolution import Evolution, evolve
from qphead.backends.exact.measurement import Measurement, Sampler
from qphead.backends.exact.operands import INPUTS, Gradients, Operands
from qphead.circuits import AmplitudeEncoding


class Chunk:
    """The ``result`` for inputs ``(heads, rows, inputs)``, and the way back from it.

    The inputs are some or all of ``batch`` samples. All that is done here is differentiable, so
    autograd can take the place of ``pull_back``.
    """

    def __init__(
        self, binding: Binding, inputs: Array, batch: int, sampler: Sampler | None
    ) -> None:
        plan, (heads, rows, _), inputs = binding.plan, inputs.shape, contiguous(inputs)
        sources = {INPUTS: inputs, **binding.operands.sources}
        self._operands = operands = Operands(sources, binding.operands.matrices)
        self._formulas = [(each, each.apply(sources)) for each in plan.sample_formulas]
        self._registers = [
            evolve(each.start, each.steps, operands, batch * plan.branches)
            for each in binding.registers
        ]
        self._joins: list[tuple[Array, Array]] = []
        if plan.registers:
            state = self._registers[0].state
            for register in self._registers[1:]:
                lower, higher = (
                    each.reshape(*each.shape[:2], plan.branches, -1)
                    for each in (state, register.state)
                )
                self._joins.append((lower, higher))
                state = _flat(higher.mT * lower if plan.branches == 1 else higher.mT @ lower)
        else:
            state, self._scale = AmplitudeEncoding.amplitudes(inputs, row_norms(inputs))
        self._main = evolve(state, binding.steps, operands, batch)
        state = self._main.state
        if not is_complex(state):
            state = from_parts(state, library(state).zeros_like(state))
        if state.shape[:2] != (heads, rows):
            state = library(state).tile(state, (heads // len(state), rows // state.shape[1], 1))
        self.result = self._state = state
        self._batch, self._measurements = batch, plan.measurements
        for index, measurement in enumerate(plan.measurements):
            # Only the last change of basis is kept, or memory would grow with their number.
            values, *self._last = self._measure(measurement, sampler)
            self.result = self.result + values if index else values

    def _measure(
        self, measurement: Measurement, sampler: Sampler | None
    ) -> tuple[Array, Evolution, tuple]:
        turned = evolve(self._state, measurement.steps, self._operands, self._batch)
        values, memo = measurement.apply(turned.state, sampler)
        return values, turned, memo

    def pull_back(self, gradient: Array, totals: Gradients) -> Array | None:
        """Add to the shared gradients, and return that of the inputs, if they matter."""
        operands, gradient = self._operands, contiguous(gradient)
        dual = None if self._measurements else conjugate(gradient)
        for measurement in reversed(self._measurements):
            turned: Any
            turned, memo = self._last if dual is None else self._measure(measurement, None)[1:]
            part = turned.pull_back(measurement.pull_back(gradient, memo), operands, totals)
            dual = part if dual is None else dual + part
        dual = self._main.pull_back(summed_to(dual, self._main.state.shape[1]), operands, totals)
        if not self._registers:
            return dual.real / self._scale
        for register, (lower, higher) in zip(
            self._registers[:0:-1], self._joins[::-1], strict=True
        ):
            grid = dual.reshape(*dual.shape[:2], -1, lower.shape[3])
            register.pull_back(summed_to(_flat(lower @ grid.mT), higher.shape[1]), operands, totals)
            dual = summed_to(_flat(higher @ grid), lower.shape[1])
        self._registers[0].pull_back(dual, operands, totals)
        for formula, arguments in reversed(self._formulas):
            formula.pull_back(arguments, operands.sources, totals.sources)
        return totals.sources.pop(INPUTS, None)


def _flat(grid: Array) -> Array:
    return grid.reshape(*grid.shape[:2], -1)
