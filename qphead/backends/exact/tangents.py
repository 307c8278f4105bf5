"""The derivatives of a circuit's state by its weights, exactly.

Each angle θ of a plan turns the state by exp(−iθP/2) for a Pauli product P, so
∂ψ/∂θ = ψ(θ + π)/2. Those states run as the heads of one simulator, and the chain rule adds them up.
"""

import dataclasses
import math
from collections import defaultdict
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

        # Each angle that depends on a weight gets a further weight added to it, for its shift.
        angles, reads, steps = list[Angle](), list[set[int]](), []
        for step in plan.steps:
            if isinstance(step, Rotations | Diagonal):
                step = type(step)(dict(step.angles))
                for key, angle in step.angles.items():
                    if read := _weights_in(angle, sources):
                        shift = Variable(WEIGHTS, self._count + len(angles), per_sample=False)
                        step.angles[key] += Angle(0.0, ((shift, 1.0),))
                        angles.append(angle)
                        reads.append(read)
            steps.append(step)
        self._chain = _Chain(angles, reads, sources)
        sources.sizes[WEIGHTS] += len(angles)
        self._simulator = Simulator.of(dataclasses.replace(plan, steps=tuple(steps)))
        self.size = (self._count + 1 << width) + self._chain.size

    @torch.no_grad()
    def __call__(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Map ``(batch, inputs)`` and ``(P,)`` to the tangents as reals, ``(P, batch, 2ⁿ⁺¹)``."""
        batch, chain, size = len(inputs), self._chain, self._simulator.num_outputs
        tangents = inputs.new_zeros(self._count, batch, 2 * size)
        if not chain.num_angles:
            return tangents
        as_angles = inputs[:, :0] if self._simulator.plan.amplitudes else inputs
        halves = chain.slopes(as_angles, weights) / 2
        row = torch.nn.functional.pad(weights, (0, chain.num_angles))
        heads = max(_CHUNK // (batch * size), 1)
        heads = min(heads, max(_CHUNK // len(row), 16))
        # The head before the first angle's has no shift, and gives the state itself.
        for first in range(-1, chain.num_angles, heads):
            last = min(first + heads, chain.num_angles)
            shifted = row.repeat(last - first, 1)
            shifted[:, self._count :].diagonal(first).fill_(math.pi)
            states = self._simulator(inputs.expand(len(shifted), -1, -1), shifted)
            if first < 0:
                state = states[0].clone()
            own = slice(*chain.angles.searchsorted([first, last]))
            parts = torch.view_as_real(states).flatten(2)[chain.angles[own] - first]
            tangents.index_add_(0, chain.weights[own], parts.mul_(halves[own, :, None]))
        # The norm is constant, so the part of a tangent along ψ is a real multiple of iψ.
        turned = torch.view_as_real(1j * state).flatten(1)
        along = torch.einsum("pbi,bi->pb", tangents, turned)
        return tangents.addcmul_(along[:, :, None], turned, value=-1)


class _Chain:
    """The entries of the sparse Jacobian of some angles by the weights, ordered by angle.

    Attributes:
        angles: The row of each entry.
        weights: The column of each entry.
        size: About how many numbers `slopes` holds for one sample.
    """

    def __init__(self, angles: list[Angle], reads: list[set[int]], sources: Sources) -> None:
        self.num_angles, self._angles = len(angles), Angles([angles], sources, _PLACE)
        entries = [(k, j) for k, read in enumerate(reads) for j in sorted(read)]
        self.angles, columns = np.array(entries, dtype=np.int64).reshape(-1, 2).T
        self.weights = _PLACE.tensor(columns)
        # Angles that have no weight in common share a backward pass, so one pass is the rule.
        passes, taken = np.zeros(len(angles), dtype=np.int64), defaultdict[int, int](int)
        for k, read in enumerate(reads):
            busy = reduce(or_, (taken[j] for j in read))
            free = ~busy & busy + 1
            passes[k] = free.bit_length() - 1
            taken.update({j: taken[j] | free for j in read})
        self._passes = _PLACE.tensor(passes[self.angles])
        self._seeds = _PLACE.tensor(np.arange(passes.max(initial=0) + 1)[:, None, None] == passes)
        self.size = len(self._seeds) * (len(angles) + sum(sources.sizes.values())) + len(entries)

    def slopes(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Return the value of each entry for each sample, ``(entries, batch)``."""
        shape = len(self._seeds), len(inputs), -1
        values = {INPUTS: inputs.expand(shape), WEIGHTS: weights.expand(shape)}
        self._angles(values)
        found = self._angles.backward(values, [self._seeds.double().expand(shape)])[WEIGHTS]
        return found[self._passes, :, self.weights]


def _weights_in(angle: Angle, sources: Sources) -> set[int]:
    """Return the weights that an angle reads, itself or through formulas."""
    found = set()
    for variable, _ in angle.terms:
        if variable.source == WEIGHTS:
            found.add(variable.position)
        elif variable.source != INPUTS:
            found.update(*(_weights_in(e, sources) for e in sources.definitions[variable][1]))
    return found
