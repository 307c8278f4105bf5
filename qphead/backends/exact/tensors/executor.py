"""Run a plan in PyTorch operations, on any device.

The backward pass is the adjoint method, which undoes one step at a time, so that memory does not
grow with depth. It is written out, since autograd cannot run inside a custom operator.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from qphead.backends.exact import tuning
from qphead.backends.exact.compile.angles import INPUTS, WEIGHTS
from qphead.backends.exact.compile.frame import xors
from qphead.backends.exact.compile.plan import PauliTerm, SimulationPlan
from qphead.backends.exact.tensors.angles import Angles, Values
from qphead.backends.exact.tensors.linear import BitMap, Parities, Place, Sparse
from qphead.backends.exact.tensors.steps import tensor_steps
from qphead.circuits import AmplitudeEncoding
from qphead.circuits.probabilities import Outcomes


class Readout:
    """What the Pauli terms with the same X and Y positions add to the outputs."""

    def __init__(
        self, terms: Sequence[PauliTerm], num_qubits: int, num_outputs: int, place: Place
    ) -> None:
        x, self._imaginary = terms[0].x, terms[0].imaginary
        self._flip = BitMap([1 << q for q in range(num_qubits)], x, place) if x else None
        self._signs = Parities([term.z for term in terms], num_qubits, place)
        entries = [(k, t.output, t.factor) for k, t in zip(self._signs.cells, terms, strict=True)]
        self._outputs = Sparse(entries, (self._signs.size, num_outputs), place)

    def __call__(self, state: Tensor) -> Tensor:
        partners = self._partners(state)
        return self.weighted(state.real * partners.real + state.imag * partners.imag)

    def weighted(self, products: Tensor) -> Tensor:
        """Map ψ*(i ⊕ x) ψ(i), which without X or Y are the probabilities, to the outputs."""
        return self._outputs(self._signs.sums(products))

    def backward(self, state: Tensor, gradient: Tensor) -> Tensor:
        return self._signs.spread(self._outputs(2 * gradient, True)) * self._partners(state)

    def _partners(self, state: Tensor) -> Tensor:
        partners = self._flip(state) if self._flip else state
        return partners * 1j if self._imaginary else partners


class ProbabilityReadout:
    """Sums the probabilities of the basis states into the outputs."""

    def __init__(self, outcomes: Outcomes, num_qubits: int, num_outputs: int, place: Place) -> None:
        bits = {qubit: 1 << bit for bit, qubit in enumerate(outcomes.qubits)}
        outcome_of = xors([bits.get(qubit, 0) for qubit in range(num_qubits)], 0)
        self._targets, self._size = place.tensor(outcomes.outputs[outcome_of]), num_outputs

    def __call__(self, state: Tensor) -> Tensor:
        squares = state.real.square() + state.imag.square()
        sums = squares.new_zeros(*squares.shape[:-1], self._size)
        return sums.scatter_add(-1, self._targets.expand_as(squares), squares)

    def backward(self, state: Tensor, gradient: Tensor) -> Tensor:
        return 2 * gradient.index_select(-1, self._targets) * state


class TorchExecutor:
    """A plan with its constants in one precision on one device.

    Inputs, outputs and their gradients have shape ``(batch, heads · n)``, and weights are flat.
    """

    def __init__(self, plan: SimulationPlan, place: Place) -> None:
        self._plan, self._steps = plan, list(tensor_steps(plan, place))
        self.angles = Angles([step.angles for step in self._steps], plan.sources, place)
        order = plan.amplitudes.qubits if plan.amplitudes else ()
        self._to_state = BitMap([1 << order.index(q) for q in range(len(order))], 0, place)
        self._to_inputs = BitMap([1 << qubit for qubit in order], 0, place)
        groups = defaultdict(list)
        for term in plan.terms:
            groups[term.x, term.imaginary].append(term)
        sizes = plan.num_qubits, plan.num_outputs, place
        self._readouts: list[Readout | ProbabilityReadout] = [
            Readout(terms, *sizes) for terms in groups.values()
        ]
        if plan.outcomes:
            self._readouts.append(ProbabilityReadout(plan.outcomes, *sizes))

    def traceable(self, inputs: Tensor, weights: Tensor, heads: int) -> Tensor:
        """Return the outputs with no choice that depends on the batch, for PyTorch to follow."""
        values = _sources(inputs, weights, heads)
        state = self.evolve(self._start(values[INPUTS])[0], self.angles(values))
        if self._readouts:
            state = sum((each(state) for each in self._readouts[1:]), self._readouts[0](state))
        return state.transpose(0, 1).flatten(1)

    def evolve(self, state: Tensor, angles: list[Tensor]) -> Tensor:
        """Apply the plan's steps to states ``(heads, batch, 2**n)``."""
        for step, values in zip(self._steps, angles, strict=True):
            state = step.apply(state, values, False)
        return state

    def forward(
        self, inputs: Tensor, weights: Tensor, heads: int, keep: bool
    ) -> tuple[Tensor, None]:
        """Return the outputs. Nothing is kept, as the backward pass computes the states again."""
        parts = chunks(inputs, heads, self._plan.num_qubits)
        return torch.cat([self.traceable(part, weights, heads) for part in parts]), None

    def backward(
        self, inputs: Tensor, weights: Tensor, heads: int, gradient: Tensor, kept: object
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients of the inputs and of the weights."""
        parts = (chunks(each, heads, self._plan.num_qubits) for each in (inputs, gradient))
        found = [
            self._adjoint(_sources(part, weights, heads), _by_head(slope, heads))
            for part, slope in zip(*parts, strict=True)
        ]
        of_inputs = torch.cat([each[INPUTS].transpose(0, 1).flatten(1) for each in found])
        return of_inputs, torch.stack([each[WEIGHTS].flatten() for each in found]).sum(0)

    def _adjoint(self, values: Values, dual: Tensor) -> Values:
        (start, norm), angles, slopes = self._start(values[INPUTS]), self.angles(values), []
        state, gradient = self.evolve(start, angles), dual.contiguous()
        for index, each in enumerate(self._readouts):
            dual = each.backward(state, gradient) + (dual if index else 0)
        for step, own in zip(self._steps[::-1], angles[::-1], strict=True):
            slopes.append(step.slopes(state, dual))
            state, dual = step.apply(state, own, True), step.apply(dual, own, True)
        totals = self.angles.backward(values, slopes[::-1])
        if norm is not None:
            along = (start.real * dual.real).sum(-1, keepdim=True)
            padded = self._to_inputs(dual.real - along * start.real) / norm
            totals[INPUTS] = padded[..., : self._plan.num_inputs]
        return totals

    def _start(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the first state, and the inputs' norms if it is made of them."""
        if self._plan.amplitudes:
            real, scale = AmplitudeEncoding.amplitudes(inputs, inputs.detach().abs().amax(-1, True))
            norm = real.square().sum(-1, keepdim=True).sqrt()
            missing = 2**self._plan.num_qubits - self._plan.num_inputs
            real = self._to_state(torch.nn.functional.pad(real / norm, (0, missing)))
            return torch.complex(real, torch.zeros_like(real)), norm * scale
        ones = inputs.new_ones(*inputs.shape[:2], 1)
        real = torch.nn.functional.pad(ones, (0, 2**self._plan.num_qubits - 1))
        return torch.complex(real, torch.zeros_like(real)), None


def chunks(values: Tensor, heads: int, num_qubits: int) -> Sequence[Tensor]:
    """Cut a batch into parts whose states fit a CPU's cache, or keep a GPU busy."""
    amplitudes = tuning.CPU_CHUNK if values.is_cpu else tuning.GPU_CHUNK
    return values.split(max(1, (amplitudes >> num_qubits) // heads))


def _sources(inputs: Tensor, weights: Tensor, heads: int) -> Values:
    return {INPUTS: _by_head(inputs, heads), WEIGHTS: _by_head(weights[None], heads)}


def _by_head(values: Tensor, heads: int) -> Tensor:
    return values.reshape(values.shape[0], heads, values.shape[1] // heads).transpose(0, 1)
