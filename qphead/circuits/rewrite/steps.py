"""A circuit as a flat list of gates, resets, measurements and channels, each with its condition."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Clbit, ControlFlowOp, Gate, IfElseOp, Instruction
from qiskit.circuit.classical.expr import Expr

from qphead.circuits.rewrite.definitions import check_expansion, instructions

# The value that each of some measurements must have had. A measurement's number is its step's.
Condition = Mapping[int, int]


class Step(NamedTuple):
    """One operation, which is applied if its ``condition`` holds.

    Attributes:
        kind: "gate", "reset", "measure", "delay", "kraus" for a channel, "global_phase", or
            "whole" for a composite instruction that was kept.
        previous: The measurement whose result a conditional measurement keeps if it is not made.
    """

    kind: str
    operation: Any
    qubits: tuple[int, ...]
    condition: Condition
    previous: int | None = None

    @property
    def reads(self) -> list[int]:
        """The measurements whose results it needs."""
        earlier = [] if self.previous is None else [self.previous]
        return list(dict.fromkeys([*self.condition, *earlier]))


def is_gate(instruction: CircuitInstruction) -> bool:
    """Whether it is unitary by its class. A Clifford is, and is no ``Instruction`` at all."""
    operation = instruction.operation
    return isinstance(operation, Gate) or not isinstance(operation, Instruction)


def flattened(
    circuit: QuantumCircuit, keep: Callable[[CircuitInstruction], bool] = is_gate
) -> list[Step]:
    """Return the steps, with each instruction expanded until it is kept or has no definition.

    Raises:
        ValueError: If the circuit has a loop, a switch, or classical computation.
    """
    if not isinstance(circuit, QuantumCircuit):
        raise TypeError(
            f"Expected a Qiskit QuantumCircuit, not {type(circuit).__name__}. A QuantumLayer's "
            "circuits are layer.ansatz and layer.circuit, and a QPHead's layer is head.layer."
        )
    if not circuit.num_qubits:
        raise ValueError("The circuit has no qubits.")
    steps: list[Step] = []
    latest: dict[int, int] = {}

    def add(block: QuantumCircuit, wires: Any, bits: Any, given: Condition, depth: int) -> None:
        check_expansion(len(steps) if depth else 0, depth)
        if "store" in block.count_ops():
            raise _refusal("classical computation ('store')")
        bit_of = dict(zip(block.clbits, bits, strict=True))
        for each, places in instructions(block, lambda each: bool(each.clbits) or keep(each)):
            operation, qubits = each.operation, tuple(wires[place] for place in places)
            own = [bit_of[bit] for bit in each.clbits]
            if isinstance(operation, IfElseOp):
                tests = [(latest.get(bit_of[bit]), v) for bit, v in _tests(operation.condition)]
                for branch, condition in list(_branches(tests, given)):
                    if branch < len(operation.blocks):
                        add(operation.blocks[branch], qubits, own, condition, depth + 1)
            elif isinstance(operation, ControlFlowOp):
                raise _refusal(f"control flow ({each.name!r})")
            elif is_gate(each):
                kind = "global_phase" if each.name == "global_phase" and not qubits else "gate"
                steps.append(Step(kind, operation, qubits, given))
            elif each.name == "measure":
                previous = latest.get(own[0]) if given else None
                latest[own[0]] = len(steps)
                steps.append(Step("measure", operation, qubits, given, previous))
            elif each.name in ("reset", "delay", "kraus"):
                steps.append(Step(each.name, operation, qubits, given))
            elif operation.definition is not None and not own:
                steps.append(Step("whole", operation, qubits, given))
            elif operation.definition is not None:
                add(operation.definition, qubits, own, given, depth + 1)
            else:
                raise _refusal(f"{each.name!r} on qubits {list(qubits)}")

    add(circuit, range(circuit.num_qubits), range(circuit.num_clbits), {}, 0)
    return steps


def final_measurements(steps: list[Step]) -> set[int]:
    """Return the measurements after which neither the qubit nor the result is used."""
    final: set[int] = set()
    used: set[int] = set()
    read: set[int] = set()
    for index, step in reversed(list(enumerate(steps))):
        if step.kind == "measure" and index not in read and used.isdisjoint(step.qubits):
            final.add(index)
        elif step.kind != "delay":
            used.update(step.qubits)
            read.update(step.reads)
    return final


def _tests(condition: Any) -> list[tuple[Clbit, int]]:
    """Return the value that each bit needs, which for the last is above 1 if none would do."""
    if isinstance(condition, Expr):
        raise _refusal("an 'if_else' on a classical expression")
    target, value = condition
    *low, last = [target] if isinstance(target, Clbit) else target
    return [*((bit, value >> k & 1) for k, bit in enumerate(low)), (last, value >> len(low))]


def _branches(
    tests: list[tuple[int | None, int]], given: Condition
) -> Iterator[tuple[int, Condition]]:
    """Split ``given`` into disjoint conditions, each with its branch: 0 for if and 1 for else."""
    for measurement, value in tests:
        # A bit that nothing has written is 0.
        known = 0 if measurement is None else given.get(measurement)
        if measurement is not None and known is None and value < 2:
            yield 1, {**given, measurement: 1 - value}
            given = {**given, measurement: value}
        elif known != value:
            yield 1, given
            return
    yield 0, given


def _refusal(found: str) -> ValueError:
    return ValueError(
        "A circuit may have gates, resets, measurements, noise channels, and if_test on a bit or a "
        f"register, but this has {found}. Write it with those, and unroll any loop."
    )
