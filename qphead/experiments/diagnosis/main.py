"""Diagnosing run folders, circuit files and presets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qiskit.providers import BackendV2

from qphead.diagnostics.report.examination import MAX_QUBITS, DataMeasure, Examination
from qphead.diagnostics.report.main import subjects_of
from qphead.diagnostics.report.report import Report
from qphead.diagnostics.report.subjects import Subject
from qphead.diagnostics.results import printable
from qphead.experiments.diagnosis.checkpoints import diagnose_checkpoints
from qphead.experiments.diagnosis.subjects import (
    circuits_in,
    from_preset,
    from_run,
    with_unique_names,
)
from qphead.experiments.evaluation import split_for
from qphead.experiments.inputs.splits import as_dataset
from qphead.experiments.runs.run_folder import RunFolder
from sgg_backbone.data import Dataset

_NO_DATA = (
    "the trained head on data, and its course over the checkpoints, were left out; no figure here "
    "depends on the trained weights. Add --data DATA for them."
)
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
    max_qubits: int = MAX_QUBITS,
    progress: Callable[[str], object] = lambda text: None,
) -> Report:
    """Diagnose run folders, circuit files and presets. All are read and checked first.

    For circuits, layers and heads in memory, see `qphead.diagnostics.diagnose`.

    Args:
        paths: Run folders, and OpenQASM 2, OpenQASM 3 or QPY files.
        presets: Names in `PRESETS`.
        num_qubits: Widths at which to diagnose each preset, in place of its own.
        num_layers: The same for depths.
        data: A data set or its path, on which the runs' trained heads are diagnosed too.
        split: The part of the data to use.
        backend: A simulated device, such as "fake_fez", to count compiled gates on.
        inputs: The parameter vector of a circuit file that takes the features, or several names
            with commas between them. These parameters do not count as weights. By default it is
            a vector named ``x`` beside other parameters, and "none" says that there is none.
        parts: Your own code that the runs were trained with, as `load` takes it.
        free_angles: Make a parameter of each angle that a file gives as a number.
        drop_idle: Leave out a file's idle qubits.
        subsystem: The qubits whose entropy is taken. By default, the first half.
        num_samples: Pairs of states.
        num_bins: Bins of the fidelities' histogram.
        seed: Fixes the random samples.
        max_qubits: The widest state of a file or a run to simulate.
        progress: Called with the name of each stage.
    """
    examination = Examination(
        backend=backend,
        subsystem=subsystem,
        num_samples=num_samples,
        num_bins=num_bins,
        seed=seed,
        max_qubits=max_qubits,
    )
    if (num_qubits or num_layers) and not presets:
        raise ValueError("--qubits and --layers resize a preset. Add one, such as --preset Q3.")
    if (sizes := max(len(num_qubits), 1) * max(len(num_layers), 1)) > MAX_SIZES:
        raise ValueError(f"A sweep may have {MAX_SIZES} sizes, but this one has {sizes:,}.")
    places = [Path(each).expanduser() for each in paths]
    if missing := [path for path in places if not path.exists()]:
        raise FileNotFoundError(
            f"{printable(str(missing[0]))} does not exist. Give a run folder or a circuit file, "
            "or name a preset with --preset."
        )
    runs = {path: from_run(path, parts) for path in places if path.is_dir()}
    files = {path: circuits_in(path, free_angles, drop_idle) for path in places if path not in runs}
    read = iter(subjects_of([each for held in files.values() for each in held], inputs or None))
    found = {path: [subject] for path, (subject, _) in runs.items()} | {
        path: [replace(next(read), kind="file", source=str(path)) for _ in held]
        for path, held in files.items()
    }
    subjects = [subject for path in places for subject in found[path]]
    for name in dict.fromkeys([presets] if isinstance(presets, str) else presets):
        subjects += from_preset(name, num_qubits, num_layers)
    if not subjects:
        raise ValueError("Give a run folder, a circuit file, or a preset such as --preset Q3.")
    if data is not None and not runs:
        raise ValueError("--data is for the trained head of a run, but no run folder was given.")
    used = {part for _, model in runs.values() for part in model.config.own_code()}
    if unused := [part for part, given in parts.items() if given and part not in used]:
        raise ValueError(f"No given run was trained with your own {unused[0]}. Leave it out.")
    dataset = None if data is None else as_dataset(data)

    def with_data(subject: Subject) -> tuple[Subject, DataMeasure | None]:
        if subject.kind != "run":
            return subject, None
        if dataset is None:
            return replace(subject, notes=(*subject.notes, _NO_DATA)), None
        _, model = runs[Path(subject.source)]
        scenes = split_for(model, dataset, split)
        return subject, partial(
            diagnose_checkpoints, RunFolder(subject.source), model, scenes, split
        )

    return examination.report([*map(with_data, with_unique_names(subjects))], progress)
