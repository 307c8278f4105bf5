"""Compile a Qiskit circuit into a plan: the steps and constants that simulate it."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qphead.backends.exact.angles import Sources
from qphead.backends.exact.arrays import Array
from qphead.backends.exact.blocks import Block, BlockMatrices
from qphead.backends.exact.cutting import cut
from qphead.backends.exact.frame import Frame
from qphead.backends.exact.fusion import Fuser, Pending
from qphead.backends.exact.lowering import Phase, lower, without_final_phases
from qphead.backends.exact.measurement import Measurement
from qphead.backends.exact.operands import Formula
from qphead.backends.exact.steps import Multiply, Reorder, Step
from qphead.circuits import Observables

T = TypeVar("T")

# At four qubits, a block's matrix product takes about as long as moving the state through memory.
_MAX_BLOCK_QUBITS = 4
# A register this narrow is one block, since it is the number of steps that takes its time.
_MAX_WHOLE_QUBITS = 5


@dataclass(frozen=True)
class Register:
    """A few qubits, simulated apart until they are first entangled with the others."""

    start: Array
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Plan:
    """A compiled circuit.

    Attributes:
        registers: The factors of the state to start from, lowest bits first; none if it is loaded.
        branches: The number of products of those factors whose sum is that state.
        steps: What is then done to the whole state.
        measurements: One for each commuting group; none if the state itself is wanted.
        matrices: Gives the operands of the ``Multiply`` steps.
        shared_formulas: The sources that follow from the weights alone.
        sample_formulas: Those that depend on the inputs.
        one: The source for constants.
    """

    num_qubits: int
    registers: tuple[Register, ...]
    branches: int
    steps: tuple[Step, ...]
    measurements: tuple[Measurement, ...]
    matrices: BlockMatrices
    shared_formulas: tuple[Formula, ...]
    sample_formulas: tuple[Formula, ...]
    one: Array


def compile_plan(
    circuit: QuantumCircuit,
    input_params: Sequence[Parameter],
    weight_params: Sequence[Parameter],
    observables: Observables | None,
    loads_amplitudes: bool,
) -> Plan:
    """Compile a unitary circuit. The plan's constants are NumPy arrays in double precision."""
    sources = Sources(input_params, weight_params)
    qubits = range(circuit.num_qubits)
    groups = observables.groups if observables else []
    operations = lower(circuit, sources)
    rotations = [lower(group.rotation(), sources) for group in groups]
    if len(groups) == 1:
        operations += rotations[0]
        rotations = [[]]
    if groups:
        mixed = {qubit for each in rotations for change in each for qubit in change.qubits}
        operations = without_final_phases(operations, mixed)

    width, blocks = _block_width(len(qubits)), list[Block]()
    halved = None if loads_amplitudes or width == len(qubits) else cut(operations, len(qubits))
    registers: list[Register] = []
    pending = Pending(halved.joined if halved else operations, qubits)
    if halved:
        registers = _registers(
            Pending(halved.apart, qubits), halved.halves, halved.crossings, blocks, sources
        )
    elif not loads_amplitudes:
        windows = [qubits[low : low + width] for low in qubits[::width]]
        registers = _registers(pending, windows, [], blocks, sources)
    main = Fuser(Frame(qubits[::-1] if loads_amplitudes else qubits), width, blocks, sources)
    main.fuse(pending)
    if not groups:
        main.store_in_order()

    measurements = []
    for group, rotation in zip(groups, rotations, strict=True):
        branch = Fuser(copy.deepcopy(main.frame), width, blocks, sources)
        branch.fuse(Pending(rotation, qubits))
        count = len(observables or ())
        measurements.append(
            Measurement.of(group, branch.steps, branch.frame, count, loads_amplitudes)
        )

    formulas = sources.formulas()
    return Plan(
        len(qubits),
        tuple(registers),
        2 ** len(halved.crossings) if halved else 1,
        tuple(main.steps),
        tuple(measurements),
        BlockMatrices.of(blocks, sources),
        tuple(each for each in formulas if not each.per_sample),
        tuple(each for each in formulas if each.per_sample),
        np.ones((1, 1, 1)),
    )


def _block_width(num_qubits: int) -> int:
    return math.ceil(num_qubits / math.ceil(num_qubits / _MAX_BLOCK_QUBITS))


def _registers(
    pending: Pending,
    groups: Sequence[range],
    crossings: Sequence[Phase],
    blocks: list[Block],
    sources: Sources,
) -> list[Register]:
    """Take from ``pending`` all that ``groups`` of qubits can do apart, and the ``crossings``."""
    fusers = []
    for group in groups:
        width = len(group) if len(group) <= _MAX_WHOLE_QUBITS else _block_width(len(group))
        fusers.append(Fuser(Frame(group), width, blocks, sources))
    for crossing in (*crossings, None):
        for fuser in fusers:
            fuser.fuse(Pending(pending.take(fuser.qubits, lambda _: True), fuser.qubits))
            if crossing:
                fuser.branch(crossing, projects=fuser is fusers[0])
            else:
                fuser.store_in_order()
        if crossing:
            pending.remove(crossing)
    # Each crossing divides one half by √2, which the two starts make up for.
    return [_register(fuser, amplitude=2 ** (len(crossings) / 4)) for fuser in fusers]


def _register(fuser: Fuser, amplitude: float) -> Register:
    """Start from ``amplitude`` · |0…0⟩, and work out the leading constant steps now, once."""
    steps, start = list(fuser.steps), np.zeros(2 ** len(fuser.qubits), complex)
    start[0] = amplitude
    while steps:
        if isinstance(steps[0], Reorder):
            start = steps[0].forward(start)
        elif isinstance(steps[0], Multiply) and not steps[0].trainable:
            (matrix,) = fuser.blocks[steps[0].block].constants
            start = (start.reshape(-1, len(matrix)) @ matrix.T).ravel()
        else:
            break
        del steps[0]
    return Register(start[None, None], tuple(steps))


def cast(part: T, dtype: torch.dtype, device: torch.device | None) -> T:
    """Copy a plan, or a part of one, to this precision and device; ``None`` stays in NumPy."""
    value: Any = part
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value)
        precision = dtype if value.is_floating_point() else value.dtype
        value = value.to(device or "cpu", dtype.to_complex() if value.is_complex() else precision)
        value = value if device else value.numpy()
    elif isinstance(value, tuple):
        value = tuple(cast(each, dtype, device) for each in value)
    elif isinstance(value, dict):
        value = {key: cast(each, dtype, device) for key, each in value.items()}
    elif dataclasses.is_dataclass(value):
        value = dataclasses.replace(value, **cast(vars(value), dtype, device))  # type: ignore[type-var]
    return value
