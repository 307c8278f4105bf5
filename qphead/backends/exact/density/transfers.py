"""Gates, channels and measurements as Pauli transfer matrices.

A wire is a qubit, with the components ⟨I⟩, ⟨X⟩, ⟨Y⟩ and ⟨Z⟩, or the result of a measurement, with
⟨I⟩ and ⟨Z⟩. Keeping only a wire's first component traces it out.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import CXGate
from qiskit.quantum_info import PTM, Operator

from qphead.backends.exact.compile.angles import Angle, Sources
from qphead.backends.exact.compile.lowering import lower
from qphead.backends.exact.compile.operations import Fixed, Flip, Operation
from qphead.backends.exact.tensors.linear import parity_signs
from qphead.circuits.rewrite.noise import MAX_CHANNEL_QUBITS, Detector, NoisyCircuit
from qphead.circuits.rewrite.steps import Step

RESET = np.outer([1.0, 0, 0, 1], [1, 0, 0, 0])
# For each value of a bit: its components, the projector on it, and that on the qubit's state.
_BITS = np.array([[1.0, 1], [1, -1]])
_IF_BIT = [np.outer(bit, bit) / 2 for bit in _BITS]
_IF_QUBIT = [np.outer([1, 0, 0, sign], [1, 0, 0, sign]) / 2 for sign in (1, -1)]
_WRITE = [np.outer(bit, [1, 0]) for bit in _BITS]


class Transfer(NamedTuple):
    """``terms[0]``, plus cos(angle) · ``terms[1]`` + sin(angle) · ``terms[2]`` if it has an angle.

    Attributes:
        wires: The highest digit of an index first. Measurement k writes wire −1 − k.
    """

    wires: tuple[int, ...]
    terms: np.ndarray
    angle: Angle | None = None

    @property
    def per_sample(self) -> bool:
        return self.angle is not None and self.angle.per_sample


def size_of(*wires: int) -> int:
    """Return the number of components of these wires together."""
    return math.prod(2 if wire < 0 else 4 for wire in wires)


def transfers_of(circuit: NoisyCircuit, sources: Sources) -> Iterator[Transfer]:
    """Yield the circuit's transfer matrices, and note its formulas in ``sources``."""
    channels: dict[int, np.ndarray] = {}
    for index, step in circuit.steps:
        if step.kind == "gate":
            piece = QuantumCircuit(len(step.qubits))
            piece.append(step.operation, piece.qubits, copy=False)
            own = [each for part in lower(piece, sources) for each in _gate(part, step.qubits)]
        elif step.kind == "kraus":
            if id(step.operation) not in channels:
                channels[id(step.operation)] = _channel(step)
            own = [Transfer(step.qubits[::-1], channels[id(step.operation)][None])]
        elif step.kind == "reset":
            own = [Transfer(step.qubits, RESET[None])]
        else:
            if step.previous is not None:
                copy = sum(map(np.kron, _WRITE, _IF_BIT))
                yield Transfer((-1 - index, -1 - step.previous), np.array([copy]))
            elif step.condition:
                yield Transfer((-1 - index,), _WRITE[0][None])
            own = [
                Transfer((-1 - index, *step.qubits), _measure(circuit.detectors[step.qubits[0]]))
            ]
        yield from (_conditioned(each, step) if step.condition else each for each in own)


def readings(detector: Detector, rotation: QuantumCircuit) -> np.ndarray:
    """Return ``(2, 4)``: the probabilities of reading 0 and 1 from a qubit, after a rotation."""
    values = np.array([each[0] for each in _IF_QUBIT])
    return detector.readout.T @ values @ PTM(detector.error).data.real @ PTM(rotation).data.real


def _measure(detector: Detector) -> np.ndarray:
    written = np.tensordot(detector.readout, _WRITE, 1)
    return np.array([sum(map(np.kron, written, _IF_QUBIT @ PTM(detector.error).data.real))])


def _channel(step: Step) -> np.ndarray:
    matrix = PTM(step.operation).data.real
    if not np.allclose(matrix[0], np.eye(len(matrix))[0], atol=1e-6):
        raise ValueError(f"The channel on qubits {list(step.qubits)} does not preserve the trace.")
    return matrix


def _gate(operation: Operation, qubits: Sequence[int]) -> list[Transfer]:
    wires = tuple(qubits[place] for place in operation.qubits)
    if isinstance(operation, Fixed):
        _check_size(wires)
        return [Transfer(wires[::-1], _unitary(operation.matrix))]
    if isinstance(operation, Flip):
        matrix = CXGate().to_matrix() if len(wires) == 2 else np.eye(2)[::-1]
        return [Transfer(wires[::-1], _unitary(matrix))]
    # CX gates gather the parity of all but one qubit.
    ladder = [Transfer((wires[1], wire), _unitary(CXGate().to_matrix())) for wire in wires[2:]]
    terms, angle = _phase(len(wires[:2])), operation.angle
    if angle.terms:
        return [*ladder, Transfer(wires[:2], terms, angle), *ladder]
    fixed = np.tensordot([[1, math.cos(angle.constant), math.sin(angle.constant)]], terms, 1)
    return [*ladder, Transfer(wires[:2], fixed), *ladder]


def _unitary(matrix: np.ndarray) -> np.ndarray:
    return _of_bytes(matrix.astype(complex).tobytes(), len(matrix))


@lru_cache(maxsize=64)
def _of_bytes(matrix: bytes, size: int) -> np.ndarray:
    return PTM(Operator(np.frombuffer(matrix, complex).reshape(size, size))).data.real[None]


@lru_cache
def _phase(num_qubits: int) -> np.ndarray:
    """Return the three terms of exp(−iθ Z⊗…⊗Z / 2), from its values at three angles."""
    (signs,) = parity_signs([2**num_qubits - 1], num_qubits)
    zero, quarter, half = (_unitary(np.diag(np.exp(-0.25j * np.pi * k * signs))) for k in range(3))
    return np.concatenate([zero + half, zero - half, 2 * quarter - zero - half]).round() / 2


def _conditioned(transfer: Transfer, step: Step) -> Transfer:
    wires = (*(-1 - each for each in step.condition), *transfer.wires)
    _check_size(wires)
    holds = reduce(np.kron, (_IF_BIT[value] for value in step.condition.values()))
    terms = np.kron(holds, transfer.terms)
    terms[0] += np.kron(np.eye(len(holds)) - holds, np.eye(size_of(*transfer.wires)))
    return Transfer(wires, terms, transfer.angle)


def _check_size(wires: Sequence[int]) -> None:
    if size_of(*wires) > 4**MAX_CHANNEL_QUBITS:
        raise ValueError(
            f"On a density matrix, a dense gate may act on {MAX_CHANNEL_QUBITS} qubits, with each "
            f"bit of its condition counted as half a qubit, but one acts on "
            f"{math.log(size_of(*wires), 4):g}. Decompose it, or test fewer bits."
        )
