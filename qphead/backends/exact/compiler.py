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
from torch import Tensor

from qphead.backends.exact.angles import Variable
from qphead.backends.exact.blocks import Block, BlockMatrices
from qphead.backends.exact.frame import Frame
from qphead.backends.exact.fusion import Fuser, Pending
from qphead.backends.exact.linear import Parities, SparseMap, parities
from qphead.backends.exact.lowering import Phase, lower, without_final_phases
from qphead.backends.exact.steps import Multiply, Step
from qphead.circuits import MeasurementGroup, Observables

T = TypeVar("T")

# At four qubits, a block's matrix product takes about as long as moving the state through memory.
_MAX_BLOCK_QUBITS = 4


@dataclass(frozen=True)
class Register:
    """A few qubits, simulated apart until they are first entangled with the others."""

    start: Tensor
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Measurement:
    """A change of basis, the parities measured after it, and the outputs that they add to.

    The parities act on squared real and imaginary parts, so their lowest bit is unused. With loaded
    amplitudes the last one is the squared norm.
    """

    steps: tuple[Step, ...]
    parities: Parities
    outputs: SparseMap


@dataclass(frozen=True)
class Plan:
    """A compiled circuit.

    Attributes:
        registers: The product state to start from, lowest bits first; none if it is loaded.
        steps: What is then done to the whole state.
        measurements: One for each commuting group; none if the state itself is wanted.
        matrices: Gives the operands of the ``Multiply`` steps.
        uses_inputs: Whether the inputs can change the result.
        uses_weights: Whether the weights can.
    """

    registers: tuple[Register, ...]
    steps: tuple[Step, ...]
    measurements: tuple[Measurement, ...]
    matrices: BlockMatrices
    uses_inputs: bool
    uses_weights: bool


def compile_plan(
    circuit: QuantumCircuit,
    input_params: Sequence[Parameter],
    weight_params: Sequence[Parameter],
    observables: Observables | None,
    loads_amplitudes: bool,
) -> Plan:
    """Compile a unitary circuit. The plan's constants are in double precision, on the CPU."""
    variables = {
        parameter.name: Variable(kind, position)
        for kind, listed in (("inputs", input_params), ("weights", weight_params))
        for position, parameter in enumerate(listed)
    }
    qubits = range(circuit.num_qubits)
    groups = observables.groups if observables else []
    operations = lower(circuit, variables)
    rotations = [lower(group.rotation(), {}) for group in groups]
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
        registers = [_register(pending, window, blocks) for window in windows]
    main = Fuser(Frame(qubits[::-1] if loads_amplitudes else qubits), width, blocks)
    main.fuse(pending)
    if not groups:
        main.store_in_order()

    measurements = []
    for group, rotation in zip(groups, rotations, strict=True):
        branch = Fuser(copy.deepcopy(main.frame), width, blocks)
        branch.fuse(Pending(rotation, qubits))
        measurements.append(_measurement(group, branch, len(observables or ()), loads_amplitudes))

    angles = [each.angle for each in operations if isinstance(each, Phase)]
    used = set().union(*(angle.kinds for angle in angles))
    return Plan(
        tuple(registers),
        tuple(main.steps),
        tuple(measurements),
        BlockMatrices.of(blocks),
        uses_inputs=loads_amplitudes or "inputs" in used,
        uses_weights="weights" in used,
    )


def _register(pending: Pending, qubits: Sequence[int], blocks: list[Block]) -> Register:
    fuser = Fuser(Frame(qubits), len(qubits), blocks)
    fuser.fuse(Pending(pending.take(qubits, lambda _: True), qubits))
    fuser.store_in_order()
    steps, start = fuser.steps, np.eye(2 ** len(qubits))[0]
    if steps and isinstance(steps[0], Multiply) and not blocks[steps[0].block].phases:
        start = blocks[steps.pop(0).block].constants[0][:, 0]
    return Register(torch.from_numpy(start.astype(complex)), tuple(steps))


def _measurement(group: MeasurementGroup, branch: Fuser, count: int, norm: bool) -> Measurement:
    masks, scales = [], []
    for mask, coefficient in zip(group.masks, group.coefficients, strict=True):
        stored, sign = branch.frame.parity([q for q in branch.qubits if mask >> q & 1])
        masks.append(stored << 1)
        scales.append(sign * coefficient)
    return Measurement(
        tuple(branch.steps),
        parities(masks + [0] * norm, scales + [1.0] * norm, len(branch.qubits) + 1),
        SparseMap.of(range(len(masks)), group.outputs, [1.0] * len(masks), count),
    )


def cast(part: T, dtype: torch.dtype, device: torch.device) -> T:
    """Return a copy of a plan, or of a part of one, with its constants at this precision."""
    value: Any = part
    if isinstance(value, Tensor):
        precision = dtype if value.is_floating_point() else value.dtype
        value = value.to(device, dtype.to_complex() if value.is_complex() else precision)
    elif isinstance(value, tuple):
        value = tuple(cast(each, dtype, device) for each in value)
    elif isinstance(value, dict):
        value = {key: cast(each, dtype, device) for key, each in value.items()}
    elif dataclasses.is_dataclass(value):
        value = dataclasses.replace(value, **cast(vars(value), dtype, device))  # type: ignore[type-var]
    return value
