"""Attach the errors of an Aer noise model to a circuit's steps, by Aer's own rules.

An error follows each gate that has its name, or its label if the gate has one, and precedes a
measurement. An error for particular qubits replaces the default one there. All uses of the private
names of ``NoiseModel`` are here.
"""

from collections.abc import Collection, Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate, Instruction, Measure
from qiskit.circuit.library import Initialize
from qiskit.quantum_info import Kraus, Operator, SuperOp

from qphead.circuits.rewrite.steps import Step, final_measurements, flattened, is_gate

MAX_CHANNEL_QUBITS, MAX_DENSITY_QUBITS = 5, 12


class UnmatchedNoiseError(ValueError):
    """No gate of the circuit has any of a noise model's errors."""


class Detector(NamedTuple):
    """The errors of measuring one qubit.

    Attributes:
        error: The channel that precedes the measurement.
        readout: ``readout[v, w]`` is the probability that the value v is recorded as w.
    """

    error: SuperOp
    readout: np.ndarray


class NoisyCircuit(NamedTuple):
    """A circuit with its errors.

    Attributes:
        steps: Gates, resets, mid-circuit measurements and channels, each with the number by which
            conditions know it. A channel's operation is a ``SuperOp``.
        detectors: For each qubit that is measured, in the circuit or at its end.
    """

    steps: list[tuple[int, Step]]
    detectors: dict[int, Detector]


def checked_noise_model(model: object) -> Any:
    """Return an Aer ``NoiseModel`` that has errors, or ``None`` for no errors."""
    if model is None:
        return None
    from qiskit_aer.noise import NoiseModel  # Aer takes a moment to import.

    if not isinstance(model, NoiseModel):
        raise TypeError(
            f"noise_model must be a qiskit_aer.noise.NoiseModel, not {type(model).__name__}. Add "
            "errors to NoiseModel(), or call NoiseModel.from_backend(device)."
        )
    return None if model.is_ideal() else model


def without_gate_errors(model: Any) -> Any:
    """Return a copy of a ``NoiseModel`` that has only its errors of measurement and readout."""
    own = copy(model)
    own._custom_noise_passes = []
    own._default_quantum_errors, own._local_quantum_errors = (
        {name: error for name, error in errors.items() if name == "measure"}
        for errors in (model._default_quantum_errors, model._local_quantum_errors)
    )
    return own


def with_noise(circuit: QuantumCircuit, measured: Collection[int], model: Any) -> NoisyCircuit:
    """Return the circuit with the errors of ``model``, if the qubits ``measured`` are read last.

    Raises:
        ValueError: If the model's errors would all be left out, or those of its gates.
    """
    errors = _Errors(model)
    steps = flattened(circuit, errors.keeps)
    final, noisy = final_measurements(steps), []
    for index, step in enumerate(steps):
        if step.kind == "kraus":
            _check_width(len(step.qubits))
            noisy.append((index, step._replace(operation=SuperOp(Kraus(step.operation.params)))))
        elif step.kind == "measure":
            noisy += [] if index in final else [(index, step)]
        elif step.qubits:
            noisy += [(index, each) for each in (*_ideal(step), *errors.after(step))]
    gates_match = errors.matched
    read = {*measured, *(step.qubits[0] for _, step in noisy if step.kind == "measure")}
    detectors = {qubit: errors.detector(qubit) for qubit in read}
    if model is not None and not (gates_match if errors.names - {"measure"} else errors.matched):
        found = sorted({_key(step.operation) for step in steps if step.qubits})
        raise UnmatchedNoiseError(
            f"The noise model matches no gate of the circuit. It has errors on "
            f"{sorted(model.noise_instructions)}, for qubits {model.noise_qubits or 'of any index'}"
            f", but the circuit has {found}. Put errors on those, or transpile the circuit to the "
            "model's gates first."
        )
    return NoisyCircuit(noisy, detectors)


class _Errors:
    def __init__(self, model: Any) -> None:
        self._model, self.matched = model, False
        self._default = {} if model is None else model._default_quantum_errors
        self._local = {} if model is None else model._local_quantum_errors
        self._readouts = {} if model is None else model._local_readout_errors
        self._passes = [] if model is None else model._custom_noise_passes
        self.names = {*self._default, *self._local, *["delay"] * len(self._passes)}
        self._channels: dict[int, SuperOp] = {}
        if joint := [qubits for qubits in self._readouts if len(qubits) > 1]:
            raise ValueError(
                f"The noise model has a joint readout error on qubits {list(joint[0])}, but qubits "
                "are measured one by one. Give each its own readout error."
            )

    def keeps(self, instruction: CircuitInstruction) -> bool:
        """Whether it runs whole. The gates inside a user's own composite get their own errors."""
        operation = instruction.operation
        if type(operation) in (Gate, Instruction):
            return _key(operation) in self.names
        return is_gate(instruction) or isinstance(operation, Initialize)

    def after(self, step: Step) -> Iterator[Step]:
        """Yield the channels that the model has for this step."""
        if step.kind == "delay":
            yield from self._relaxation(step)
        key = _key(step.operation)
        error = self._local.get(key, {}).get(step.qubits, self._default.get(key))
        if error is None:
            return
        if error.num_qubits > len(step.qubits):
            raise ValueError(
                f"The noise model's error on {key!r} has {error.num_qubits} qubits, but that gate "
                f"has {len(step.qubits)}. Give the error the gate's width."
            )
        _check_width(error.num_qubits)
        if id(error) not in self._channels:
            self._channels[id(error)] = _channel_of(error)
        self.matched = True
        yield Step(
            "kraus", self._channels[id(error)], step.qubits[: error.num_qubits], step.condition
        )

    def detector(self, qubit: int) -> Detector:
        channels = [each.operation for each in self.after(Step("measure", Measure(), (qubit,), {}))]
        default = None if self._model is None else self._model._default_readout_error
        readout = self._readouts.get((qubit,), default)
        self.matched |= readout is not None
        return Detector(
            channels[0] if channels else SuperOp(np.eye(4)),
            np.eye(2) if readout is None else np.array(readout.probabilities),
        )

    def _relaxation(self, delay: Step) -> Iterator[Step]:
        """Yield what a device's model adds to a delay, which depends on its length."""
        circuit = QuantumCircuit(delay.qubits[0] + 1)
        circuit.append(delay.operation, delay.qubits)
        for noise_pass in self._passes:
            circuit = noise_pass(circuit)
        for step in flattened(circuit):
            if step.kind == "kraus":
                self.matched = True
                channel = SuperOp(Kraus(step.operation.params))
                yield Step("kraus", channel, step.qubits, delay.condition)


def _channel_of(error: Any) -> SuperOp:
    """Return an error as a channel. For a mixture of gates, Aer's own way is far slower."""
    circuits = getattr(error, "circuits", ())
    if not circuits or not all(is_gate(each) for circuit in circuits for each in circuit.data):
        return SuperOp(error.to_quantumchannel())
    terms = zip(circuits, error.probabilities, strict=True)
    return SuperOp(Kraus([share**0.5 * Operator(circuit).data for circuit, share in terms]))


def _key(operation: Any) -> str:
    return getattr(operation, "label", None) or operation.name


def _ideal(step: Step) -> list[Step]:
    """Return a step without its errors. An instruction that was kept whole is taken apart."""
    if step.kind != "whole":
        return [] if step.kind == "delay" else [step]
    parts = []
    for part in flattened(step.operation.definition):
        if part.kind == "kraus":
            part = part._replace(operation=SuperOp(Kraus(part.operation.params)))
        if part.kind not in ("delay", "global_phase"):
            qubits = tuple(step.qubits[qubit] for qubit in part.qubits)
            parts.append(part._replace(qubits=qubits, condition=step.condition))
    return parts


def check_density_size(num_qubits: float) -> None:
    """Refuse a density matrix that is too large. A measured bit counts as half a qubit."""
    if num_qubits > MAX_DENSITY_QUBITS:
        raise ValueError(
            f"A density matrix may hold {MAX_DENSITY_QUBITS} qubits at a time, but this circuit "
            f"needs {num_qubits:.3g}. Use narrower heads or fewer observables, or a model of a "
            'device, such as "noisy_fez".'
        )


def _check_width(num_qubits: int) -> None:
    if num_qubits > MAX_CHANNEL_QUBITS:
        raise ValueError(
            f"A noise channel may act on {MAX_CHANNEL_QUBITS} qubits, but one acts on "
            f"{num_qubits}. Split it into narrower ones."
        )
