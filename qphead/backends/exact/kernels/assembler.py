"""Lay a plan out for the kernels: where each amplitude is stored, and which passes are made."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from qphead.backends.exact import tuning
from qphead.backends.exact.compile.angles import FUNCTIONS, INPUTS, WEIGHTS, Angle
from qphead.backends.exact.compile.frame import Frame, xors
from qphead.backends.exact.compile.plan import Diagonal, Permutation, Rotations, SimulationPlan
from qphead.backends.exact.kernels import program
from qphead.backends.exact.kernels.spans import Span, parities, table_spans, walk_deltas
from qphead.backends.exact.kernels.stages import Pass, staged
from qphead.circuits.probabilities import Outcomes
from qphead.circuits.rewrite.qubits import set_bits

# The offset of a variable, a mask of storage bits, and a factor.
_Term = tuple[int, int, float]
# The ranges of nodes, in their order.
_SHARED, _SAMPLE, _OBSERVABLE = range(3)
# A gate's angle θ enters as θ/2, and the kernels count in turns.
_TURNS = 1 / (4 * math.pi)
# No entry of an observable's table sums more than 2^this numbers, which bounds the rounding error.
_SUMMED_BITS = 10


class Assembly:
    """A plan as a ``Program`` for vectors of ``lanes`` numbers.

    Args:
        split: Whether the lanes hold amplitudes of one sample, and not one of several samples.

    Attributes:
        work_size: The numbers in a thread's workspace.
        state_size: The numbers in a tile's state, with the vectors that follow it.
        passes: The work of a forward pass, in passes over all elements.
    """

    def __init__(self, plan: SimulationPlan, dtype: np.dtype, lanes: int, split: bool) -> None:
        self._plan, self._lanes = plan, lanes
        self._lane_bits = lanes.bit_length() - 1 if split else 0
        self._layout = np.zeros(1, program.LAYOUT)
        self._nodes: list[list[tuple[np.void, list[tuple]]]] = [[], [], []]
        self._passes: list[Pass] = []
        self._frame = _first_frame(plan)
        all_bits = plan.num_qubits - self._lane_bits
        # The bits of an element's index that the state has reached.
        self._bits = all_bits if plan.amplitudes else 0
        self._place_variables()
        for step in plan.steps:
            match step:
                case Rotations(angles):
                    self._add_rotations(angles)
                case Diagonal(angles):
                    self._add_diagonal(angles)
                case Permutation(flips):
                    for flip in flips:
                        self._frame.apply(flip)
        self._bits = all_bits
        self._add_observables()
        self._targets = (
            self._add_outcomes(plan.outcomes) if plan.outcomes else np.zeros(0, np.int64)
        )
        self.state_size = (2 * lanes << all_bits) + 2 * lanes
        self.passes = sum(2.0 ** (each.bits - all_bits) for each in self._passes)
        self.program = self._finish(dtype)

    def _place_variables(self) -> None:
        plan, layout = self._plan, self._layout[0]
        sizes, formulas = plan.sources.sizes, plan.sources.formulas()
        order = [WEIGHTS, *(each.source for each in formulas if not each.per_sample)]
        order += [INPUTS, *(each.source for each in formulas if each.per_sample)]
        self.work_size = self._lanes
        self._starts = {source: self._reserve(sizes[source]) for source in order}
        layout["inputs"] = self._starts[INPUTS]
        layout["outputs"] = self._reserve(plan.num_outputs if plan.terms else 0)
        layout["slopes"] = self._reserve(self.work_size // self._lanes)
        for source, name, per_sample, calls in formulas:
            for position, arguments in enumerate(calls):
                terms = [t for k, each in enumerate(arguments) for t in self._terms(each, k, 1)]
                entries = [(offset, k * self._lanes, 0, value) for offset, k, value in terms]
                values = self._starts[source] + position * self._lanes
                self._add_node(int(per_sample), FUNCTIONS.index(name), 2, values, entries)

    def _reserve(self, vectors: int) -> int:
        """Return the offset of room for this many vectors in the workspace."""
        self.work_size += vectors * self._lanes
        return self.work_size - vectors * self._lanes

    def _terms(self, angle: Angle, mask: int, factor: float) -> list[_Term]:
        terms = [(self._starts[v.source] + v.position * self._lanes, c) for v, c in angle.terms]
        terms += [(0, angle.constant)] if angle.constant else []
        return [(offset, mask, factor * value) for offset, value in terms]

    def _split(self, mask: int) -> tuple[int, int]:
        """Return the part of a storage mask that is in the elements' index, and that in lanes."""
        return divmod(mask & (1 << self._bits + self._lane_bits) - 1, 1 << self._lane_bits)

    def _add_node(
        self, level: int, kind: int, size: int, values: int | None, terms: list[tuple]
    ) -> np.void:
        """Add a node of ``size`` vectors. Without ``values``, those share its gradients' place."""
        node = np.zeros(1, program.NODE)[0]
        node["kind"], node["size"], node["slopes"] = kind, size * self._lanes, self._reserve(size)
        node["values"] = node["slopes"] if values is None else values
        self._nodes[level].append((node, terms))
        return node

    def _add_rotations(self, angles: dict[int, Angle]) -> None:
        """Add passes of a few rotations each, those that keep the state small first."""
        columns = {q: divmod(self._frame.columns[q], 1 << self._lane_bits) for q in angles}
        waiting = sorted(
            angles, key=lambda q: (max(columns[q][0].bit_length(), self._bits), columns[q][1] > 0)
        )
        for qubit in [each for each in waiting if not columns[each][0]]:
            waiting.remove(qubit)
            self._add_rotation_pass(program.IN_LANES, {qubit: angles[qubit]}, [columns[qubit]])
        while waiting:
            size = len(waiting) // math.ceil(len(waiting) / tuning.ROTATIONS_IN_A_PASS)
            span = Span()
            group = [q for q in waiting if len(span) < size and span.add(columns[q][0])]
            waiting = [qubit for qubit in waiting if qubit not in group]
            self._bits = max(self._bits, *(mask.bit_length() for mask in span.basis))
            kind = program.EXCHANGE if any(columns[q][1] for q in group) else program.ROTATE
            own = {qubit: angles[qubit] for qubit in group}
            self._add_rotation_pass(kind + len(group) - 1, own, [columns[q] for q in group])

    def _add_rotation_pass(
        self, kind: int, angles: dict[int, Angle], columns: list[tuple[int, int]]
    ) -> None:
        nodes, masks = [], []
        for qubit, angle in angles.items():
            row, sign = self._frame.parity([qubit])
            terms = [(at, 0, 0, value) for at, _, value in self._terms(angle, 0, sign * _TURNS)]
            values = self._reserve(program.ROTATION_VECTORS)
            nodes.append(self._add_node(int(angle.per_sample), program.ROTATION, 1, values, terms))
            mask, nodes[-1]["lane_mask"] = self._split(row)
            masks.append(mask)
        self._passes.append(Pass(kind, self._bits, columns, masks, nodes))

    def _add_diagonal(self, angles: dict[int, Angle]) -> None:
        terms: list[list[_Term]] = [[], []]
        for qubits, angle in angles.items():
            mask, sign = self._frame.parity(set_bits(qubits))
            # On qubits that are still |0⟩, a phase is global.
            if any(self._split(mask)) or self._plan.gives_states:
                terms[angle.per_sample] += self._terms(angle, mask, -sign * _TURNS)
        shared, own = terms
        spans = self._spans(own, tuning.PHASE_ENTRY_COST, 1)
        if all(any(self._split(mask)[0] in span for span in spans) for _, mask, _ in shared):
            shared, own = [], shared + own
        self._add_tables(_SAMPLE, program.MULTIPLY, [], spans, own)
        spans = self._spans(shared, tuning.PHASE_ENTRY_COST, tuning.SHARED_TABLE_USES)
        self._add_tables(_SHARED, program.MULTIPLY, [], spans, shared)

    def _add_observables(self) -> None:
        """Add passes for each set of terms that pair the same amplitudes."""
        groups: dict[tuple[int, bool], list[_Term]] = defaultdict(list)
        for term in self._plan.terms:
            mask, sign = self._frame.parity(set_bits(term.z))
            offset = self._layout[0]["outputs"] + term.output * self._lanes
            partner = self._frame.partner(term.x)
            # The kernels visit one element of each pair.
            factor = sign * term.factor * (2 if self._split(partner)[0] else 1)
            groups[partner, term.imaginary].append((offset, mask, factor))
        for (partner, imaginary), terms in sorted(groups.items()):
            kind = program.REAL_OVERLAPS + imaginary if partner else program.PROBABILITIES
            spans = map(self._padded, self._spans(terms, tuning.SUM_ENTRY_COST, 1))
            self._add_tables(_OBSERVABLE, kind, [self._split(partner)], spans, terms)

    def _add_outcomes(self, outcomes: Outcomes) -> np.ndarray:
        """Add one table of summed probabilities, and return the output of each number in it."""
        rows = [self._split(self._frame.rows[qubit]) for qubit in outcomes.qubits]
        span = self._padded(Span(row for row, _ in rows).reduced())
        self._add_tables(_OBSERVABLE, program.PROBABILITIES, [(0, 0)], [span], [])
        # A number's index in the table has its lane in the low bits, and its entry above them.
        lane_bits = self._lanes.bit_length() - 1
        masks = [span.coordinates(row) << lane_bits | lanes for row, lanes in rows]
        changes = [parities(masks, 1 << bit) for bit in range(lane_bits + len(span))]
        first = sum(self._frame.flipped[q] << k for k, q in enumerate(outcomes.qubits))
        return outcomes.outputs[xors(changes, first)].astype(np.int64)

    def _padded(self, span: Span) -> Span:
        """Give a table of sums enough entries that few numbers, and no two in a row, share one."""
        least = min(max(self._bits - _SUMMED_BITS, 2), self._bits)
        spare = span.complement(self._bits)[: max(least - len(span), 0)]
        return Span([*span.basis, *(1 << bit for bit in spare)])

    def _spans(self, terms: Sequence[_Term], entry_cost: float, uses: int) -> list[Span]:
        masks = tuple(dict.fromkeys(self._split(mask)[0] for _, mask, _ in terms))
        return table_spans(masks, self._bits, entry_cost, uses)

    def _add_tables(
        self,
        level: int,
        kind: int,
        columns: list[tuple[int, int]],
        spans: Iterable[Span],
        terms: Sequence[_Term],
    ) -> None:
        """Add a table and a pass for each span, with the terms that it is the first to hold."""
        left = [(offset, *self._split(mask), value) for offset, mask, value in terms]
        for span in spans:
            own = [
                (offset, span.coordinates(mask) * self._lanes, lane_mask, value)
                for offset, mask, lane_mask, value in left
                if mask in span
            ]
            left, size = [term for term in left if term[1] not in span], 2 ** len(span)
            if level == _OBSERVABLE:
                node = self._add_node(level, program.OBSERVABLE, size, None, own)
            else:
                node = self._add_node(level, program.PHASES, size, self._reserve(2 * size), own)
            self._passes.append(Pass(kind, self._bits, columns, span.basis, [node]))

    def _finish(self, dtype: np.dtype) -> program.Program:
        plan, layout, lanes, terms = self._plan, self._layout[0], self._lanes, list[tuple]()
        for node, own in chain(*self._nodes):
            node["first"], node["last"] = len(terms), len(terms) + len(own)
            terms += own
        nodes = np.array([node for node, _ in chain(*self._nodes)], program.NODE)
        stages, passes = staged(self._passes, lanes, 2 * lanes * dtype.itemsize)
        block = 2 * int(stages["count"][stages["in_place"] == 0].max(initial=0))
        layout["block"], layout["dual_block"] = (
            self._reserve(block + program.DUAL_SKEW),
            self._reserve(block),
        )
        layout["sample_nodes"] = len(self._nodes[_SHARED])
        layout["observable_nodes"] = len(nodes) - len(self._nodes[_OBSERVABLE])
        layout["num_inputs"], layout["num_weights"] = plan.num_inputs, plan.sources.sizes[WEIGHTS]
        layout["num_outputs"] = plan.num_outputs * (2 if plan.gives_states else 1)
        layout["loads_amplitudes"], layout["gives_states"] = (
            plan.amplitudes is not None,
            plan.gives_states,
        )
        layout["lanes_per_row"], layout["state_size"] = 2**self._lane_bits, 2 * lanes << self._bits
        stored = map(self._split, [self._frame.origin, *self._frame.columns])
        layout["origin"], *offsets = [2 * lanes * element | lane for element, lane in stored]
        layout["deltas"] = walk_deltas(offsets, program.MAX_QUBITS + 1)
        records = np.array(terms, program.term_type(dtype))
        return program.Program(self._layout, nodes, records, stages, passes, self._targets)


def _first_frame(plan: SimulationPlan) -> Frame:
    """Return the frame to start in.

    Loaded amplitudes lie as they are given. |0…0⟩ is at index 0 in any frame, so it gets the one
    in which each rotation that reaches new amplitudes takes the next bit of the index.
    """
    qubits = range(plan.num_qubits)
    if plan.amplitudes:
        return Frame.in_order(map(plan.amplitudes.qubits.index, qubits))
    frame, reached = Frame.in_order(qubits), Span()
    for step in plan.steps:
        for flip in step.flips if isinstance(step, Permutation) else ():
            frame.apply(flip)
        for qubit in step.angles if isinstance(step, Rotations) else ():
            reached.add(frame.columns[qubit])
    for bit in reached.complement(plan.num_qubits):
        reached.add(1 << bit)
    masks = [1 << qubit for qubit in qubits]
    return Frame([parities(reached.basis, m) for m in masks], list(map(reached.coordinates, masks)))
