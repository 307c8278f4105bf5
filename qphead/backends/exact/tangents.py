"""The derivatives of a circuit's state by its weights.

Each angle θ of a plan turns the state by exp(−iθP/2) for a Pauli product P, so
∂ψ/∂θ = ψ(θ + π)/2. Those states run as the heads of one simulator, and the chain rule adds them up.
A weight that many angles share, as in QAOA, takes six states in all, by central differences.
"""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from torch import Tensor

from qphead.backends.exact.compile.angles import INPUTS, WEIGHTS, Angle, Sources, Variable
from qphead.backends.exact.compile.compiler import lowered_circuit, measurements, plan_of
from qphead.backends.exact.compile.plan import Amplitudes, Diagonal, Rotations
from qphead.backends.exact.memory import check_fits
from qphead.backends.exact.simulator import Simulator
from qphead.backends.exact.tensors.angles import Angles
from qphead.backends.exact.tensors.linear import Place

_PLACE = Place(torch.float64, torch.device("cpu"))
# The most amplitudes, and the most weights, that one call of the simulator handles.
_CHUNK = 2**18
# Central differences of sixth order. Where a step turns the state by at most this angle, they are
# good to about 1e-12 of the fastest turn, which is also what rounding leaves.
_DIFFERENCES = {-3: -1 / 60, -2: 3 / 20, -1: -3 / 4, 1: 3 / 4, 2: -3 / 20, 3: 1 / 60}
_LARGEST_TURN = 0.02

_Turns = Rotations | Diagonal


class Tangents:
    """|∂_jψ⟩ − |ψ⟩⟨ψ|∂_jψ⟩ for each weight j: how it moves the state, apart from a global phase.

    The arguments are those of ``Simulator``. Everything is float64, on the CPU.

    Attributes:
        size: About how many complex numbers one sample takes.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        input_params: Sequence[Parameter],
        weight_params: Sequence[Parameter],
        loads_amplitudes: bool = False,
    ) -> None:
        width, self._count = circuit.num_qubits, len(weight_params)
        # check_fits allows 8 states for each, so this asks for twice what the result takes.
        check_fits(width, self._count // 4 + 1, *_PLACE, "Use fewer qubits or parameters.")
        lowered = lowered_circuit(circuit, input_params, weight_params)
        start = Amplitudes(2**width, tuple(range(width))[::-1]) if loads_amplitudes else None
        plan, sources = plan_of(lowered, *measurements(None, width), start), lowered.sources

        steps = [type(e)(dict(e.angles)) if isinstance(e, _Turns) else e for e in plan.steps]
        places = [(e.angles, key) for e in steps if isinstance(e, _Turns) for key in e.angles]
        nonlinear = _weights_in(
            [a for _, each in sources.definitions.values() for a in each], sources
        )
        shared = _step_sizes([own[key] for own, key in places], nonlinear)

        # A probe is a state with one weight moved. The first moves none, and gives ψ itself.
        probes, angles, reads = [(0, 0.0)], list[Angle](), list[set[int]]()
        for own, key in places:
            if read := _weights_in([own[key]], sources).difference(shared):
                # An angle is shifted through a further weight, which is added to it alone.
                shift = Variable(WEIGHTS, self._count + len(angles), per_sample=False)
                probes.append((shift.position, math.pi))
                angles.append(own[key])
                reads.append(read)
                own[key] += Angle(0.0, ((shift, 1.0),))
        self._chain = _Chain(angles, reads, sources, constant=not nonlinear)
        sources.sizes[WEIGHTS] += len(angles)
        self._simulator = Simulator.of(dataclasses.replace(plan, steps=tuple(steps)))

        # A term is a probe times a factor, and adds to one weight's tangent.
        terms, factors = [(k + 1, j) for k, j in self._chain.entries], []
        for j, size in shared.items():
            for offset, factor in _DIFFERENCES.items():
                terms.append((len(probes), j))
                probes.append((j, offset * size))
                factors.append(factor / size)
        self._moved, self._amounts = map(_PLACE.tensor, zip(*probes, strict=True))
        self._probes, targets = np.array(terms, dtype=np.int64).reshape(-1, 2).T
        self._targets, self._factors = _PLACE.tensor(targets), _PLACE.tensor(factors)[:, None]
        self.size = (self._count + 1 << width) + self._chain.size

    @torch.no_grad()
    def __call__(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Map ``(batch, inputs)`` and ``(P,)`` to the tangents as reals, ``(P, batch, 2ⁿ⁺¹)``."""
        batch, plan = len(inputs), self._simulator.plan
        tangents = inputs.new_zeros(self._count, batch, 2 * plan.num_outputs)
        if not len(self._probes):
            return tangents
        slopes = self._chain.slopes(inputs[:, :0] if plan.amplitudes else inputs, weights)
        factors = torch.cat([slopes / 2, self._factors.expand(-1, slopes.shape[1])])
        row = torch.nn.functional.pad(weights, (0, plan.sources.sizes[WEIGHTS] - self._count))
        heads = max(_CHUNK // (batch * plan.num_outputs), 1)
        heads = min(heads, max(_CHUNK // len(row), 16))
        for first in range(0, len(self._moved), heads):
            moved, amounts = (e[first : first + heads, None] for e in (self._moved, self._amounts))
            rows = row.expand(len(moved), -1).scatter_add(1, moved, amounts)
            states = self._simulator(inputs.expand(len(rows), -1, -1), rows)
            if not first:
                turned = torch.view_as_real(1j * states[0]).flatten(1)
            own = slice(*self._probes.searchsorted([first, first + heads]))
            parts = torch.view_as_real(states).flatten(2)[self._probes[own] - first]
            tangents.index_add_(0, self._targets[own], parts.mul_(factors[own, :, None]))
        # The norm is constant, so the part of a tangent along ψ is a real multiple of iψ.
        along = torch.bmm(tangents.transpose(0, 1), turned[:, :, None]).transpose(0, 1)
        return tangents.addcmul_(along, turned, value=-1)


class _Chain:
    """The sparse Jacobian of some angles by the weights.

    Args:
        angles: Its rows.
        reads: The columns to take in each row.
        sources: The angles' variables.
        constant: Whether it is the same for all inputs and weights.

    Attributes:
        entries: The row and the column of each entry, ordered by row.
        size: About how many numbers `slopes` holds for one sample.
    """

    def __init__(
        self, angles: list[Angle], reads: list[set[int]], sources: Sources, constant: bool
    ) -> None:
        self._angles = Angles([angles], sources, _PLACE)
        self.entries = [(k, j) for k, read in enumerate(reads) for j in sorted(read)]
        rows, columns = np.array(self.entries, dtype=np.int64).reshape(-1, 2).T
        # Angles that have no weight in common share a backward pass, so one pass is the rule.
        passes, taken = np.zeros(len(angles), dtype=np.int64), defaultdict[int, int](int)
        for k, read in enumerate(reads):
            busy = reduce(or_, (taken[j] for j in read))
            free = ~busy & busy + 1
            passes[k] = free.bit_length() - 1
            taken.update({j: taken[j] | free for j in read})
        self._places = _PLACE.tensor(passes[rows]), slice(None), _PLACE.tensor(columns)
        self._seeds = _PLACE.tensor(np.arange(passes.max(initial=0) + 1)[:, None, None] == passes)
        self.size = len(self._seeds) * (len(angles) + sum(sources.sizes.values())) + len(rows)
        self._constant: Tensor | None = None
        if constant:
            inputs, weights = (np.zeros((1, sources.sizes[each])) for each in (INPUTS, WEIGHTS))
            self._constant = self.slopes(_PLACE.tensor(inputs), _PLACE.tensor(weights))

    def slopes(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Return the value of each entry for each sample, ``(entries, batch or 1)``."""
        if self._constant is not None:
            return self._constant
        shape = len(self._seeds), len(inputs), -1
        values = {INPUTS: inputs.expand(shape), WEIGHTS: weights.expand(shape)}
        self._angles(values)
        found = self._angles.backward(values, [self._seeds.double().expand(shape)])[WEIGHTS]
        return found[self._places]


def _step_sizes(angles: list[Angle], nonlinear: set[int]) -> dict[int, float]:
    """Return a step for each weight that central differences serve with fewer states than shifts.

    Where a weight enters linearly, with coefficients c, ψ has no frequency in it above Σ|c| / 2.
    """
    uses, frequencies = Counter[int](), defaultdict[int, float](float)
    for angle in angles:
        own = [(v.position, abs(c) / 2) for v, c in angle.terms if v.source == WEIGHTS and c]
        uses.update({j for j, _ in own})
        for j, frequency in own:
            frequencies[j] += frequency
    # A power of two is added to a weight with the least rounding.
    return {
        j: 2.0 ** math.floor(math.log2(_LARGEST_TURN / frequencies[j]))
        for j, count in uses.items()
        if count > len(_DIFFERENCES) and j not in nonlinear
    }


def _weights_in(angles: Sequence[Angle], sources: Sources) -> set[int]:
    """Return the weights that the angles read, themselves or through formulas."""
    found = set()
    for variable, _ in (term for angle in angles for term in angle.terms):
        if variable.source == WEIGHTS:
            found.add(variable.position)
        elif variable.source != INPUTS:
            found |= _weights_in(sources.definitions[variable][1], sources)
    return found
