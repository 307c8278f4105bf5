"""The circuit and the outputs of an ``EstimatorQNN`` or a ``SamplerQNN``, as a head."""

import math
import warnings
from numbers import Integral
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Clbit, ControlFlowOp, Operation
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork, SamplerQNN

from qphead.backends.qml.network import HeadsNetwork
from qphead.circuits import HeadCircuit, Observables, Probabilities
from qphead.circuits.rewrite.qubits import operator_qubits


def heads_of(network: NeuralNetwork) -> tuple[HeadCircuit, int]:
    """Return the head that computes the network's outputs, flattened, and its number of copies."""
    # A layer's own network may pass for an EstimatorQNN, but has no circuit.
    if isinstance(network, HeadsNetwork):
        return network.head, network.num_heads
    if not isinstance(network, EstimatorQNN | SamplerQNN):
        raise TypeError(
            "from_qnn takes an EstimatorQNN, a SamplerQNN, or a TorchConnector over one, not "
            f"{type(network).__name__}. For a VQC, a VQR or another model, pass its "
            "neural_network; for a circuit, use from_circuit."
        )
    outputs = _probabilities(network) if isinstance(network, SamplerQNN) else _operators(network)
    parameters = network.input_params, network.weight_params
    return HeadCircuit.from_circuit(network.circuit, *parameters, outputs), 1


def _operators(network: EstimatorQNN) -> list[SparsePauliOp]:
    """Return the observables on the circuit's qubits, which if it is transpiled are a device's."""
    circuit, given = network.circuit, list(network.observables)
    if circuit.layout is None:
        return given
    places = circuit.layout.final_index_layout()
    if len(places) < circuit.num_qubits and getattr(given[0], "num_qubits", 0) == len(places):
        operators = Observables(given, len(places)).operators
        return [each.apply_layout(circuit.layout) for each in operators]
    operators = Observables(given, circuit.num_qubits).operators
    if spare := {q for each in operators for q in operator_qubits(each)}.difference(places):
        warnings.warn(
            f"The network measures the device's qubit {min(spare)}, but its circuit ends on "
            f"{places}. The layer does the same. To measure the circuit's qubits, give the "
            "network observable.apply_layout(circuit.layout).",
            stacklevel=4,
        )
    return operators


def _probabilities(network: SamplerQNN) -> Probabilities:
    """Return the probabilities of the classical bits, through ``interpret`` and flattened."""
    sources, shape = _bit_sources(network.circuit), tuple(network.output_shape)
    qubits = list(dict.fromkeys(sources.values()))
    shifts = [(qubits.index(qubit), bit) for bit, qubit in sources.items()]

    def interpret(outcome: int) -> int:
        key = sum((outcome >> place & 1) << bit for place, bit in shifts)
        given: Any = network.interpret(key) if network.interpret else key
        index = (given,) if isinstance(given, Integral) or not np.iterable(given) else tuple(given)
        if len(index) != len(shape) or not all(
            isinstance(each, Integral) and -size <= int(each) < size
            for each, size in zip(index, shape, strict=True)
        ):
            raise ValueError(
                f"The network's interpret must give an index into its output_shape {shape}, but "
                f"for the outcome {key} it gave {given!r}."
            )
        flat = 0
        for each, size in zip(index, shape, strict=True):
            flat = flat * size + int(each) % size
        return flat

    return Probabilities(qubits, interpret, math.prod(shape))


def _bit_sources(circuit: QuantumCircuit) -> dict[int, int]:
    """Return the qubit, as numbered before transpiling, that each bit of an outcome is read from.

    As in ``SamplerQNN``, the bits are those of the register "meas", or else of all registers.
    """
    layout, width = circuit.layout, circuit.num_qubits
    places = list(range(width)) if layout is None else layout.final_index_layout()
    registers = [each for each in circuit.cregs if each.name == "meas"] or circuit.cregs
    bits = [bit for each in registers for bit in each] or circuit.clbits
    measured = _measured_qubits(circuit, bits)
    # That is measure_all() after transpiling, which SamplerQNN adds if there are no bits.
    if not bits or measured == {qubit: qubit for qubit in range(width)}:
        return {qubit: qubit for qubit in range(len(places))}
    if not measured or not set(measured.values()).issubset(places):
        raise ValueError(
            f"A SamplerQNN's circuit must measure some of its qubits, {places}, but it measures "
            f"{sorted(measured.values())}. Measure before transpiling, or use measure_all()."
        )
    return {bit: places.index(qubit) for bit, qubit in sorted(measured.items())}


def _measured_qubits(circuit: QuantumCircuit, bits: list[Clbit]) -> dict[int, int]:
    """Map the index of each of ``bits`` that is written to the qubit that it was last read from."""
    waiting, measured, used = {bit: index for index, bit in enumerate(bits)}, {}, set()
    for each in reversed(circuit.data):
        written = waiting.keys() & each.clbits
        if each.name == "measure" and written and each.qubits[0] not in used:
            measured[waiting.pop(*written)] = circuit.find_bit(each.qubits[0]).index
        elif written and _measures(each.operation):
            fault = "is used again" if each.name == "measure" else f"is measured in {each.name!r}"
            raise ValueError(
                "A SamplerQNN's outputs must come from plain measurements at the end of each "
                f"qubit, but the qubit of bit {min(map(waiting.__getitem__, written))} {fault}. "
                'Measure the outputs last, into a register named "meas".'
            )
        elif each.name not in ("measure", "barrier", "delay"):
            used.update(each.qubits)
    return measured


def _measures(operation: Operation) -> bool:
    if isinstance(operation, ControlFlowOp):
        return any(_measures(each.operation) for block in operation.blocks for each in block.data)
    return bool(operation.num_clbits)
