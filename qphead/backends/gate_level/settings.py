"""Measurement settings: the shortest circuit for each group of commuting Pauli terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Operation

from qphead.backends.gate_level.counts import bitmasks, parities
from qphead.circuits import MeasurementGroup, Observables, Outcomes
from qphead.circuits.probabilities import span
from qphead.circuits.rewrite.qubits import LightCone, drop_idle_qubits, light_cones, set_bits

# A wider circuit is simulated once for each term, on the qubits that the term depends on.
MAX_JOINT_QUBITS = 16

_Gates = list[tuple[Operation, list[int]]]


@dataclass(frozen=True, eq=False)
class Setting:
    """The circuit for one group of commuting terms, and how its bits give the outputs.

    Attributes:
        circuit: The gates, without measurements.
        measured: The qubit that each bit of an outcome is read from, lowest bit first.
        parities: The bits whose parity gives each term of ``group``, as masks.
        signs: −1 for each of those that is inverted, and otherwise 1.
        group: What is measured. For probabilities it is Z on each of their qubits.
        observables: The outputs.
    """

    circuit: QuantumCircuit
    measured: tuple[int, ...]
    parities: list[int]
    signs: np.ndarray
    group: MeasurementGroup
    observables: Observables

    @cached_property
    def masks(self) -> np.ndarray:
        """Shape ``(terms,)``. A term is the mean parity (±1) of the bits in its mask.

        The terms of probabilities are all 2ᵐ products of Zs on their m qubits.
        """
        masks = span(self.parities) if self.observables.probabilities else self.parities
        return bitmasks(masks)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """Shape ``(terms, outputs)``: what each term adds to each output."""
        if outcomes := self.observables.probabilities:
            inverted = np.array(span((self.signs < 0).tolist()))
            return (1 - 2 * inverted[:, None]) * outcomes.coefficients()
        terms = np.arange(len(self.signs))
        coefficients = np.zeros((len(terms), len(self.observables)))
        coefficients[terms, self.group.outputs] = self.signs * self.group.coefficients
        return coefficients

    @cached_property
    def light_cones(self) -> list[LightCone]:
        # Probabilities have too many terms to simulate one by one.
        most = self.circuit.num_qubits if self.observables.probabilities else MAX_JOINT_QUBITS
        return list(light_cones(self.circuit, term_qubits(self.masks, self.measured), most))

    def outputs_of(self, found: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        """Map ``bitmasks`` of the bits of ``measured`` to the probability that each adds to."""
        odd = parities(found, bitmasks(self.parities)) * self.signs < 0
        return outcomes.outputs[odd @ (1 << np.arange(len(self.parities)))]

    def with_measurements(self) -> QuantumCircuit:
        """Return the measured circuit, without its idle qubits."""
        circuit = self.circuit.copy()
        circuit.add_register(ClassicalRegister(len(self.measured), "bits"))
        circuit.measure(self.measured, circuit.clbits)
        return drop_idle_qubits(circuit)[0]


def term_qubits(masks: np.ndarray, measured: Sequence[int]) -> list[list[int]]:
    """Return the qubits of each term, if bit b of a mask is read from ``measured[b]``."""
    return [[measured[bit] for bit in set_bits(mask)] for mask in masks.tolist()]


def measured_groups(observables: Observables) -> list[MeasurementGroup]:
    """Return the group that each setting measures."""
    if outcomes := observables.probabilities:
        masks = [1 << qubit for qubit in outcomes.qubits]
        return [MeasurementGroup.of_z(masks, observables.num_qubits)]
    return observables.groups


def build_setting(
    circuit: QuantumCircuit, group: MeasurementGroup, observables: Observables, shorten: bool
) -> Setting:
    """Return the setting that measures ``group``.

    ``shorten`` removes the gates that cannot change a count, or can be applied to the counts.
    ``circuit`` starts from |0…0⟩, has no two-qubit gates but CX and CZ, and ends with the rotation
    into the basis of ``group``.
    """
    gates = [(each.operation, [circuit.find_bit(q).index for q in each.qubits]) for each in circuit]
    kept, masks, signs = gates, list(group.masks), [1] * len(group.masks)
    if shorten:
        kept, masks, signs = _trim_end(list(_trim_start(gates)), masks)
    short = QuantumCircuit(circuit.num_qubits)
    for operation, qubits in kept:
        short.append(operation, qubits, copy=False)
    measured = tuple(set_bits(reduce(or_, masks) or 1))
    packed = [sum((mask >> q & 1) << bit for bit, q in enumerate(measured)) for mask in masks]
    return Setting(short, measured, packed, np.array(signs), group, observables)


def _trim_start(gates: _Gates) -> Iterator[tuple[Operation, list[int]]]:
    """Leave out phases on, and gates controlled by, a qubit that is still |0⟩."""
    touched: set[int] = set()
    for operation, qubits in gates:
        controls = {"rz": qubits, "cz": qubits, "cx": qubits[:1]}.get(operation.name, [])
        if touched.issuperset(controls):
            touched.update(qubits)
            yield operation, qubits


def _trim_end(gates: _Gates, masks: list[int]) -> tuple[_Gates, list[int], list[int]]:
    """Walk back from the measurement, folding CX and X gates into the parities' masks and signs."""
    kept: _Gates = []
    signs = [1] * len(masks)
    # Later gates that are kept act on ``busy``. They commute with Z except on ``mixed``.
    busy: set[int] = set()
    mixed: set[int] = set()
    for operation, qubits in reversed(gates):
        name, first, last = operation.name, qubits[0], qubits[-1]
        if name in ("rz", "cz") and mixed.isdisjoint(qubits):
            continue
        if name == "cx" and first not in mixed and last not in busy:
            masks = [mask ^ (mask >> last & 1) << first for mask in masks]
        elif name == "x" and last not in busy:
            signs = [-s if mask >> last & 1 else s for s, mask in zip(signs, masks, strict=True)]
        elif any(q in busy or any(mask >> q & 1 for mask in masks) for q in qubits):
            kept.append((operation, qubits))
            busy.update(qubits)
            if name not in ("rz", "cz"):
                mixed.add(last)
    return kept[::-1], masks, signs
