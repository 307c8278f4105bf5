"""A tile's gates and their errors, multiplied out into few channels for Aer to apply.

Aer takes far longer to look up and convert a gate's error than to apply it, and on many qubits
each operation is a pass over the state. So all one-qubit gates join a neighbouring two-qubit gate.
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, ParameterExpression
from qiskit.quantum_info import SuperOp
from qiskit.transpiler import Target
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors

from qphead.backends.device.compile.chip import placed_operations
from qphead.backends.device.compile.tiles import Tile


class Block(NamedTuple):
    """Gates on one or two wires, in time order, each with the wires that it acts on."""

    wires: tuple[int, ...]
    gates: list[tuple[Gate, tuple[int, ...]]]


def fused(circuit: QuantumCircuit) -> list[Block]:
    """Group the gates of ``circuit`` into blocks, in an order in which they can run."""
    blocks: list[Block] = []
    latest: dict[int, Block] = {}
    for each, (name, wires) in zip(circuit.data, placed_operations(circuit), strict=True):
        if name == "measure":
            continue
        before = [latest.get(wire) for wire in wires]
        block = before[0]
        if block is None or block is not before[-1]:
            block = Block(wires, [])
            for earlier in before:
                if earlier is not None and len(earlier.wires) == 1:
                    block.gates.extend(earlier.gates)
                    earlier.gates.clear()
            blocks.append(block)
            latest |= dict.fromkeys(wires, block)
        block.gates.append((each.operation, wires))
    return [block for block in blocks if block.gates]


class DeviceNoise:
    """Aer's errors for a device's gates and measurements. A gate's is built when first needed.

    Attributes:
        confusion: Shape ``(qubits, 2, 2)``: the probability of each reading, for each true bit.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self.confusion = np.tile(np.eye(2), (target.num_qubits, 1, 1))
        for qubits, error in basic_device_readout_errors(target=target):
            self.confusion[qubits[0]] = error.probabilities
        self._errors: dict[tuple[str, Tile], np.ndarray] = {}
        self._parts: dict[Hashable, np.ndarray] = {}

    def superoperators(self, block: Block, tile: Tile, angles: np.ndarray) -> np.ndarray:
        """Return the block's channel for each row of ``angles``, in ``SuperOp``'s convention."""
        size = 4 ** len(block.wires)
        total = np.eye(size)
        for gate, wires in block.gates:
            key = gate.name, tuple(tile[wire] for wire in wires)
            if key not in self._errors:
                self._errors[key] = self._error(*key)
            unitary = _matrices(gate, angles)
            step = self._errors[key] @ _kron(unitary.conj(), unitary)
            total = _embedded(step, [block.wires.index(wire) for wire in wires], size) @ total
        # Aer reads a matrix as its transpose unless it is contiguous and writable.
        return np.broadcast_to(total, (len(angles), size, size)).copy()

    def _error(self, name: str, qubits: Tile) -> np.ndarray:
        """Return Aer's error: relaxation, after the depolarising that makes up the reported rate.

        Aer itself would compose the two as a mixture of up to 144 circuits, which is slow.
        """
        side, relaxation = 2 ** len(qubits), self._relaxation(name, qubits)
        reported = getattr(self._target[name].get(qubits), "error", None) or 0
        fidelity = (relaxation.trace().real / side + 1) / (side + 1)
        missing = min(reported, side / (side + 1)) - (1 - fidelity)
        if missing <= 0:
            return relaxation
        share = min(missing / (fidelity - 1 / side), side**2 / (side**2 - 1))
        identity = np.eye(side).ravel()
        return (1 - share) * relaxation + share * np.outer(relaxation @ identity, identity) / side

    def _relaxation(self, name: str, qubits: Tile) -> np.ndarray:
        whole, size = self._target, 4 ** len(qubits)
        times = whole.qubit_properties and [whole.qubit_properties[q] for q in qubits]
        alone = Target(num_qubits=len(qubits), qubit_properties=times)
        properties = {tuple(range(len(qubits))): whole[name].get(qubits)}
        alone.add_instruction(whole.operation_from_name(name), properties)
        errors = times and basic_device_gate_errors(target=alone, gate_error=False)
        if not errors:
            return np.eye(size)
        # An error is a mixture of circuits. Its own ``to_quantumchannel`` converts each of their
        # few distinct operations again and again.
        error, total = errors[0][2], np.zeros((size, size), dtype=complex)
        for circuit, probability in zip(error.circuits, error.probabilities, strict=True):
            product = np.eye(size)
            for each, (part, wires) in zip(circuit.data, placed_operations(circuit), strict=True):
                key = part, np.array(each.params).tobytes(), wires, size
                if key not in self._parts:
                    self._parts[key] = _embedded(SuperOp(each.operation).data, list(wires), size)
                product = self._parts[key] @ product
            total += probability * product
        return total


def kraus_operators(superoperator: np.ndarray) -> list[np.ndarray]:
    """Return a channel's Kraus operators, the likeliest first, as Aer tries them in order."""
    side = math.isqrt(len(superoperator))
    choi = superoperator.reshape([side] * 4).transpose(3, 1, 2, 0).reshape(superoperator.shape)
    weights, vectors = np.linalg.eigh(choi)
    kept = np.flatnonzero(weights > 1e-12)[::-1]
    return [(np.sqrt(weights[k]) * vectors[:, k].reshape(side, side).T).copy() for k in kept]


def _matrices(gate: Gate, angles: np.ndarray) -> np.ndarray:
    """Return the gate's matrix, or one for each row of ``angles`` if it has parameters."""
    if not gate.is_parameterized():
        return gate.to_matrix()
    values = np.stack([_values(each, angles) for each in gate.params], axis=1)
    if gate.name in ("rz", "u1", "p"):
        return np.exp(1j * values * [0, 1])[:, None] * np.eye(2)
    return np.array([gate.base_class(*row).to_matrix() for row in values])


def _values(angle: ParameterExpression | float, angles: np.ndarray) -> np.ndarray:
    """Evaluate an angle, which the transpiler leaves linear in the columns of ``angles``."""
    if not isinstance(angle, ParameterExpression):
        return np.full(len(angles), angle)
    offset = float(angle.bind(dict.fromkeys(angle.parameters, 0)))
    terms = sorted((each.index, float(angle.gradient(each))) for each in angle.parameters)
    return offset + angles[:, [column for column, _ in terms]] @ [slope for _, slope in terms]


def _kron(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    product = high[..., :, None, :, None] * low[..., None, :, None, :]
    return product.reshape(*product.shape[:-4], -1, high.shape[-1] * low.shape[-1])


def _embedded(step: np.ndarray, places: list[int], size: int) -> np.ndarray:
    """Return a superoperator on a block's wires, given one on the wires at ``places``."""
    if size == 4 or places == [0, 1]:
        return step
    # A superoperator's index has the bits (column 1, column 0, row 1, row 0).
    order = np.arange(16).reshape(2, 2, 2, 2)
    if len(places) == 2:
        order = order.transpose(1, 0, 3, 2)
    else:
        step = _kron(step, np.eye(4)) if places == [1] else _kron(np.eye(4), step)
        order = order.transpose(0, 2, 1, 3)
    return step[..., order.ravel()[:, None], order.ravel()]
