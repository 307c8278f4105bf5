"""Compile a Qiskit circuit into a plan, by sorting its operations into layers."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qphead.backends.exact import tuning
from qphead.backends.exact.compile.angles import Angle, Sources
from qphead.backends.exact.compile.frame import Frame
from qphead.backends.exact.compile.lowering import lower
from qphead.backends.exact.compile.operations import (
    ZERO,
    Fixed,
    Flip,
    Lowered,
    Operation,
    Phase,
    Rotation,
)
from qphead.backends.exact.compile.plan import (
    Amplitudes,
    Diagonal,
    PauliTerm,
    Permutation,
    Rotations,
    SimulationPlan,
    Step,
)
from qphead.backends.exact.compile.single_qubit import with_rotations
from qphead.circuits import Observables
from qphead.circuits.probabilities import Outcomes
from qphead.circuits.rewrite.qubits import set_bits


def compile_plan(
    circuit: QuantumCircuit,
    input_params: Sequence[Parameter] = (),
    weight_params: Sequence[Parameter] = (),
    observables: Observables | None = None,
    loads_amplitudes: bool = False,
) -> SimulationPlan:
    """Compile a unitary circuit. The arguments are those of ``Simulator``."""
    lowered = lowered_circuit(circuit, input_params, weight_params, observables is None)
    width = circuit.num_qubits
    amplitudes = Amplitudes(2**width, tuple(range(width))[::-1]) if loads_amplitudes else None
    return plan_of(lowered, *measurements(observables, width), amplitudes)


def lowered_circuit(
    circuit: QuantumCircuit,
    input_params: Sequence[Parameter],
    weight_params: Sequence[Parameter],
    global_phase: bool = False,
) -> Lowered:
    """Return the circuit as rotations, phases, flips and wide matrices."""
    sources = Sources(input_params, weight_params)
    operations = with_rotations(lower(circuit, sources, global_phase))
    return Lowered(circuit.num_qubits, sources, [e for e in operations if e.qubits or global_phase])


def plan_of(
    circuit: Lowered,
    terms: tuple[PauliTerm, ...],
    outcomes: Outcomes | None,
    num_outputs: int,
    amplitudes: Amplitudes | None = None,
) -> SimulationPlan:
    """Sort a lowered circuit into layers. The arguments are attributes of the result."""
    width, sources, operations = circuit
    if terms or outcomes:
        mixed = {qubit for term in terms for qubit in set_bits(term.x)}
        operations = _without_final_phases(operations, mixed)
    # A qubit that is still |0⟩ costs the kernels nothing. So qubits join a few at a time, from
    # whichever end lets more be done before the state has its full size.
    stride, orders = tuning.ROTATIONS_IN_A_PASS, [range(width), range(width)[::-1]]
    if amplitudes or width <= stride + 1:
        stride, orders = width, orders[:1]
    sizes = range(width, 0, -stride)[::-1]
    schedules = (_schedule(operations, [order[:size] for size in sizes]) for order in orders)
    _, steps = min(schedules, key=lambda schedule: schedule[0])
    return SimulationPlan(width, sources, amplitudes, steps, terms, outcomes, num_outputs)


def measurements(
    observables: Observables | None, num_qubits: int
) -> tuple[tuple[PauliTerm, ...], Outcomes | None, int]:
    """Return a plan's terms, outcomes and number of outputs."""
    if observables is None:
        return (), None, 2**num_qubits
    if observables.probabilities:
        return (), observables.probabilities, len(observables)
    return tuple(_pauli_terms(observables)), None, len(observables)


def _pauli_terms(observables: Observables) -> Iterator[PauliTerm]:
    for group in observables.groups:
        x, z = (
            sum(1 << qubit for qubit, letter in enumerate(group.basis) if letter in letters)
            for letters in ("XY", "YZ")
        )
        for mask, value, output in zip(group.masks, group.coefficients, group.outputs, strict=True):
            yield PauliTerm(mask & x, mask & z, value, output)


def _without_final_phases(operations: Sequence[Operation], mixed: set[int]) -> list[Operation]:
    """Drop the phases that cannot change a Z measurement of the qubits outside ``mixed``."""
    kept = []
    for operation in reversed(operations):
        if isinstance(operation, Fixed | Rotation) or mixed.intersection(operation.qubits):
            if not isinstance(operation, Phase):
                mixed.update(operation.qubits)
        elif isinstance(operation, Phase):
            continue
        kept.append(operation)
    return kept[::-1]


class _Pending:
    """The operations that are still to be placed, as one queue for each qubit."""

    def __init__(self, operations: Iterable[Operation], qubits: Iterable[int]) -> None:
        self._queues: dict[int, deque[Operation]] = {qubit: deque() for qubit in qubits}
        for operation in operations:
            for qubit in operation.qubits:
                self._queues[qubit].append(operation)

    def take(self, qubits: range, accept: Callable[[Operation], bool]) -> list[Operation]:
        """Remove, in a valid order, all accepted operations within ``qubits`` that can go next."""
        queues, taken, waiting = self._queues, [], list(qubits[::-1])
        while waiting:
            queue = queues[waiting.pop()]
            if not queue or not accept(first := queue[0]):
                continue
            if all(q in qubits and queues[q][0] is first for q in first.qubits):
                taken.append(first)
                waiting += first.qubits
                for qubit in first.qubits:
                    queues[qubit].popleft()
        return taken


def _schedule(operations: list[Operation], windows: list[range]) -> tuple[int, tuple[Step, ...]]:
    """Do all that each window of qubits can do, in turn. Return the cost and the steps."""
    pending, steps, cost = _Pending(operations, windows[-1]), list[Step](), 0
    # A diagonal waits for the next rotation, so that it can merge with the next window's first.
    waiting: list[Operation] = [each for each in operations if not each.qubits]
    for window in windows:
        while True:
            waiting += pending.take(window, lambda each: isinstance(each, Flip | Phase))
            taken = pending.take(window, lambda each: isinstance(each, Rotation))
            taken = taken or pending.take(window, lambda each: isinstance(each, Fixed))
            if not taken:
                break
            steps += _diagonal_and_permutation(waiting, len(windows[-1]))
            waiting, angles = [], dict[int, Angle]()
            for each in taken:
                if isinstance(each, Rotation):
                    angles[each.qubits[0]] = angles.get(each.qubits[0], Angle()) + each.angle
            steps += [Rotations(angles)] if angles else [m for m in taken if isinstance(m, Fixed)]
            cost += len(taken) + 2 << len(window)
    return cost, (*steps, *_diagonal_and_permutation(waiting, len(windows[-1])))


def _diagonal_and_permutation(operations: list[Operation], num_qubits: int) -> Iterator[Step]:
    """Move the phases in front of the flips, and merge those on the same qubits."""
    frame, flips = Frame.in_order(range(num_qubits)), []
    parts: dict[int, list[Angle]] = defaultdict(list)
    for each in operations:
        if isinstance(each, Flip):
            frame.apply(each)
            flips.append(each)
        elif isinstance(each, Phase):
            mask, sign = frame.parity(each.qubits)
            parts[mask].append(each.angle * sign)
    angles = {mask: Angle.sum(own) for mask, own in parts.items()}
    if angles := {
        mask: angle
        for mask, angle in angles.items()
        if angle.terms or abs(math.remainder(angle.constant, 2 * math.tau)) > ZERO
    }:
        yield Diagonal(angles)
    if vars(frame) != vars(Frame.in_order(range(num_qubits))):
        yield Permutation(tuple(flips))
