"""The stages of a study: training, choosing among tuning candidates, and scoring."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from qphead.diagnostics.results import printable
from qphead.diagnostics.statistics import Spread
from qphead.experiments.runs.storage import read_parsed
from qphead.experiments.studies import jobs, plausibility
from qphead.experiments.studies.design import Arm, Design, Run
from qphead.experiments.studies.folder import StudyFolder
from qphead.experiments.studies.plausibility import Triplets
from qphead.experiments.studies.results import Outcome, Row
from qphead.experiments.studies.scores import CURVE_BALANCES, KS, MEASURE_AGAIN, Scores
from qphead.experiments.studies.workers import Job, Workers


class _Measurement(NamedTuple):
    """A result's file, and the job that writes it when called as ``job(file, context)``."""

    file: Path
    label: str
    job: Callable[..., object]

    def read(self, kind: Any) -> Any:
        """Return the JSON content, which must be of this type, or None if the job failed."""
        parse = TypeAdapter(kind).validate_python
        return read_parsed(self.file, parse, MEASURE_AGAIN) if self.file.exists() else None


@dataclass
class Stages:
    """Runs the jobs of a design whose results are not yet in the folder.

    Attributes:
        visual: The hashes of the photos and features, as for `StudyFolder.pin_inputs`.
        left_out: The images of the split that no row is scored on.
        failures: Why each failed job failed.
    """

    folder: StudyFolder
    design: Design
    split: str
    pool: Workers
    progress: Callable[[str], object]
    visual: Mapping[bool, str]
    left_out: Sequence[int]
    failures: dict[str, str] = field(default_factory=dict)

    def train(self) -> None:
        """Train whole models, and then the heads on frozen ones."""
        waiting = [run for run in self.design.runs.values() if not self.folder.finished(run)]
        self._train([run for run in waiting if run.config.frozen_backbone is None])
        heads = []
        for run in (each for each in waiting if each.config.frozen_backbone):
            if f"Training {(source := run.config.frozen_backbone)}" in self.failures:
                self.failures[f"Training {run.name}"] = f"Its backbone, {source}, failed."
            else:
                heads.append(run)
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
        choices = [(arm, *self._choose(arm)) for arm in self.design.arms]
        kinds = self._scores, self._checkpoints, self._circuit
        self._fill(kind(arm, run) for arm, *_, runs in choices for run in runs for kind in kinds)
        rows = []
        for arm, tuning, place, runs in choices:
            scored = [run for run in runs if self._scores(arm, run).file.exists()]
            if scored:
                outcomes = {run.config.seed: self._outcome(arm, run) for run in scored}
                diagnosed = self._circuit(arm, scored[0])
                circuit = diagnosed.read(dict[str, str]) if diagnosed else None
                rows.append(Row(arm, tuning, place, outcomes, circuit or {}))
        return rows

    def _choose(self, arm: Arm) -> tuple[list[Spread | None], int, list[Run]]:
        """Return each candidate's validation score, the best one's place, and its finished runs."""
        done = [list(filter(self.folder.finished, each.runs)) for each in arm.candidates]
        values = [[self.folder.run(run).history().score for run in runs] for runs in done]
        tuning = [Spread.of(each) if each else None for each in values]
        # A candidate that fails at some seeds must not win on its lucky ones.
        place = max(range(len(done)), key=lambda i: (len(values[i]), sum(values[i])))
        return tuning, place, done[place]

    def _outcome(self, arm: Arm, run: Run) -> Outcome:
        scores, followed = Scores.read(self._scores(arm, run).file), self._checkpoints(arm, run)
        checkpoints = followed.read(list[dict[str, float | str]]) if followed else None
        return Outcome(run.name, run.config, self.folder.run(run).history(), scores, checkpoints)

    def _visual(self, run: Run) -> str | None:
        return self.visual.get(run.config.reads_photos)

    def _scores(self, arm: Arm, run: Run) -> _Measurement:
        given = arm.inference.model_dump(exclude_none=True)
        inputs = given, KS, CURVE_BALANCES, *filter(None, [self._visual(run), self.left_out])
        path = self.folder.run(run).path
        return _Measurement(
            self.folder.result_file(run, f"{self.split}.safetensors", *inputs),
            f"Scoring {run.name}" + (f" for {arm.name}" if given else ""),
            partial(jobs.score, path, run.config, arm.inference, self.split, self.left_out),
        )

    def _checkpoints(self, arm: Arm, run: Run) -> _Measurement | None:
        if not any(arm.variant in each.variants for each in self.design.study.curves):
            return None
        return _Measurement(
            self.folder.result_file(run, "checkpoints.json", *filter(None, [self._visual(run)])),
            f"Scoring the checkpoints of {run.name}",
            partial(jobs.score_checkpoints, self.folder.run(run).path, run.config),
        )

    def _circuit(self, arm: Arm, run: Run) -> _Measurement | None:
        if not (circuit := jobs.circuit_of(run.config)):
            return None
        return _Measurement(
            self.folder.result_file(None, "circuit.json", circuit),
            f"Diagnosing the circuit of {arm.name}",
            partial(jobs.diagnose, self.folder.run(run).path, run.config),
        )

    def rank(self, lists: Triplets) -> dict[str, Any] | None:
        """Compare the plausibility methods."""
        arrays = lists.counts, lists.tested, lists.class_vectors, lists.predicate_vectors
        digest = hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()
        methods = {
            name: [
                _Measurement(
                    self.folder.result_file(None, f"{method}.json", seed, digest),
                    f"Ranking triplets by {method}, seed {seed}",
                    partial(jobs.rank, lists, method, seed),
                )
                for seed in self.design.study.seeds
            ]
            for method, name in plausibility.METHODS.items()
        }
        self._fill(each for seeds in methods.values() for each in seeds)
        runs = {
            name: found
            for name, seeds in methods.items()
            if (found := [*filter(None, (each.read(dict[str, int | float]) for each in seeds))])
        }
        return plausibility.summarise(lists.source, runs) if runs else None

    def _fill(self, needed: Iterable[_Measurement | None]) -> None:
        missing = {each.file: each for each in needed if each and not each.file.exists()}
        self._run({label: partial(job, file) for file, label, job in missing.values()})

    def _run(self, waiting: Mapping[str, Job]) -> None:
        ended = {}
        for name, failure in self.pool.run(waiting):
            ended[name] = failure
            outcome = "done" if failure is None else f"failed. {failure}"
            self.progress(printable(f"[{len(ended)}/{len(waiting)}] {name}: {outcome}"))
        self.failures |= {name: why for name in waiting if (why := ended[name]) is not None}
