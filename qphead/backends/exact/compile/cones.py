"""Light cones: the operations that an observable depends on, renumbered so equal cones match."""

import heapq
from bisect import bisect_left
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from qphead.backends.exact.compile.angles import INPUTS, WEIGHTS, Angle, Sources, Variable
from qphead.backends.exact.compile.operations import Fixed, Flip, Lowered, Operation, Phase


class Cone(NamedTuple):
    """A part of a circuit, with qubits, inputs and weights of its own.

    Attributes:
        qubits: The whole circuit's number for each qubit; likewise ``inputs`` and ``weights``.
        shape: Equal for cones that differ in those numbers alone.
    """

    circuit: Lowered
    qubits: list[int]
    inputs: list[int]
    weights: list[int]
    shape: Hashable


class ConeFinder:
    """Finds each cone in a time that depends on its own size, and not on the circuit's."""

    def __init__(self, circuit: Lowered) -> None:
        self._circuit = circuit = circuit._replace(operations=_with_joint_phases(circuit))
        self._times: list[list[int]] = [[] for _ in range(circuit.num_qubits)]
        for time, operation in enumerate(circuit.operations):
            for qubit in operation.qubits:
                self._times[qubit].append(time)

    def __call__(self, x: Iterable[int], z: Iterable[int]) -> Cone:
        """Return the cone of an observable with X or Y on the qubits ``x``, and Z or Y on ``z``."""
        operations, qubits = self._reaching(set(x), set(z))
        place = {qubit: index for index, qubit in enumerate(qubits)}
        sources, own, shape = _Renumbered(self._circuit.sources), [], list[tuple]()
        for each in operations:
            own.append(each := replace(each, qubits=tuple(place[q] for q in each.qubits)))
            if isinstance(each, Fixed):
                shape.append((each.qubits, each.matrix.tobytes()))
                continue
            if not isinstance(each, Flip):
                each.angle = sources.adopt(each.angle)
            shape.append((type(each), *vars(each).values()))
        circuit, key = (
            Lowered(len(qubits), sources, own),
            (len(qubits), *shape, *sources.formulas()),
        )
        return Cone(circuit, qubits, list(sources.used[INPUTS]), list(sources.used[WEIGHTS]), key)

    def _reaching(self, x: set[int], z: set[int]) -> tuple[list[Operation], list[int]]:
        """Carry the observable backwards, and keep each operation that does not commute with it."""
        latest: list[tuple[int, int]] = []

        def look_before(time: int, qubit: int) -> None:
            if place := bisect_left(self._times[qubit], time):
                heapq.heappush(latest, (-self._times[qubit][place - 1], qubit))

        reached, kept, last = x | z, [], len(self._circuit.operations)
        for qubit in reached:
            look_before(last, qubit)
        while latest:
            negated, qubit = heapq.heappop(latest)
            look_before(-negated, qubit)
            if -negated == last:
                continue
            operation = self._circuit.operations[last := -negated]
            if _spreads(operation, x, z):
                kept.append(operation)
                for other in set(operation.qubits) - reached:
                    reached.add(other)
                    look_before(last, other)
        return kept[::-1], sorted(reached) or [0]


def _with_joint_phases(circuit: Lowered) -> list[Operation]:
    """Write CX, phases and the same CX as phases alone, which commute with one another."""
    operations = [replace(each) for each in circuit.operations]
    earlier: list[list[Operation]] = [[] for _ in range(circuit.num_qubits)]
    removed: set[Operation] = set()

    def last_barrier(qubit: int) -> Operation | None:
        return next(
            (each for each in reversed(earlier[qubit]) if not isinstance(each, Phase)), None
        )

    for each in operations:
        if isinstance(each, Flip) and len(each.qubits) == 2:
            control, target = each.qubits
            twin = last_barrier(target)
            if (
                isinstance(twin, Flip)
                and twin.qubits == each.qubits
                and twin is last_barrier(control)
            ):
                for phase in earlier[target][earlier[target].index(twin) + 1 :]:
                    phase.qubits = tuple(sorted(set(phase.qubits) ^ {control}))
                    (list.append if control in phase.qubits else list.remove)(
                        earlier[control], phase
                    )
                removed.update((twin, each))
                for qubit in each.qubits:
                    earlier[qubit].remove(twin)
                continue
        for qubit in each.qubits:
            earlier[qubit].append(each)
    return [each for each in operations if each not in removed]


def _spreads(operation: Operation, x: set[int], z: set[int]) -> bool:
    """Return whether an operation can change the observable, and add where X and Z then act."""
    qubits = operation.qubits
    if isinstance(operation, Flip):
        # X spreads from a control to the target, and Z the other way.
        controlled, measured = not x.isdisjoint(qubits[:-1]), qubits[-1] in z
        x.update(qubits[-1:] * controlled)
        z.update(qubits * measured)
        return controlled or measured
    if isinstance(operation, Phase):
        if x.isdisjoint(qubits):
            return False
    elif x.isdisjoint(qubits) and z.isdisjoint(qubits):
        return False
    else:
        x.update(qubits)
    z.update(qubits)
    return True


class _Renumbered(Sources):
    """The variables of ``whole`` that a cone uses, numbered in the order of their first use."""

    def __init__(self, whole: Sources) -> None:
        super().__init__((), ())
        self._whole = whole
        self.used: dict[int, dict[int, int]] = {INPUTS: {}, WEIGHTS: {}}

    def adopt(self, angle: Angle) -> Angle:
        return Angle(angle.constant, tuple((self._own(v), value) for v, value in angle.terms))

    def _own(self, variable: Variable) -> Variable:
        if variable.source not in self.used:
            name, arguments = self._whole.definitions[variable]
            return self.call(name, *map(self.adopt, arguments)).terms[0][0]
        positions = self.used[variable.source]
        position = positions.setdefault(variable.position, len(positions))
        self.sizes[variable.source] = len(positions)
        return variable._replace(position=position)
