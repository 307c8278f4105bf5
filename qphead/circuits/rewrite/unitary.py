"""Reduce a user's circuit to a unitary one, by deferred measurement where that is needed."""

from collections.abc import Collection, Sequence

from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Qubit
from qiskit.circuit.library import XGate

from qphead.circuits.rewrite.steps import Step, final_measurements, flattened
from qphead.circuits.rewrite.translation import in_basis

_CONTROLLABLE = ("x", "y", "z", "h", "rx", "ry", "rz", "cx", "cz")
_ADVICE = (
    "Resets after a gate, mid-circuit measurements and channels work only in a whole circuit that "
    "is given to QuantumLayer.from_circuit, and not in diagnostics. In place of a later "
    "initialize, which begins with a reset, use QuantumCircuit.prepare_state."
)


def unitary_part(circuit: QuantumCircuit, from_zero: bool = True) -> QuantumCircuit:
    """Return a copy without classical bits, barriers, delays and final measurements.

    A circuit starts from |0…0⟩, so a reset before a qubit's first gate is left out too. Pass
    ``from_zero=False`` for one that follows other gates, as an ansatz follows an encoding.

    Raises:
        ValueError: If it has a later reset, a mid-circuit measurement, a channel or a loop.
    """
    steps = flattened(circuit)
    qubits = range(circuit.num_qubits)
    prepared = () if from_zero else qubits
    if found := first_nonunitary(steps, prepared):
        raise ValueError(
            f"The circuit must be unitary, apart from final measurements, but it has {found}. "
            f"{_ADVICE}"
        )
    return deferred(circuit, steps, qubits, prepared)


def first_nonunitary(steps: list[Step], prepared: Collection[int] = ()) -> str | None:
    """Describe the first step that can make the state mixed. Other qubits start from |0⟩."""
    used, final = set(prepared), final_measurements(steps)
    for index, (kind, _, qubits, *_) in enumerate(steps):
        if kind == "gate":
            used.update(qubits)
        elif kind == "reset" and qubits[0] in used:
            return f"a 'reset' of qubit {qubits[0]} after a gate"
        elif kind == "measure" and index not in final:
            return f"a mid-circuit measurement ('measure') of qubit {qubits[0]}"
        elif kind == "kraus":
            return f"a noise channel ('kraus') on qubits {list(qubits)}"
    return None


def deferred(
    circuit: QuantumCircuit,
    steps: list[Step],
    qubits: Sequence[int],
    prepared: Collection[int] = (),
    rotated: Collection[int] = (),
) -> QuantumCircuit:
    """Return a circuit that leaves ``qubits`` in the same mixed state, with ancillas after them.

    A reset moves its qubit's state to an ancilla. A measured qubit controls the gates that are
    conditioned on it, and is copied to an ancilla if it is used again. Channels are left in.

    Args:
        circuit: Gives the name and the global phase.
        steps: Those of ``circuit``.
        qubits: The qubits to keep, in their new order.
        prepared: The qubits that do not start from |0⟩.
        rotated: The qubits that are finally measured in X or Y. Only on these does it show that a
            measurement has collapsed a qubit which is not used again.
    """
    result, final = _Deferral(circuit, qubits, prepared), final_measurements(steps)
    for index, step in enumerate(steps):
        if index not in final and step.kind != "delay":
            result.add(index, step)
    for qubit in sorted(rotated):
        result.copy_out(result.wires[qubit])
    return result.circuit


class _Deferral:
    def __init__(
        self, source: QuantumCircuit, qubits: Sequence[int], prepared: Collection[int]
    ) -> None:
        self.circuit = QuantumCircuit(len(qubits), name=source.name)
        self.circuit.global_phase += source.global_phase
        self.wires = {qubit: wire for wire, qubit in enumerate(qubits)}
        self._used = {self.wires[qubit] for qubit in prepared}
        # The wire that holds each measurement's result, and the measurements that each qubit holds.
        self._holder: dict[int, int] = {}
        self._held: dict[int, list[int]] = {}

    def add(self, index: int, step: Step) -> None:
        if step.kind == "global_phase":
            self.circuit.global_phase += 0 if step.condition else step.operation.params[0]
            return
        if step.kind == "reset" and self.wires.get(step.qubits[0]) not in self._used:
            return
        wires = [self.wires[qubit] for qubit in step.qubits]
        if step.kind == "measure" and not step.condition:
            self._holder[index] = wires[0]
            self._held.setdefault(wires[0], []).append(index)
        elif step.kind == "reset" and not step.condition:
            self.circuit.cx(self.copy_out(wires[0]) or self._copy(wires[0]), wires[0])
            self._used.discard(wires[0])
        else:
            for wire in wires:
                self.copy_out(wire)
            self._used.update(wires)
            if step.condition and step.kind != "kraus":
                self._add_conditional(index, step, wires)
            else:
                self.circuit.append(step.operation, wires)

    def copy_out(self, wire: int) -> int | None:
        """Move the results that a wire holds to an ancilla, and return that, if it holds any."""
        if wire not in self._held:
            return None
        ancilla = self._copy(wire)
        self._holder.update(dict.fromkeys(self._held.pop(wire), ancilla))
        return ancilla

    def _copy(self, wire: int | None) -> int:
        self.circuit.add_bits([Qubit()])
        if wire is not None:
            self.circuit.cx(wire, -1)
        return self.circuit.num_qubits - 1

    def _add_conditional(self, index: int, step: Step, wires: list[int]) -> None:
        if step.kind == "gate":
            piece = QuantumCircuit(len(wires))
            piece.append(step.operation, piece.qubits)
        elif step.kind == "reset":
            piece, wires = QuantumCircuit(2), [*wires, self._copy(None)]
            piece.cx([0, 1], [1, 0])
        else:
            # The result starts as the bit's earlier value, which the condition then replaces.
            earlier = [] if step.previous is None else [self._holder[step.previous]]
            self._holder[index] = self._copy(earlier[0] if earlier else None)
            wires = [self._holder[index], *wires, *earlier]
            piece = QuantumCircuit(len(wires))
            piece.cx(range(1, len(wires)), 0)
        needed = {(self._holder[each], value) for each, value in step.condition.items()}
        controls = dict(sorted(needed))
        if len(controls) < len(needed):  # Two measurements of one value would have to differ.
            return
        # The controls are classical, so the global phase that translation drops has no effect.
        plain = in_basis(piece, _CONTROLLABLE)
        zeros = [wire for wire, value in controls.items() if not value]
        for wire in zeros:
            self.circuit.x(wire)
        for each in plain.data:
            on = [wires[plain.find_bit(qubit).index] for qubit in each.qubits]
            gate: Gate = each.operation
            if on[0] in controls:  # A CX from an earlier value that the condition fixes.
                if not controls[on[0]]:
                    continue
                gate, on = XGate(), on[1:]
            controlled = gate.control(len(controls), annotated=False)
            self.circuit.append(controlled, [*controls, *on])
        for wire in zeros:
            self.circuit.x(wire)
