"""The first and last step of a density matrix: loaded amplitudes, and outputs with their errors."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from qphead.backends.exact.density.evolution import State
from qphead.backends.exact.density.transfers import Transfer, readings
from qphead.backends.exact.sampling import Sampler
from qphead.backends.exact.tensors.linear import Parities, Place, Sparse
from qphead.circuits import AmplitudeEncoding, MeasurementGroup, Observables
from qphead.circuits.rewrite.noise import Detector


class Measurement:
    """What is read from the final state, where the head's qubit q is ``wires[q]``.

    Attributes:
        letters: For each measured wire, its components after `transfers`: "I" and the Paulis
            that are measured on it, or "01" for its probabilities.
    """

    def __init__(self, observables: Observables, wires: Sequence[int]) -> None:
        self.observables, self.wires = observables, wires
        self.letters: dict[int, str] = {}
        if outcomes := observables.probabilities:
            self.letters = {wires[qubit]: "01" for qubit in reversed(outcomes.qubits)}
            return
        for group in observables.groups:
            for qubit in group.qubits():
                own = self.letters.setdefault(wires[qubit], "I")
                self.letters[wires[qubit]] += group.basis[qubit] * (group.basis[qubit] not in own)

    @property
    def axes(self) -> dict[int, int]:
        return {wire: len(letters) for wire, letters in self.letters.items()}

    def transfers(self, detectors: Mapping[int, Detector]) -> list[Transfer]:
        """Return the matrix from each measured wire's components to its ``letters``."""
        rotations = {each: MeasurementGroup(each, (), (), ()).rotation() for each in "XYZ"}
        found = []
        for wire, letters in self.letters.items():
            matrix = np.zeros((1, 4, 4))
            if letters == "01":
                matrix[0, :2] = readings(detectors[wire], rotations["Z"])
            else:
                matrix[0, 0, 0] = 1
                for row, letter in enumerate(letters[1:], 1):
                    matrix[0, row] = [1, -1] @ readings(detectors[wire], rotations[letter])
            found.append(Transfer((wire,), matrix))
        return found

    def places(self, group: MeasurementGroup) -> np.ndarray:
        """Return the component for each product of the Paulis on ``group.qubits()``."""
        places, sizes = np.zeros(1, int), list(self.axes.values())
        for qubit in group.qubits():
            wire = self.wires[qubit]
            stride = math.prod(sizes[list(self.letters).index(wire) + 1 :])
            step = stride * self.letters[wire].index(group.basis[qubit])
            places = np.concatenate([places, places + step])
        return places


class Readout:
    """Maps final states ``(rows, components)`` to ``(rows, outputs)``."""

    def __init__(self, measurement: Measurement, place: Place) -> None:
        observables, size = measurement.observables, math.prod(measurement.axes.values())
        self._groups = []
        entries: list[tuple[int, int, float]] = []
        if outcomes := observables.probabilities:
            entries = [(k, output, 1.0) for k, output in enumerate(outcomes.outputs.tolist())]
        for group in [] if outcomes else observables.groups:
            places, qubits = measurement.places(group), group.qubits()
            bits = len(qubits)
            masks = [sum((m >> q & 1) << k for k, q in enumerate(qubits)) for m in group.masks]
            own = list(zip(masks, group.outputs, group.coefficients, strict=True))
            entries += [(int(places[mask]), output, value) for mask, output, value in own]
            terms = Sparse(own, (2**bits, len(observables)), place)
            self._groups.append(
                (place.tensor(places), Parities(range(2**bits), bits, place), terms)
            )
        self.exact = Sparse(entries, (size, len(observables)), place)

    def sampled(self, final: Tensor, sampler: Sampler) -> Tensor:
        """Estimate the outputs from one set of samples for each measurement setting."""
        if not self._groups:
            return self.exact(sampler(nonnegative(final)))
        parts = []
        for places, signs, terms in self._groups:
            probabilities = signs.spread(final.index_select(1, places)) / len(places)
            parts.append(terms(signs.sums(sampler(nonnegative(probabilities)))))
        return torch.stack(parts).sum(0)


def nonnegative(probabilities: Tensor) -> Tensor:
    """Remove rounding errors below 0, and leave the gradient as it is."""
    return probabilities - probabilities.detach().clamp(max=0)


class Loader:
    """Maps real amplitudes on ``qubits``, the highest bit first, to the state of some ``wires``.

    ⟨XˣZᶻ⟩ = Σⱼ ψⱼ ψⱼ₊ₓ (−1)^(j·z), and the Pauli with these X and Z positions is i^(x·z) XˣZᶻ.
    """

    def __init__(self, qubits: Sequence[int], wires: Sequence[int], place: Place) -> None:
        self._axes, bits = dict.fromkeys(wires, 4), len(qubits)
        x = z = np.zeros(1, int)
        for wire in wires:
            bit = 1 << bits - 1 - qubits.index(wire)
            x, z = (x[:, None] | [0, bit, bit, 0]).ravel(), (z[:, None] | [0, 0, bit, bit]).ravel()
        self._partners = place.tensor((np.arange(2**bits)[:, None] ^ np.arange(2**bits)).ravel())
        self._signs, self._order = (
            Parities(range(2**bits), bits, place),
            place.tensor(x << bits | z),
        )
        self._phases = place.tensor(np.array([1.0, 0, -1, 0])[np.bitwise_count(x & z) % 4])

    def __call__(self, amplitudes: Tensor) -> State:
        scale = amplitudes.detach().abs().amax(-1, keepdim=True)
        state, _ = AmplitudeEncoding.amplitudes(amplitudes, scale)
        partners = state.index_select(1, self._partners).view(len(state), state.shape[1], -1)
        weighted = state / state.square().sum(1, keepdim=True)
        sums = self._signs.sums(partners * weighted[:, None]).flatten(1)
        return State(sums.index_select(1, self._order) * self._phases, self._axes)
