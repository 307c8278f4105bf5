"""Rewrite a head so that each variable angle is one RZ gate with a parameter of its own.

Such circuits are compiled once and bound from a plain table of angles. The two-point
parameter-shift rule is exact for each column of that table, whatever gates, shared parameters
and expressions the head was written with.
"""

from functools import cached_property, lru_cache

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from torch import Tensor

from qphead.backends.gate_level.abstract_gates import (
    around_abstract_gates,
    is_abstract,
    synthesised,
)
from qphead.backends.gate_level.formulas import Formulas
from qphead.backends.gate_level.ladder import LADDER_QUBITS, fit_ladder, ladder_circuit, ladder_size
from qphead.backends.gate_level.preparation import (
    preparation_angles,
    preparation_circuit,
    tree_states,
)
from qphead.backends.gate_level.settings import Setting, build_setting, measured_groups
from qphead.circuits import AmplitudeEncoding, HeadCircuit
from qphead.circuits.head_circuit import default_qubits
from qphead.circuits.rewrite.translation import in_basis

MAX_PREPARED_QUBITS = 14
ELEMENTARY = ("rz", "sx", "x", "cx", "cz")


class GateLevelHead:
    """The circuits of one head, and the map from its features and weights to their angles.

    A row of angles holds those of the exact amplitude preparation, if there is one, then the
    body's. A device that prepares amplitudes with a ladder appends that one's, by `with_ladder`.
    The ``index`` of a circuit's parameter is its column. ``noisy`` replaces the body by one that
    has channels between its elementary gates, none of which is then left out.

    Attributes:
        prepared: The qubits that hold amplitudes, without those that padding leaves in |0⟩.
        num_angles: The length of a row of `angles`.
        num_ladder_angles: What `with_ladder` adds to it; 0 if this width takes no ladder.
        settings: One circuit for each group of commuting terms.
        body_kinds: For each of the body's angles, whether it depends on "inputs" and "weights".
            It is empty for an angle that no circuit uses.
    """

    def __init__(self, head: HeadCircuit, noisy: QuantumCircuit | None = None) -> None:
        self.prepared = prepared = _prepared_qubits(head.preparation)
        if len(prepared) > MAX_PREPARED_QUBITS:
            raise ValueError(
                f"Preparing {len(prepared)} qubits of amplitudes takes over "
                f"{2 ** len(prepared):,} gates; the limit is {MAX_PREPARED_QUBITS} qubits. "
                'Use more, narrower heads, encoding="angle", or backend="exact".'
            )
        self.head = head
        body = around_abstract_gates(head.body, ELEMENTARY) if noisy is None else noisy
        self._is_abstract = any(map(is_abstract, body.data))
        places = [index for index, each in enumerate(body.data) if each.is_parameterized()]
        if self._is_abstract:
            places = _in_lowered_order(body, places)
        self._formulas = Formulas([body.data[k].params[0] for k in places], head)

        start = 2 ** len(prepared) - 1
        self.num_angles = start + len(places)
        self.num_ladder_angles = ladder_size(len(prepared)) if len(prepared) in LADDER_QUBITS else 0
        self._angles = angles = ParameterVector("a", self.num_angles + self.num_ladder_angles)
        own = dict(zip(places, angles[start : self.num_angles], strict=True))
        self._body = _with_angles(body, own)
        self._exact = preparation_circuit(len(prepared), angles[:start])
        self.settings = self.build_settings(shorten=noisy is None)
        used = {each for setting in self.settings for each in setting.circuit.parameters}
        self.body_kinds = [
            kinds if angle in used else set()
            for kinds, angle in zip(self._formulas.kinds, own.values(), strict=True)
        ]

    def build_settings(self, shorten: bool) -> list[Setting]:
        """Return a circuit for each group of commuting terms; without ``shorten``, every gate."""
        return self._settings(self._exact, shorten)

    @cached_property
    def variants(self) -> list[tuple[Setting, ...]]:
        """For each of ``settings``, the circuits that measure the same, for a device to choose."""
        found, preparations = [self.settings], [self._exact]
        if self.num_ladder_angles:
            preparations.append(ladder_circuit(len(self.prepared), self._angles[self.num_angles :]))
            found.append(self._settings(preparations[1]))
        if self._is_abstract:
            found += [self._settings(each, as_a_whole=True) for each in preparations]
        return list(zip(*found, strict=True))

    def _settings(
        self, preparation: QuantumCircuit, shorten: bool = True, as_a_whole: bool = False
    ) -> list[Setting]:
        body = self._body
        if self._is_abstract and not as_a_whole:
            body = in_basis(body, ELEMENTARY)
        circuit, settings = body.compose(preparation, self.prepared, front=True), []
        for group in measured_groups(self.head.observables):
            rotated = circuit.compose(in_basis(group.rotation(), ELEMENTARY))
            if as_a_whole:
                rotated = synthesised(rotated, ELEMENTARY)
            settings.append(build_setting(rotated, group, self.head.observables, shorten))
        return settings

    def has_ladder(self, setting: Setting) -> bool:
        """Whether one of ``variants`` reads the angles that `with_ladder` appends."""
        return any(each.index >= self.num_angles for each in setting.circuit.parameters)

    def with_ladder(self, angles: np.ndarray) -> tuple[np.ndarray, float]:
        """Append to each row the ladder's angles for its state. Return the lowest fidelity too."""
        fitted, fidelities = fit_ladder(tree_states(angles[:, : 2 ** len(self.prepared) - 1]))
        return np.hstack([angles, fitted]), float(fidelities.min())

    def body_angles(self, features: Tensor, weights: Tensor) -> Tensor:
        """Map ``(rows, features)`` and ``(rows, weights)`` to the body's angles, differentiably."""
        inputs = features if self.head.loads_amplitudes else self.head.input_values(features)
        return self._formulas(inputs, weights)

    def states(self, features: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return the amplitudes that ``features`` encode, and their norms before normalising.

        The shapes are ``(rows, 2ⁿ)`` and ``(rows, 1)``. A zero row is |0…0⟩ with norm 1.
        """
        assert self.head.preparation is not None
        features = self.head.preparation.padded(features)[:, : 2 ** len(self.prepared)]
        norms = np.hypot.reduce(np.abs(features.numpy()), axis=1, keepdims=True)
        states, scales = AmplitudeEncoding.amplitudes(features, torch.from_numpy(norms))
        return states.numpy(), scales.numpy()

    def angles(self, features: Tensor, weights: Tensor) -> np.ndarray:
        """Map float64 ``(rows, features)`` and ``(rows, weights)`` to ``(rows, angles)``."""
        body = self.body_angles(features, weights).numpy()
        if not (np.isfinite(body).all() and features.isfinite().all()):
            raise ValueError(
                "The features and the gates' angles must be finite to run on this backend, but "
                "some are NaN or infinite. Nothing was run."
            )
        if not self.head.loads_amplitudes:
            return body
        return np.hstack([preparation_angles(self.states(features)[0]), body])


def _with_angles(body: QuantumCircuit, angles: dict[int, Parameter]) -> QuantumCircuit:
    """Return ``body`` with these angles in the RZ gates at their places."""
    result = QuantumCircuit(body.num_qubits)
    for index, each in enumerate(body.data):
        qubits = [body.find_bit(qubit).index for qubit in each.qubits]
        if index in angles:
            result.rz(angles[index], qubits)
        else:
            result.append(each.operation, qubits)
    return result


def _in_lowered_order(body: QuantumCircuit, places: list[int]) -> list[int]:
    """Sort the places of RZ gates as those come once the abstract gates are lowered too.

    Job folders know their work by the lowered circuit and its columns. These must not depend on
    which gates are lowered last.
    """
    marks = dict(zip(places, ParameterVector("a", len(places)), strict=True))
    lowered = in_basis(_with_angles(body, marks), ELEMENTARY)
    return [places[each.params[0].index] for each in lowered.data if each.is_parameterized()]


def _prepared_qubits(encoding: AmplitudeEncoding | None) -> tuple[int, ...]:
    if encoding is None:
        return ()
    needed = default_qubits(encoding.num_features) if encoding.places is None else None
    return encoding.qubits[-needed:] if needed else encoding.qubits


def head_rows(inputs: np.ndarray, weights: np.ndarray, num_heads: int) -> tuple[Tensor, Tensor]:
    """Turn a layer's ``(samples, in_features)`` and flat weights into rows (sample, head)."""
    features = inputs.reshape(len(inputs) * num_heads, inputs.shape[1] // num_heads)
    own = np.tile(weights.reshape(num_heads, weights.size // num_heads), (len(inputs), 1))
    return torch.from_numpy(features), torch.from_numpy(own)


@lru_cache(maxsize=16)
def gate_level_head(head: HeadCircuit) -> GateLevelHead:
    """Return ``head`` in elementary gates. It is cached, for layers that share a definition."""
    return GateLevelHead(head)
