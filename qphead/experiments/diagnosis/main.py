"""Diagnosing run folders, circuit files and presets."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from qiskit.providers import BackendV2

from qphead.arguments import whole_number
from qphead.circuits.rewrite.qubits import active_qubits
from qphead.diagnostics.ansatz import AnsatzDiagnosis, diagnose_circuit
from qphead.diagnostics.measures.device_cost import simulated_device
from qphead.diagnostics.measures.entanglement import checked_subsystem
from qphead.diagnostics.measures.fidelity import bin_count
from qphead.diagnostics.random_states import sample_count, simulable
from qphead.diagnostics.results import printable
from qphead.diagnostics.sweeps import Sweep, SweepPoint
from qphead.experiments.diagnosis.checkpoints import Trajectory, diagnose_checkpoints
from qphead.experiments.diagnosis.costs import Cost, cost_of
from qphead.experiments.diagnosis.findings import Finding
from qphead.experiments.diagnosis.report import Report
from qphead.experiments.diagnosis.subjects import (
    Subject,
    from_file,
    from_preset,
    from_run,
    with_unique_names,
)
from qphead.experiments.evaluation import split_for
from qphead.experiments.inputs.splits import as_dataset
from qphead.experiments.runs.run_folder import RunFolder
from sgg_backbone.data import Dataset

MAX_SIZES = 100


def diagnose(
    *paths: str | Path,
    presets: Sequence[str] = (),
    num_qubits: Sequence[int] = (),
    num_layers: Sequence[int] = (),
    data: Dataset | str | Path | None = None,
    split: str = "val",
    backend: str | BackendV2 | None = None,
    inputs: str | None = None,
    parts: Mapping[str, Any] = {},
    free_angles: bool = False,
    drop_idle: bool = False,
    subsystem: Iterable[int] | None = None,
    num_samples: int = 5000,
    num_bins: int = 75,
    seed: int = 0,
    progress: Callable[[str], object] = lambda text: None,
) -> Report:
    """Diagnose run folders, circuit files and presets. All are read and checked first.

    Args:
        paths: Run folders, and OpenQASM 2, OpenQASM 3 or QPY files.
        presets: Names in `PRESETS`.
        num_qubits: Widths at which to diagnose each preset, in place of its own.
        num_layers: The same for depths.
        data: A data set or its path, on which the runs' trained heads are diagnosed too.
        split: The part of the data to use.
        backend: A simulated device, such as "fake_fez", to count compiled gates on.
        inputs: The parameter vector of a circuit file that takes the features, or several names
            with commas between them. These parameters do not count as weights.
        parts: Your own code that the runs were trained with, as `load` takes it.
        free_angles: Make a parameter of each angle that a file gives as a number.
        drop_idle: Leave out a file's idle qubits.
        subsystem: The qubits whose entropy is taken. By default, the first half.
        num_samples: Pairs of states.
        num_bins: Bins of the fidelities' histogram.
        seed: Fixes the random samples.
        progress: Called with the name of each stage.
    """
    settings = {
        "num_samples": sample_count(num_samples),
        "num_bins": bin_count(num_bins),
        "seed": whole_number("seed", seed, least=0, most=2**63 - 1),
    }
    options: dict[str, Any] = settings | {"subsystem": None if subsystem is None else [*subsystem]}
    if (num_qubits or num_layers) and not presets:
        raise ValueError("--qubits and --layers resize a preset. Add one, such as --preset Q3.")
    if (sizes := max(len(num_qubits), 1) * max(len(num_layers), 1)) > MAX_SIZES:
        raise ValueError(f"A sweep may have {MAX_SIZES} sizes, but this one has {sizes:,}.")
    subjects = []
    for path in (Path(each).expanduser() for each in paths):
        if not path.exists():
            raise FileNotFoundError(
                f"{printable(str(path))} does not exist. Give a run folder or a circuit file, "
                "or name a preset with --preset."
            )
        subjects += (
            [from_run(path, parts)]
            if path.is_dir()
            else from_file(path, free_angles, drop_idle, inputs)
        )
    for name in dict.fromkeys([presets] if isinstance(presets, str) else presets):
        subjects += from_preset(name, num_qubits, num_layers)
    if not subjects:
        raise ValueError("Give a run folder, a circuit file, or a preset such as --preset Q3.")
    if data is not None and not any(subject.model for subject in subjects):
        raise ValueError("--data is for the trained head of a run, but no run folder was given.")
    if inputs and not any(subject.kind == "file" for subject in subjects):
        raise ValueError("--inputs is for a circuit file, but none was given. A run knows its own.")
    used = {part for each in subjects if each.model for part in each.model.config.own_code()}
    if unused := [part for part, given in parts.items() if given and part not in used]:
        raise ValueError(f"No given run was trained with your own {unused[0]}. Leave it out.")
    subjects = with_unique_names(subjects)
    for subject in subjects:
        checked_subsystem(options["subsystem"], simulable(subject.ansatz).num_qubits)
    device = None if backend is None else simulated_device(backend)
    dataset = None if data is None else as_dataset(data)
    splits = [
        split_for(subject.model, dataset, split) if subject.model and dataset is not None else None
        for subject in subjects
    ]

    findings = []
    for subject, scenes in zip(subjects, splits, strict=True):

        def tell(text: str, name: str = subject.name) -> None:
            progress(printable(f"{name}: {text}"))

        tell("cost")
        cost, trained = cost_of(subject, device, seed), None
        if subject.model and scenes is not None:
            trained = diagnose_checkpoints(
                RunFolder(subject.source), subject.model, scenes, split, tell, **options
            )
        tell("the ansatz over random parameters")
        circuit = subject.layer.definition if subject.layer else subject.ansatz
        ansatz = diagnose_circuit(circuit, **options)
        measured = ansatz, cost, trained, tuple(_notes(subject, ansatz, cost, trained))
        findings.append(Finding(subject.name, subject.kind, subject.source, *measured))
    circuits = tuple(subject.ansatz for subject in subjects)
    return Report(settings, tuple(findings), _sweeps(subjects, findings), circuits)


def _sweeps(subjects: Sequence[Subject], findings: Sequence[Finding]) -> dict[str, Sweep]:
    points: dict[str, list[SweepPoint]] = {}
    for subject, finding in zip(subjects, findings, strict=True):
        if subject.num_layers:
            point = SweepPoint(subject.ansatz.num_qubits, subject.num_layers, finding.ansatz)
            points.setdefault(subject.source, []).append(point)
    return {name: Sweep.of(sizes) for name, sizes in points.items() if len(sizes) > 1}


def _notes(
    subject: Subject, ansatz: AnsatzDiagnosis, cost: Cost, trained: Trajectory | None
) -> Iterator[str]:
    if subject.kind == "preset":
        yield "parameters are counted at the paper's widths, for VG150 with 1024 features a box."
    if ansatz.expressibility.haar_log_probabilities[0] > math.log(0.95):
        yield (
            f"at {ansatz.num_qubits} qubits, nearly all of Haar's fidelities share the first bin "
            "of equal width. Compare by KL, Haar bins."
        )
    if subject.model and trained is None:
        yield (
            "the trained head on data, and its course over the checkpoints, were left out; no "
            "figure here depends on the trained weights. Add --data DATA for them."
        )
    if trained and trained.missing_steps:
        yield f"the checkpoints of steps {list(trained.missing_steps)} are gone, so left out."
    if not subject.ansatz.num_parameters:
        yield (
            "there are no free parameters, so every sample is the same state. "
            "--free-angles makes a parameter of each rotation angle."
        )
    if idle := subject.ansatz.num_qubits - len(active_qubits(subject.ansatz)):
        yield f"idle qubits ({idle}) count in every figure. --drop-idle leaves them out."
