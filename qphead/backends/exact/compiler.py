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
from qphead.backends.exact.frame import Frame
from qphead.backends.exact.fusion import Fuser, Pending
from qphead.backends.exact.lowering import lower, without_final_phases
from qphead.backends.exact.measurement import Measurement
from qphead.backends.exact.operands import Formula
from qphead.backends.exact.steps import Multiply, Step
from qphead.circuits import Observables

T = TypeVar("T")

# At four qubits, a block's matrix product takes about as long as moving the state through memory.
_MAX_BLOCK_QUBITS = 4


@dataclass(frozen=True)
class Register:
    """A few qubits, simulated apart until they are first entangled with the others."""

    start: Array
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Plan:
    """A compiled circuit.

    Attributes:
        registers: The product state to start from, lowest bits first; none if it is loaded.
        steps: What is then done to the whole state.
        measurements: One for each commuting group; none if the state itself is wanted.
        matrices: Gives the operands of the ``Multiply`` steps.
        shared_formulas: The sources that follow from the weights alone.
        sample_formulas: Those that depend on the inputs.
        one: The source for constants.
    """

    num_qubits: int
    registers: tuple[Register, ...]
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

    width = math.ceil(len(qubits) / math.ceil(len(qubits) / _MAX_BLOCK_QUBITS))
    pending, blocks = Pending(operations, qubits), list[Block]()
    registers: list[Register] = []
    if not loads_amplitudes:
        windows = [qubits[low : low + width] for low in qubits[::width]]
        registers = [_register(pending, window, blocks, sources) for window in windows]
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
        tuple(main.steps),
        tuple(measurements),
        BlockMatrices.of(blocks, sources),
        tuple(each for each in formulas if not each.per_sample),
        tuple(each for each in formulas if each.per_sample),
        np.ones((1, 1, 1)),
    )


def _register(
    pending: Pending, qubits: Sequence[int], blocks: list[Block], sources: Sources
) -> Register:
    fuser = Fuser(Frame(qubits), len(qubits), blocks, sources)
    fuser.fuse(Pending(pending.take(qubits, lambda _: True), qubits))
    fuser.store_in_order()
    steps, start = fuser.steps, np.eye(2 ** len(qubits))[0]
    if steps and isinstance(steps[0], Multiply) and not steps[0].trainable:
        start, steps = blocks[steps[0].block].constants[0][:, 0], steps[1:]
    return Register(start.astype(complex)[None, None], tuple(steps))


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
