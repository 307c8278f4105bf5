"""What can be diagnosed: a preset, a run folder, or the circuits in a file."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product, starmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from qiskit import QuantumCircuit

from qphead.diagnostics.circuit_files import read_circuits
from qphead.diagnostics.measures.cost import ParameterCounts, parameter_counts
from qphead.diagnostics.random_states import simulable
from qphead.diagnostics.results import printable
from qphead.diagnostics.standard_gates import (
    in_standard_gates,
    with_free_angles,
    without_idle_qubits,
)
from qphead.experiments.config.own.circuit import input_parameters
from qphead.experiments.config.run import configure
from qphead.experiments.inputs.pairs import quantum_head
from qphead.experiments.runs.model import TrainedModel, build_backbone, load
from qphead.experiments.runs.run_folder import RunFolder
from qphead.layer import QuantumLayer
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.nn.seeds import seeded

_MAX_AMPLITUDE_QUBITS = 16
# A preset's parameters are counted as QPredSGG counts them: for VG150, with 1024 features a box.
_VG150 = TrainingStatistics(
    images=0,
    num_classes=150,
    num_predicates=50,
    visual_features=1024,
    triplet_counts=np.empty((0, 4), dtype=np.int64),
)


@dataclass(frozen=True)
class Subject:
    """One circuit, with what is known of the model around it.

    Attributes:
        kind: "preset", "run" or "file".
        source: The preset's name, or the path.
        ansatz: What is sampled over random parameters.
        layer: The heads that the ansatz is part of; a file has one only if its inputs are named.
        num_layers: The depth of a preset's ansatz.
    """

    name: str
    kind: str
    source: str
    ansatz: QuantumCircuit
    layer: QuantumLayer | None = None
    num_layers: int | None = None
    head_parameters: ParameterCounts | None = None
    model_parameters: ParameterCounts | None = None
    model: TrainedModel | None = None


def from_preset(name: str, num_qubits: Sequence[int], num_layers: Sequence[int]) -> list[Subject]:
    """Return a preset at each of these widths and depths; an empty list keeps its own."""
    subjects = []
    widths = [{"head.num_qubits": width} for width in num_qubits] or [{}]
    depths = [{"head.num_layers": depth} for depth in num_layers] or [{}]
    for given in starmap(operator.or_, product(widths, depths)):
        config = configure(given, preset=name, paper=True)
        head = config.head.model_dump()
        if head.get("encoding") == "amplitude" and head["num_qubits"] > _MAX_AMPLITUDE_QUBITS:
            raise ValueError(
                f"{name} loads 2ⁿ amplitudes with as many gates, so it can have "
                f"{_MAX_AMPLITUDE_QUBITS} qubits here, not {head['num_qubits']}. "
                "Q2 has the same ansatz after an angle encoding."
            )
        with seeded(config.seed):
            layer = quantum_head(config.head.build(1, 1), f"The preset {name}").layer
        with torch.device("meta"):
            backbone = build_backbone(config, _VG150)
        depth = head["num_layers"]
        label = f"{name}, {layer.num_qubits} qubits, depth {depth}" if given else name
        counts = parameter_counts(backbone.head), parameter_counts(backbone)
        subjects.append(Subject(label, "preset", name, layer.ansatz, layer, depth, *counts))
    return subjects


def from_run(path: Path, parts: Mapping[str, Any]) -> Subject:
    """Return a run's head, with the weights that were best on validation."""
    needed = RunFolder(path).config().own_code()
    model = load(path, **{part: given for part, given in parts.items() if part in needed})
    layer = quantum_head(model.head, f"The run {path}").layer.with_backend("exact")
    counts = parameter_counts(model.head), parameter_counts(model.backbone)
    return Subject(path.resolve().name, "run", str(path), layer.ansatz, layer, None, *counts, model)


def from_file(path: Path, free_angles: bool, drop_idle: bool, inputs: str | None) -> list[Subject]:
    """Return a file's circuits, or refuse the first that cannot be simulated."""
    circuits, subjects = read_circuits(path), []
    for number, circuit in enumerate(circuits, start=1):
        suffix = f" #{number} {circuit.name}" if len(circuits) > 1 else ""
        try:
            ansatz = simulable(without_idle_qubits(circuit) if drop_idle else circuit)
            ansatz = with_free_angles(ansatz) if free_angles else ansatz
            in_standard_gates(ansatz)  # Refuses a gate that has no definition.
            layer = None
            if inputs:
                layer = QuantumLayer.from_circuit(ansatz, input_parameters(ansatz, inputs), seed=0)
                ansatz = layer.ansatz
        except (ValueError, MemoryError) as error:
            kind = ValueError if isinstance(error, ValueError) else MemoryError
            raise kind(printable(f"{path}{suffix}: {error}")) from None
        subjects.append(Subject(path.name + suffix, "file", str(path), ansatz, layer))
    return subjects


def with_unique_names(subjects: Sequence[Subject]) -> list[Subject]:
    """Return the subjects with their paths as names wherever two have the same name."""
    names = [subject.name for subject in subjects]
    return [
        replace(each, name=str(Path(each.source).parent / each.name))
        if names.count(each.name) > 1 and Path(each.source).name
        else each
        for each in subjects
    ]
