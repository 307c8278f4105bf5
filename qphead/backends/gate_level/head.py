"""Rewrite a head so that each variable angle is one RZ gate with a parameter of its own.

Such circuits are compiled once and bound from a plain table of angles. The two-point
parameter-shift rule is exact for each column of that table, whatever gates, shared parameters
and expressions the head was written with.
"""

from functools import lru_cache

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from torch import Tensor

from qphead.backends.gate_level.formulas import Formulas
from qphead.backends.gate_level.preparation import preparation_angles, preparation_circuit
from qphead.backends.gate_level.settings import Setting, build_setting, measured_groups
from qphead.circuits import AmplitudeEncoding, HeadCircuit
from qphead.circuits.rewrite.translation import in_basis

MAX_PREPARED_QUBITS = 14
ELEMENTARY = ("rz", "sx", "x", "cx", "cz")


class GateLevelHead:
    """The circuits of one head, and the map from its features and weights to their angles.

    A row of angles holds those of the amplitude preparation, if there is one, then the body's.
    The ``index`` of a circuit's parameter is its column. ``noisy`` replaces the body by one that
    has channels between its elementary gates, none of which is then left out.

    Attributes:
        settings: One circuit for each group of commuting terms.
        body_kinds: For each of the body's angles, whether it depends on "inputs" and "weights".
            It is empty for an angle that no circuit uses.
    """

    def __init__(self, head: HeadCircuit, noisy: QuantumCircuit | None = None) -> None:
        prepared = head.preparation.qubits if head.preparation else ()
        if len(prepared) > MAX_PREPARED_QUBITS:
            raise ValueError(
                f"Preparing {len(prepared)} qubits of amplitudes takes over "
                f"{2 ** len(prepared):,} gates; the limit is {MAX_PREPARED_QUBITS} qubits. "
                'Use more, narrower heads, encoding="angle", or backend="exact".'
            )
        self.head = head
        body = in_basis(head.body, ELEMENTARY) if noisy is None else noisy
        places = [index for index, each in enumerate(body.data) if each.is_parameterized()]
        self._formulas = Formulas([body.data[k].params[0] for k in places], head)

        start = 2 ** len(prepared) - 1
        angles = ParameterVector("a", start + len(places))
        circuit = QuantumCircuit(head.num_qubits)
        if prepared:
            circuit.compose(
                preparation_circuit(len(prepared), angles[:start]), prepared, inplace=True
            )
        own = dict(zip(places, angles[start:], strict=True))
        for index, each in enumerate(body.data):
            qubits = [body.find_bit(qubit).index for qubit in each.qubits]
            if index in own:
                circuit.rz(own[index], qubits)
            else:
                circuit.append(each.operation, qubits)
        self._circuit = circuit
        self.settings = self.build_settings(shorten=noisy is None)
        used = {each for setting in self.settings for each in setting.circuit.parameters}
        self.body_kinds = [
            kinds if angle in used else set()
            for kinds, angle in zip(self._formulas.kinds, angles[start:], strict=True)
        ]

    def build_settings(self, shorten: bool) -> list[Setting]:
        """Return a circuit for each group of commuting terms; without ``shorten``, every gate."""
        return [
            build_setting(
                self._circuit.compose(in_basis(group.rotation(), ELEMENTARY)),
                group,
                self.head.observables,
                shorten,
            )
            for group in measured_groups(self.head.observables)
        ]

    def body_angles(self, features: Tensor, weights: Tensor) -> Tensor:
        """Map ``(rows, features)`` and ``(rows, weights)`` to the body's angles, differentiably."""
        inputs = features if self.head.loads_amplitudes else self.head.input_values(features)
        return self._formulas(inputs, weights)

    def states(self, features: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return the amplitudes that ``features`` encode, and their norms before normalising.

        The shapes are ``(rows, 2ⁿ)`` and ``(rows, 1)``. A zero row is |0…0⟩ with norm 1.
        """
        assert self.head.preparation is not None
        features = self.head.preparation.padded(features)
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


def head_rows(inputs: np.ndarray, weights: np.ndarray, num_heads: int) -> tuple[Tensor, Tensor]:
    """Turn a layer's ``(samples, in_features)`` and flat weights into rows (sample, head)."""
    features = inputs.reshape(len(inputs) * num_heads, inputs.shape[1] // num_heads)
    own = np.tile(weights.reshape(num_heads, weights.size // num_heads), (len(inputs), 1))
    return torch.from_numpy(features), torch.from_numpy(own)


@lru_cache(maxsize=16)
def gate_level_head(head: HeadCircuit) -> GateLevelHead:
    """Return ``head`` in elementary gates. It is cached, for layers that share a definition."""
    return GateLevelHead(head)
