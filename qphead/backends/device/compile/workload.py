"""Everything that one submission runs: the users' circuits, and those that calibrate them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector
from qiskit.transpiler import Target

from qphead.backends.device.compile.placement import Placement, translate
from qphead.backends.device.compile.tiles import Tile
from qphead.backends.gate_level import Setting

REGISTER = "bits"
# Rescaling needs the exact values of its reference circuits, so no term may depend on more qubits.
MAX_RESCALED_QUBITS = 20
# Below this signal, what is left of a term is mostly the noise's own bias, which no scale undoes.
LEAST_SIGNAL = 0.15
# Reference rounds are an eighth of the data's, within these bounds.
_REFERENCE_ROUNDS = (8, 16)
# A job has one shot count. So with fewer shots than this, calibration circuits are repeated.
CALIBRATION_SHOTS, _MOST_REPEATS = 1024, 64


@dataclass(frozen=True)
class Pub:
    """Circuits that run side by side, and their angles in each round: one PUB of the Sampler.

    Attributes:
        circuits: One for each tile, in the device's gates, on the tile's own wires; or none, where
            only counts are to be read.
        tiles: The qubit of each wire, for each tile.
        angles: Shape ``(rounds, tiles, angles)``. A parameter's ``index`` is its column.
    """

    circuits: list[QuantumCircuit]
    tiles: list[Tile]
    angles: np.ndarray

    @property
    def rounds(self) -> int:
        return len(self.angles)

    def section(self, start: int, stop: int) -> "Pub":
        if not start < stop <= self.rounds:
            raise IndexError(f"rounds {start} to {stop} are not among {self.rounds}")
        return Pub(self.circuits, self.tiles, self.angles[start:stop])

    def full_width(self, num_qubits: int) -> tuple[QuantumCircuit, np.ndarray]:
        """Return all tiles as one circuit of the device, and its ``(rounds, parameters)`` values.

        Each tile's bits follow those of the tile before, in the register ``REGISTER``.
        """
        bits, width = self.circuits[0].num_clbits, self.angles.shape[2]
        whole = QuantumCircuit(
            QuantumRegister(num_qubits, "q"), ClassicalRegister(bits * len(self.tiles), REGISTER)
        )
        angles = ParameterVector("t", width * len(self.tiles))
        for index, (circuit, tile) in enumerate(zip(self.circuits, self.tiles, strict=True)):
            own = circuit.assign_parameters(
                [angles[index * width + each.index] for each in circuit.parameters]
            )
            whole.compose(own, tile, range(index * bits, (index + 1) * bits), inplace=True)
        columns = [each.index for each in whole.parameters]
        return whole, self.angles.reshape(self.rounds, len(angles))[:, columns]


class Experiment(NamedTuple):
    """What is run for one measurement setting, and what decodes it. A pub may have no rounds.

    Attributes:
        data: The user's circuits, padded to fill the last tile.
        readout: Prepares all bits as 0 in even rounds, and as 1 in odd ones.
        reference: The circuits of ``data`` at other angles, from which rescaling is fitted. Each
            runs for ``repeats`` rounds on end.
        exact: Shape ``(references, tiles, terms)``: the noiseless terms of ``reference``.
        masks: As in ``Setting``.
        coefficients: As in ``Setting``.
        signal: As in ``Placement``, for the tiles in use.
    """

    data: Pub
    readout: Pub
    reference: Pub
    exact: np.ndarray
    masks: np.ndarray
    coefficients: np.ndarray
    signal: np.ndarray

    @property
    def pubs(self) -> tuple[Pub, Pub, Pub]:
        return self.data, self.readout, self.reference

    @property
    def repeats(self) -> int:
        return self.reference.rounds // max(len(self.exact), 1)

    def calibrated_at(self, shots: int) -> "Experiment":
        """Repeat each calibration circuit until, at ``shots`` a round, it has its precision."""
        repeats = min(max(round(CALIBRATION_SHOTS / shots), 1), _MOST_REPEATS)
        readout = replace(self.readout, angles=np.tile(self.readout.angles, (repeats, 1, 1)))
        reference = replace(self.reference, angles=np.repeat(self.reference.angles, repeats, 0))
        return self._replace(readout=readout, reference=reference)


def build_experiment(
    placement: Placement,
    target: Target,
    angles: np.ndarray,
    readout_correction: bool,
    rescaling: bool,
) -> Experiment:
    """Spread ``(rows, angles)`` over the tiles, and add the calibration that is asked for.

    The references are zeros, which is enough for a plan. ``with_references`` fills them in.
    """
    setting, (rounds, tiles) = placement.setting, placement.schedule(len(angles))
    rows = np.minimum(np.arange(rounds * len(tiles)), len(angles) - 1)
    routed = placement.routed
    circuits = [routed] if placement.native else translate(routed, tiles, target)
    data = Pub(circuits, tiles, angles[rows.reshape(len(tiles), rounds).T])

    effort = int(np.clip(rounds // 8, *_REFERENCE_ROUNDS))
    turns = np.tile([np.pi, 0.0], effort // 8 if readout_correction else 0)
    readout = Pub(
        translate(placement.readout_circuit(), tiles, target),
        tiles,
        np.repeat(turns[:, None, None], len(tiles), axis=1),
    )

    shape = effort if rescaling else 0, len(tiles)
    reference = Pub(circuits, tiles, np.zeros((*shape, angles.shape[1])))
    exact = np.zeros((*shape, len(setting.masks)))
    decoding = exact, setting.masks, setting.coefficients, placement.signal[: len(tiles)]
    return Experiment(data, readout, reference, *decoding)


def rescaling_obstacle(placement: Placement) -> str | None:
    """Return why rescaling would be unreliable and what to do instead, or else ``None``."""
    if (signal := placement.signal.min()) < LEAST_SIGNAL:
        return weak_signal("is expected to leave", signal)
    if (width := widest_cone(placement.setting)) > MAX_RESCALED_QUBITS:
        return (
            f"Rescaling corrects the signal, here {signal:.2f}, by simulating reference circuits. "
            f"That takes at most {MAX_RESCALED_QUBITS} qubits, but an observable depends on "
            f"{width}. Use narrower heads or more local observables, or turn rescaling off "
            "(rescaling=False, --no-rescaling) to get values that the noise has shrunk."
        )
    return None


def weak_signal(verb: str, signal: float) -> str:
    """Return the message for a signal that is too weak to correct."""
    return (
        f"The device's noise {verb} a signal of {signal:.2g} (the share of an output that "
        f"survives), and a reliable correction needs {LEAST_SIGNAL}. Use fewer qubits or layers, "
        'encoding="angle", more local observables or a better device, or turn rescaling off '
        "(rescaling=False, --no-rescaling) to get values that the noise has shrunk."
    )


def widest_cone(setting: Setting) -> int:
    """Return the most qubits that simulating a setting's terms takes at a time."""
    return max(cone.circuit.num_qubits for cone in setting.light_cones)
