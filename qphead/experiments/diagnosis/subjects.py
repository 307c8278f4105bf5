"""Presets, run folders and circuit files as subjects of a diagnosis."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product, starmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from qiskit import QuantumCircuit

from qphead.diagnostics.circuit_files import read_circuits
from qphead.diagnostics.measures.cost import parameter_counts
from qphead.diagnostics.report.subjects import Subject, from_module
from qphead.diagnostics.results import printable
from qphead.diagnostics.standard_gates import (
    with_free_angles,
    without_idle_qubits,
)
from qphead.experiments.config.run import configure
from qphead.experiments.inputs.pairs import quantum_head
from qphead.experiments.runs.model import TrainedModel, build_backbone, load
from qphead.experiments.runs.run_folder import RunFolder
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.nn.seeds import seeded

_MAX_AMPLITUDE_QUBITS = 16
_PRESET_NOTE = "parameters are counted at the paper's widths, for VG150 with 1024 features a box."
# A preset's parameters are counted as QPredSGG counts them: for VG150, with 1024 features a box.
_VG150 = TrainingStatistics(
    images=0,
    num_classes=150,
    num_predicates=50,
    visual_features=1024,
    triplet_counts=np.empty((0, 4), dtype=np.int64),
)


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
        subjects.append(Subject(label, "preset", name, layer, depth, *counts, (_PRESET_NOTE,)))
    return subjects


def from_run(path: Path, parts: Mapping[str, Any]) -> tuple[Subject, TrainedModel]:
    """Return a run's head and its model, with the weights that were best on validation."""
    needed = RunFolder(path).config().own_code()
    model = load(path, **{part: given for part, given in parts.items() if part in needed})
    head = from_module(path.resolve().name, quantum_head(model.head, f"The run {path}"), "run")
    counts = parameter_counts(model.head), parameter_counts(model.backbone)
    return Subject(head.name, "run", str(path), head.whole, None, *counts, head.notes), model


def circuits_in(path: Path, free_angles: bool, drop_idle: bool) -> list[tuple[str, QuantumCircuit]]:
    """Return a file's circuits under their names."""
    circuits, named = read_circuits(path), []
    for number, circuit in enumerate(circuits, start=1):
        suffix = f" #{number} {circuit.name}" if len(circuits) > 1 else ""
        try:
            circuit = without_idle_qubits(circuit) if drop_idle else circuit
            circuit = with_free_angles(circuit) if free_angles else circuit
        except ValueError as error:
            raise ValueError(printable(f"{path}{suffix}: {error}")) from None
        named.append((path.name + suffix, circuit))
    return named


def with_unique_names(subjects: Sequence[Subject]) -> list[Subject]:
    """Return the subjects with their paths as names wherever two have the same name."""
    names = [subject.name for subject in subjects]
    return [
        replace(each, name=str(Path(each.source).parent / each.name))
        if names.count(each.name) > 1 and Path(each.source).name
        else each
        for each in subjects
    ]
