"""Lower a Qiskit circuit to constant matrices, flips and phases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, SessionEquivalenceLibrary
from qiskit.circuit.library import HamiltonianGate, HGate, SXGate, UnitaryGate, XGate
from qiskit.quantum_info.operators.predicates import is_unitary_matrix
from qiskit.transpiler import PassManager, TranspilerError
from qiskit.transpiler.passes import BasisTranslator, HighLevelSynthesis
from scipy.linalg import cossin, hadamard

from qphead.backends.exact import tuning
from qphead.backends.exact.compile.angles import Angle, Sources
from qphead.backends.exact.compile.operations import ZERO, Fixed, Flip, Operation, Phase
from qphead.circuits.rewrite.definitions import expanded, instructions
from qphead.circuits.rewrite.qubits import set_bits

# For each gate: the Paulis that it turns about, and each one's share of its angle.
_ROTATIONS = {
    **{f"r{axes}": {axes: 1.0} for axes in ("x", "y", "z", "xx", "yy", "zz", "zx")},
    **{f"cr{axis}": {f"i{axis}": 0.5, f"z{axis}": -0.5} for axis in "xyz"},
    "p": {"z": 1.0, "i": -1.0},
    "cp": {"zi": 0.5, "iz": 0.5, "zz": -0.5, "ii": -0.5},
}
_TO_Z = {"x": HGate().to_matrix(), "y": SXGate().to_matrix()}
_X = XGate().to_matrix()
_NATIVE = [
    *_ROTATIONS,
    *("x", "cx", "swap", "id", "y", "z", "h", "s", "sdg", "t", "tdg", "sx", "sxdg", "u"),
    *("cz", "ccz", "unitary"),
]
# A matrix that was once in single precision is unitary to about this.
_UNITARY = 1e-5


def lower(circuit: QuantumCircuit, sources: Sources, global_phase: bool = False) -> list[Operation]:
    """Return the operations of a unitary circuit, and note its formulas in ``sources``.

    They equal the circuit up to a global phase, unless that is asked for too.
    """
    operations = list(_walk(circuit, range(circuit.num_qubits), sources, global_phase))
    phases = [each for each in operations if global_phase and not each.qubits]
    return phases + _cancel_inverses([each for each in operations if each.qubits])


def _walk(
    circuit: QuantumCircuit, wires: Sequence[int], sources: Sources, global_phase: bool
) -> Iterator[Operation]:
    if global_phase:
        yield Phase((), sources.parse(circuit.global_phase) * -2)
    for each, places in instructions(circuit, _is_native):
        qubits = tuple(wires[place] for place in places)
        if not qubits:
            if global_phase and each.name == "global_phase":
                yield Phase((), sources.parse(each.params[0]) * -2)
            continue
        if each.is_standard_gate() and each.name in _NATIVE:
            yield from _standard_gate(each, qubits, sources)
        elif isinstance(gate := each.operation, UnitaryGate):
            if not is_unitary_matrix(gate.to_matrix(), atol=_UNITARY):
                raise ValueError(f"The matrix of the gate on qubits {list(qubits)} is not unitary.")
            yield from _constant(qubits, gate.to_matrix())
        elif isinstance(gate, HamiltonianGate):
            energies, states = np.linalg.eigh(gate.params[0])
            yield from _constant(qubits, states.conj().T)
            yield from _phases(qubits, -energies, sources.parse(gate.params[1]))
            yield from _constant(qubits, states)
        else:
            yield from _walk(_synthesised(gate), qubits, sources, global_phase)


def _is_native(instruction: CircuitInstruction) -> bool:
    if instruction.is_standard_gate():
        return instruction.name in _NATIVE or not instruction.qubits
    return isinstance(instruction.operation, UnitaryGate | HamiltonianGate)


def _synthesised(gate: Any) -> QuantumCircuit:
    """Have the transpiler write an abstract operation, such as a Clifford, in native gates."""
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate, circuit.qubits)
    # transpile() would import every installed plugin, IBM's client among them.
    passes = [
        HighLevelSynthesis(
            basis_gates=_NATIVE,
            equivalence_library=SessionEquivalenceLibrary,
            qubits_initially_zero=False,
        ),
        BasisTranslator(SessionEquivalenceLibrary, _NATIVE),
    ]
    try:
        return PassManager(passes).run(expanded(circuit))
    except TranspilerError as error:
        raise ValueError(f"The gate {gate.name!r} cannot be simulated: {error}") from None


def _standard_gate(
    gate: CircuitInstruction, qubits: tuple[int, ...], sources: Sources
) -> Iterator[Operation]:
    angles = [sources.parse(value) for value in gate.params]
    if gate.name in ("x", "cx"):
        yield Flip(qubits)
    elif gate.name == "swap":
        yield from (Flip(qubits), Flip(qubits[::-1]), Flip(qubits))
    elif gate.name == "u":
        for axis, angle in zip("zyz", (angles[2], angles[0], angles[1]), strict=True):
            yield from _rotation(qubits, {axis: 1.0}, angle)
        yield Phase((), (angles[1] + angles[2]) * -1)
    elif angles:
        yield from _rotation(qubits, _ROTATIONS[gate.name], angles[0])
    else:
        yield from _constant(qubits, gate.matrix)


def _rotation(
    qubits: tuple[int, ...], shares: Mapping[str, float], angle: Angle
) -> Iterator[Operation]:
    """Write a rotation as a change of basis, phases, and the change back."""
    changes = {
        qubit: _TO_Z[axis]
        for axes in shares
        for qubit, axis in zip(qubits, axes, strict=True)
        if axis in _TO_Z
    }
    yield from (Fixed((qubit,), matrix) for qubit, matrix in changes.items())
    for axes, share in shares.items():
        turned = tuple(qubit for qubit, axis in zip(qubits, axes, strict=True) if axis != "i")
        yield Phase(turned, angle * share)
    yield from (Fixed((qubit,), matrix.conj().T) for qubit, matrix in changes.items())


def _constant(qubits: tuple[int, ...], matrix: np.ndarray) -> Iterator[Operation]:
    diagonal = np.diagonal(matrix)
    if np.abs(matrix - np.diag(diagonal)).max() < ZERO:
        yield from _phases(qubits, np.angle(diagonal), Angle(1.0))
    elif 1 < len(qubits) <= tuning.MAX_DECOMPOSED_QUBITS:
        yield from _multiplexed(qubits, matrix[None])
    else:
        yield Fixed(qubits, matrix)


def _multiplexed(qubits: tuple[int, ...], blocks: np.ndarray) -> Iterator[Operation]:
    """Lower a block-diagonal matrix by the cosine-sine decomposition, which is exact.

    Each block becomes two half-size blocks, an RY on its highest qubit whose angle depends on all
    other qubits, and two more half-size blocks.
    """
    half = blocks.shape[1] // 2
    if not half:
        yield from _phases(qubits, np.angle(blocks.ravel()), Angle(1.0))
        return
    parts = [cossin(block, half, half, separate=True) for block in blocks]
    after, angles, before = (np.array(each) for each in zip(*parts, strict=True))
    target = (qubits[half.bit_length() - 1],)
    yield from _multiplexed(qubits, before.reshape(-1, half, half))
    yield Fixed(target, _TO_Z["y"])
    yield from _phases(qubits, np.stack([-angles, angles], axis=1).ravel(), Angle(1.0))
    yield Fixed(target, _TO_Z["y"].conj().T)
    yield from _multiplexed(qubits, after.reshape(-1, half, half))


def _phases(qubits: tuple[int, ...], phases: np.ndarray, factor: Angle) -> Iterator[Operation]:
    """Write diag(exp(i · factor · phases)) as one phase for each product of Zs."""
    shares = (hadamard(len(phases)) @ phases * (-2 / len(phases))).tolist()
    for mask in range(len(phases)):
        if abs(shares[mask]) > ZERO:
            yield Phase(tuple(qubits[bit] for bit in set_bits(mask)), factor * shares[mask])


def _cancel_inverses(operations: list[Operation]) -> list[Operation]:
    """Remove pairs of changes of basis that undo each other.

    One that commutes with X also cancels across CNOTs that target its qubit, so a multiplexed
    RY rotation becomes a single diagonal.
    """
    removed: set[Operation] = set()
    open_on: dict[int, Fixed] = {}
    for operation in operations:
        *controls, target = operation.qubits
        for qubit in controls:
            open_on.pop(qubit, None)
        last = open_on.pop(target, None)
        if isinstance(operation, Fixed) and not controls:
            if last and np.abs(operation.matrix @ last.matrix - np.eye(2)).max() < ZERO:
                removed.update((last, operation))
            else:
                open_on[target] = operation
        elif last and isinstance(operation, Flip) and (_X @ last.matrix == last.matrix @ _X).all():
            open_on[target] = last
    return [operation for operation in operations if operation not in removed]
