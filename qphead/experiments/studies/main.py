"""A study from start to finish: train, choose on validation, score, and report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qphead.arguments import whole_number
from qphead.diagnostics.results import printable
from qphead.experiments.devices import choose_device
from qphead.experiments.fit.data import seen_images, source_runs
from qphead.experiments.inputs.fingerprints import fingerprint, visual_fingerprint
from qphead.experiments.inputs.seen_images import require_unseen
from qphead.experiments.inputs.splits import training_dataset
from qphead.experiments.runs.run_folder import RunFolder
from qphead.experiments.studies.design import Design
from qphead.experiments.studies.folder import StudyFolder
from qphead.experiments.studies.plausibility import Triplets
from qphead.experiments.studies.reports.columns import check_columns
from qphead.experiments.studies.reports.exports import write_report
from qphead.experiments.studies.reports.report import StudyReport
from qphead.experiments.studies.results import predicate_groups
from qphead.experiments.studies.spec import read_study
from qphead.experiments.studies.stages import Stages
from qphead.experiments.studies.workers import WorkerContext, Workers, devices_for
from sgg_backbone.data import Dataset
from sgg_backbone.features.vision import require_photos
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.nn import distributed


def study(
    name: str | Path | Mapping[str, Any],
    data: Dataset | str | Path,
    out: str | Path,
    *,
    seeds: Sequence[int] | None = None,
    only: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    paper: bool = False,
    split: str = "test",
    triplets: str | Path | None = None,
    workers: int | None = None,
    threads: int = 1,
    device: str = "auto",
    progress: Callable[[str], object] = lambda text: None,
) -> StudyReport:
    """Run or resume a study in the folder ``out``, and write its report there.

    A job that fails stops no other. It is listed in the report, and tried again by the next call.

    Args:
        name: A built-in study, a TOML file, or such a file's content.
        data: A data set or its path.
        out: A new folder, or that of an earlier study on the same data, whose runs are reused.
        seeds: In place of the study's.
        only: The variants to keep; by default all.
        overrides: Settings for all runs, such as ``{"training.epochs": 30}``. Here and in the
            study itself, the model and the head may be your own, as for `configure`.
        paper: Use each model's widths and schedule from its paper, in place of the study's.
        split: "test", or "val" to leave the test split unseen.
        triplets: A folder for `Triplets.read`, to use in place of the data's own triplets.
        workers: Processes side by side; by default one for each GPU, or else for each core. With
            0, all work is done in this process. Results do not depend on it.
        threads: CPU threads of each worker. Another number rounds differently.
        device: "auto", "cpu", "cuda" for all GPUs, or "cuda:N".
        progress: Called with a line of text when a job ends.
    """
    if distributed.launched():
        raise ValueError("A study starts its own process for each GPU. Run it without torchrun.")
    if split not in ("val", "test"):
        raise ValueError(f"A study is scored on the split 'val' or 'test', not {split!r}.")
    spec = read_study(name, **({} if seeds is None else {"seeds": seeds}))
    check_columns(column for table in spec.tables for column in table.columns)
    if triplets is not None and spec.plausibility is None:
        raise ValueError("The triplet lists are for a study that has a plausibility table.")
    workers = None if workers is None else whole_number("workers", workers, least=0, most=1024)
    threads, chosen = whole_number("threads", threads, most=1024), choose_device(device)
    folder, only = StudyFolder(out), [only] if isinstance(only, str) else only
    dataset = training_dataset(data)
    design_for = partial(Design, spec, dataset, overrides=overrides or {}, paper=paper, only=only)
    runs = design_for({}).runs  # Refuses bad settings before the folder is made.
    if all(run.config.reads_photos for run in runs.values()):
        with located(dataset.source):
            require_photos(dataset.split("train"))
    if split not in dataset.splits or not len(dataset.split(split).relations):
        raise DataError(f"{dataset.source} has no {split} relations. Score with --split val.")
    lists = None
    if spec.plausibility is not None and (triplets is not None or not only):
        lists = Triplets.of(dataset, split) if triplets is None else Triplets.read(triplets)
    identity = fingerprint(dataset, list(dataset.splits)), dataset.source
    folder.require_fit(*identity)

    pool = Workers(WorkerContext(data, chosen), devices_for(device, chosen, workers), threads)
    with folder.writing(*identity), pool:
        existing, unusable = folder.contents(fingerprint(dataset))
        for run, why in unusable.items():
            progress(printable(f"The run {run} is left aside. {why}"))
        design = design_for(existing, unusable)
        configs = [run.config for run in design.runs.values()]
        visual = {
            photos: digest
            for photos in {config.reads_photos for config in configs}
            if (digest := visual_fingerprint(dataset, photos, list(dataset.splits)))
        }
        folder.pin_inputs(configs, existing.values(), visual)
        left_out, known = _seen_by_any(folder, design, dataset, split)
        work = Stages(folder, design, split, pool, progress, visual, left_out)
        work.train()
        folder.require_same_extractors(design.runs.values())
        rows = work.score()
        predicates = dataset.vocabulary.predicates
        counts = np.bincount(dataset.split("train").relations[:, 2], minlength=len(predicates))
        ranked = None if lists is None else work.rank(lists)
        report = StudyReport(
            study=spec,
            folder=folder.path,
            data=Path(dataset.source).name or dataset.source,
            split=split,
            predicates=predicates,
            groups=predicate_groups(counts),
            rows=rows,
            failures=work.failures,
            plausibility=ranked,
            left_out_images=len(left_out) if known else None,
        )
        if note := report.left_out_note:
            progress(note)
        write_report(report)
    return report


def _seen_by_any(
    folder: StudyFolder, design: Design, dataset: Dataset, split: str
) -> tuple[list[int], bool]:
    """Return the split's images that any run learns from, and whether that list is complete.

    No row is scored on them, because paired differences need the same images in every row.
    """
    origins, own = {}, {folder.run(run).path for run in design.runs.values()}
    for run in design.runs.values():
        sources = source_runs(run.config, folder.run(run).path)
        outside = tuple(path for path in sources if path not in own)
        origins[run.config.reads_photos, outside] = run.config
    scenes, known = dataset.split(split), True
    left_out = np.zeros(len(scenes), bool)
    for (photos, outside), config in origins.items():
        with suppress(DataError):  # A damaged source is reported when its run is trained.
            if any(RunFolder(path).vocabulary() != dataset.vocabulary for path in outside):
                raise ValueError(
                    f"A study that starts from {outside[0]} needs data in its whole vocabulary. "
                    "Write that with `qphead data convert DATA --out NEW --vocabulary RUN`."
                )
            seen = seen_images(config, outside, dataset)
            left_out, known = left_out | seen.among(scenes, split, photos), known and seen.complete
    require_unseen(scenes, left_out, split, dataset.source)
    return np.flatnonzero(left_out).tolist(), known
