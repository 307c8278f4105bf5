"""Encodings, ansätze and observables as plain Qiskit objects: the one definition of a head."""

from qphead.circuits.ansatze import (
    ANSATZE,
    AnsatzLike,
    basic_entangler_layers,
    strongly_entangling_layers,
)
from qphead.circuits.encodings import (
    ENCODINGS,
    AmplitudeEncoding,
    AngleEncoding,
    Encoding,
    EncodingLike,
    FeatureMap,
)
from qphead.circuits.head_circuit import HeadCircuit, ParametersLike
from qphead.circuits.observables import MeasurementGroup, Observables, ObservablesLike
from qphead.circuits.probabilities import Outcomes, Probabilities
from qphead.circuits.rewrite.unitary import unitary_part

__all__ = [
    "ANSATZE",
    "ENCODINGS",
    "AmplitudeEncoding",
    "AngleEncoding",
    "AnsatzLike",
    "Encoding",
    "EncodingLike",
    "FeatureMap",
    "HeadCircuit",
    "MeasurementGroup",
    "Observables",
    "ObservablesLike",
    "Outcomes",
    "ParametersLike",
    "Probabilities",
    "basic_entangler_layers",
    "strongly_entangling_layers",
    "unitary_part",
]
