"""A study from start to finish: train, choose on validation, score, and report."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qphead.arguments import whole_number
from qphead.diagnostics.results import printable
from qphead.experiments.config import flatten
from qphead.experiments.devices import choose_device
from qphead.experiments.observing import training_data
from qphead.experiments.run_folder import write_json
from qphead.experiments.studies import jobs, plausibility
from qphead.experiments.studies.columns import check_columns
from qphead.experiments.studies.exports import write_report
from qphead.experiments.studies.folder import StudyFolder
from qphead.experiments.studies.plan import Arm, Plan, Run
from qphead.experiments.studies.plausibility import Triplets
from qphead.experiments.studies.report import StudyReport
from qphead.experiments.studies.results import Outcome, Row, Spread, predicate_groups
from qphead.experiments.studies.scores import Scores
from qphead.experiments.studies.spec import read_study
from qphead.experiments.studies.workers import Bench, Job, Workers, devices_for
from qphead.experiments.training import fingerprint
from sgg_backbone import distributed
from sgg_backbone.data import Dataset
from sgg_backbone.errors import DataError
from sgg_backbone.files import read_json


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
    """Do what is not yet done of a study in the folder ``out``, and write its report there.

    A job that fails stops no other. It is listed in the report, and tried again by the next call.

    Args:
        name: A built-in study, a TOML file, or such a file's content.
        data: A data set or its path.
        out: A new folder, or that of an earlier study on the same data, whose runs are reused.
        seeds: In place of the study's.
        only: The variants to keep; by default all.
        overrides: Settings for all runs, such as ``{"training.epochs": 30}``.
        paper: Use each model's widths and schedule from its paper, in place of the study's.
        split: "test", or "val" to leave the test split unseen.
        triplets: A folder for `Triplets.read`, to use in place of the data's own triplets.
        workers: Processes side by side; by default one for each GPU, or else for each core. With
            0, all work is done in this process. Results do not depend on it.
        threads: CPU threads of each worker. Another number rounds differently.
        device: "auto", "cpu", "cuda" for all GPUs, or "cuda:N".
        progress: Is told, in a line, of each job that ends.
    """
    if distributed.launched():
        raise ValueError("A study starts its own process for each GPU. Run it without torchrun.")
    if split not in ("val", "test"):
        raise ValueError(f"A study is scored on the split 'val' or 'test', not {split!r}.")
    spec = read_study(name, **({} if seeds is None else {"seeds": seeds}))
    if triplets is not None and spec.plausibility is None:
        raise ValueError("The triplet lists are for a study with a plausibility table, like tcar.")
    workers = None if workers is None else whole_number("workers", workers, least=0, most=1024)
    threads, chosen = whole_number("threads", threads, most=1024), choose_device(device)
    folder, only = StudyFolder(out), [only] if isinstance(only, str) else only
    dataset = training_data(data)
    plan_for = partial(
        Plan, spec, dataset, overrides=dict(flatten(overrides or {})), paper=paper, only=only
    )
    configs = [run.config for run in plan_for({}).runs.values()]
    check_columns((column for table in spec.tables for column in table.columns), configs)
    if split not in dataset.splits or not len(dataset.split(split).relations):
        raise DataError(f"{dataset.source} has no {split} relations. Score with --split val.")
    lists = None
    if spec.plausibility is not None and (triplets is not None or not only):
        lists = Triplets.of(dataset, split) if triplets is None else Triplets.read(triplets)
    identity = fingerprint(dataset, list(dataset.splits)), dataset.source
    folder.require_fit(*identity)

    pool = Workers(Bench(data, chosen), devices_for(device, chosen, workers), threads)
    with folder.writing(*identity), pool:
        work = _Work(folder, plan_for(folder.existing_runs()), split, pool, progress)
        work.train()
        rows = work.score()
        predicates = dataset.vocabulary.predicates
        counts = np.bincount(dataset.split("train").relations[:, 2], minlength=len(predicates))
        ranked = None if lists is None else work.rank(lists)
        names = Path(dataset.source).name or dataset.source, split, predicates
        report = StudyReport(
            spec, folder.path, *names, predicate_groups(counts), rows, work.failures, ranked
        )
        write_report(report)
    return report


@dataclass
class _Work:
    folder: StudyFolder
    plan: Plan
    split: str
    pool: Workers
    progress: Callable[[str], object]
    failures: dict[str, str] = field(default_factory=dict)

    def train(self) -> None:
        """Train whole models, and then the heads on frozen ones."""
        waiting = [run for run in self.plan.runs.values() if not self.folder.finished(run)]
        self._train([run for run in waiting if run.config.frozen_backbone is None])
        heads = []
        # In this order, a worker mostly has a backbone's features from its last job.
        for source, run in sorted(
            (r.config.frozen_backbone, r.name) for r in waiting if r.config.frozen_backbone
        ):
            if f"Training {source}" in self.failures:
                self.failures[f"Training {run}"] = f"Its backbone, {source}, failed."
            else:
                heads.append(self.plan.runs[run])
        self._train(heads)

    def _train(self, runs: Sequence[Run]) -> None:
        self._run(
            {
                f"Training {run.name}": partial(jobs.train, self.folder.run(run).path, run.config)
                for run in runs
            }
        )

    def score(self) -> list[Row]:
        """Choose each arm's candidate, measure that one alone, and return the rows."""
        choices = [(arm, *self._choose(arm)) for arm in self.plan.arms]
        needed: dict[Path, tuple[str, Callable[..., object]]] = {}
        for arm, _, _, runs in choices:
            for run in runs:
                needed |= dict(filter(None, self._measurements(arm, run)))
        self._fill(needed)
        rows = []
        for arm, tuning, place, runs in choices:
            outcomes = {}
            circuit: dict[str, str] = {}
            for run in runs:
                scores, checkpoints, diagnosed = (
                    each[0] if each and each[0].exists() else None
                    for each in self._measurements(arm, run)
                )
                circuit = read_json(diagnosed) if diagnosed else {}
                if scores:
                    outcomes[run.config.seed] = Outcome(
                        *(run.name, run.config, self.folder.run(run).history()),
                        Scores.read(scores),
                        read_json(checkpoints) if checkpoints else None,
                    )
            if outcomes:
                rows.append(Row(arm, tuning, place, outcomes, circuit))
        return rows

    def _choose(self, arm: Arm) -> tuple[list[Spread | None], int, list[Run]]:
        """Return each candidate's validation score, the best one's place, and its finished runs."""
        done = [list(filter(self.folder.finished, each.runs)) for each in arm.candidates]
        values = [[self.folder.run(run).history().score for run in runs] for runs in done]
        tuning = [Spread.of(each) if each else None for each in values]
        # A candidate that fails at some seeds must not win on its lucky ones.
        place = max(range(len(done)), key=lambda i: (len(values[i]), sum(values[i])))
        return tuning, place, done[place]

    def _measurements(
        self, arm: Arm, run: Run
    ) -> list[tuple[Path, tuple[str, Callable[..., object]]] | None]:
        """Return the file, label and job of a run's scores, checkpoints and circuit."""
        path, file, inference = self.folder.run(run).path, self.folder.result_file, arm.inference
        given = inference.model_dump(exclude_none=True)
        label = f"{run.name} for {arm.name}" if given else run.name
        score = f"Scoring {label}", partial(jobs.score, path, inference, self.split)
        follow = f"Following {run.name}", partial(jobs.follow, path)
        diagnose = f"Diagnosing the circuit of {arm.name}", partial(jobs.diagnose, run.config)
        followed = any(arm.variant in each.variants for each in self.plan.study.curves)
        circuit = jobs.circuit_of(run.config)
        return [
            (file(run, f"{self.split}.safetensors", given), score),
            (file(run, "checkpoints.json"), follow) if followed else None,
            (file(None, "circuit.json", circuit), diagnose) if circuit else None,
        ]

    def rank(self, lists: Triplets) -> dict[str, Any] | None:
        """Compare the plausibility methods."""
        arrays = lists.counts, lists.tested, lists.class_vectors, lists.predicate_vectors
        digest = hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()
        files = {
            (method, seed): self.folder.result_file(None, f"{method}.json", seed, digest)
            for method in plausibility.METHODS
            for seed in self.plan.study.seeds
        }
        self._fill(
            {
                file: (
                    f"Ranking triplets by {method}, seed {seed}",
                    partial(_rank, lists, method, seed),
                )
                for (method, seed), file in files.items()
            }
        )
        runs: dict[str, list[Any]] = {}
        for (method, _), file in files.items():
            if file.exists():
                runs.setdefault(plausibility.METHODS[method], []).append(read_json(file))
        return plausibility.summarise(lists.source, runs) if runs else None

    def _fill(self, needed: Mapping[Path, tuple[str, Callable[..., object]]]) -> None:
        missing = [(file, *job) for file, job in needed.items() if not file.exists()]
        self._run({label: partial(job, file) for file, label, job in missing})

    def _run(self, waiting: Mapping[str, Job]) -> None:
        ended = {}
        for name, failure in self.pool.run(waiting):
            ended[name] = failure
            outcome = "done" if failure is None else f"failed. {failure}"
            self.progress(printable(f"[{len(ended)}/{len(waiting)}] {name}: {outcome}"))
        self.failures |= {name: why for name in waiting if (why := ended[name]) is not None}


def _rank(lists: Triplets, method: Any, seed: int, file: Path, bench: Bench) -> None:
    write_json(file, lists.rank(method, seed))
