"""Simulate each observable of a wide, shallow circuit on only the qubits that it depends on."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from qphead.backends.exact import tuning
from qphead.backends.exact.compile.compiler import measurements, plan_of
from qphead.backends.exact.compile.cones import Cone, ConeFinder
from qphead.backends.exact.compile.operations import Lowered
from qphead.backends.exact.compile.plan import PauliTerm, SimulationPlan, pauli_text
from qphead.backends.exact.memory import check_fits, fits
from qphead.backends.exact.simulator import Simulator
from qphead.circuits import Observables
from qphead.circuits.probabilities import Outcomes
from qphead.circuits.rewrite.qubits import set_bits

_CPU = torch.device("cpu")


class _Member(NamedTuple):
    """A cone, and the Pauli terms that it gives; none if it gives the probabilities."""

    cone: Cone
    terms: list[PauliTerm]


class LightCones:
    """Computes what a ``Simulator`` does. Cones of one shape run together, as heads of one plan."""

    def __init__(
        self, shapes: list[tuple[SimulationPlan, list[_Member]]], num_outputs: int
    ) -> None:
        self.num_qubits = max(plan.num_qubits for plan, _ in shapes)
        self.simulators = [Simulator.of(plan) for plan, _ in shapes]
        self._counts, self._num_outputs = [len(members) for _, members in shapes], num_outputs
        every = [member for _, members in shapes for member in members]
        entries = [(k, t.output, t.coefficient) for k, each in enumerate(every) for t in each.terms]
        indices = [
            [place for member in members for place in getattr(member.cone, name)]
            for _, members in shapes
            for name in ("inputs", "weights")
        ]
        indices += [[entry[0] for entry in entries], [entry[1] for entry in entries]]
        with torch.inference_mode(False):
            constants = [torch.tensor(each, dtype=torch.int64, device=_CPU) for each in indices]
            values = torch.tensor([entry[2] for entry in entries], dtype=torch.float64, device=_CPU)
        self._constants = [*constants, values]
        self._placed: dict[tuple[torch.dtype, torch.device], list[Tensor]] = {}

    @classmethod
    def where_cheaper(cls, circuit: Lowered, observables: Observables) -> "LightCones | None":
        """Return the cones, or ``None`` if simulating the whole circuit costs less.

        Raises:
            MemoryError: If neither the circuit nor the cone of some observable fits in memory.
        """
        if circuit.num_qubits < tuning.MIN_LIGHT_CONE_QUBITS:
            return None
        whole_fits = fits(circuit.num_qubits, 1, torch.float32, _CPU)
        budget = (len(circuit.operations) + 1 << circuit.num_qubits) // tuning.LIGHT_CONE_MARGIN
        shapes: dict[tuple[Hashable, tuple[int, ...]], list[_Member]] = defaultdict(list)
        terms, outcomes, count = measurements(observables, circuit.num_qubits)
        for member, measured in _members(ConeFinder(circuit), terms, outcomes):
            own, key = member.cone.circuit, (member.cone.shape, measured)
            budget -= (len(own.operations) + 1 << own.num_qubits) + tuning.LIGHT_CONE_COST
            budget -= 0 if key in shapes else tuning.LIGHT_CONE_SHAPE_COST
            if whole_fits and budget < 0:
                return None
            if key not in shapes:
                check_fits(own.num_qubits, 1, torch.float32, _CPU, _advice(member))
            shapes[key].append(member)
        plans = []
        for (_, measured), members in shapes.items():
            if outcomes:
                local = replace(outcomes, qubits=measured)
                plan = plan_of(members[0].cone.circuit, (), local, count)
            else:
                plan = plan_of(
                    members[0].cone.circuit, (PauliTerm(measured[0], measured[1], 1.0, 0),), None, 1
                )
            plans.append((plan, members))
        return cls(plans, count)

    def prepare(self, dtype: torch.dtype, device: torch.device) -> None:
        """Put the constants on ``device`` now, so that no call has to."""
        with torch.inference_mode(False):
            self._placed[dtype, device] = self._constants_for(dtype, device)
        for simulator in self.simulators:
            simulator.prepare(dtype, device)

    def side_by_side(self, inputs: Tensor, weights: Tensor, heads: int, sample: bool) -> Tensor:
        """Map ``(batch, heads · inputs)`` and flat weights to ``(batch, heads · outputs)``."""
        place, batch = (inputs.dtype, inputs.device), inputs.shape[0]
        *indices, cones, outputs, values = self._placed.get(place) or self._constants_for(*place)
        inputs = inputs.reshape(batch, heads, inputs.shape[1] // heads)
        weights, parts = weights.reshape(heads, weights.shape[0] // heads), []
        for k, (simulator, count) in enumerate(zip(self.simulators, self._counts, strict=True)):
            own = inputs.index_select(2, indices[2 * k]).flatten(1)
            shared = weights.index_select(1, indices[2 * k + 1]).flatten()
            found = simulator.side_by_side(own, shared, heads * count, False)
            parts.append(found.reshape(batch, heads, -1))
        if not len(values):
            return parts[0].flatten(1)
        terms = torch.cat(parts, dim=2).index_select(2, cones) * values
        sums = terms.new_zeros(batch, heads, self._num_outputs)
        return sums.index_add(2, outputs, terms).flatten(1)

    def _constants_for(self, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
        *indices, values = self._constants
        return [*(each.to(device) for each in indices), values.to(device, dtype)]


def _members(
    find: ConeFinder, terms: tuple[PauliTerm, ...], outcomes: Outcomes | None
) -> Iterator[tuple[_Member, tuple[int, ...]]]:
    """Yield each cone with what it measures, in its own qubits: some qubits, or X and Z masks."""
    if outcomes:
        cone = find((), outcomes.qubits)
        yield _Member(cone, []), tuple(map(cone.qubits.index, outcomes.qubits))
    by_string = defaultdict(list)
    for term in terms:
        by_string[term.x, term.z].append(term)
    for masks, equal in by_string.items():
        supports = [set_bits(mask) for mask in masks]
        cone = find(*supports)
        local = tuple(sum(1 << cone.qubits.index(q) for q in support) for support in supports)
        yield _Member(cone, equal), local


def _advice(member: _Member) -> str:
    subject = "The probabilities depend"
    for term in member.terms[:1]:
        subject = (
            f"Observable {term.output} has the term {pauli_text(term.x, term.z)}, which depends"
        )
    return (
        f"{subject} on that many qubits (the light cone). Use fewer qubits, fewer entangling "
        "layers, more local observables, or a device backend."
    )
