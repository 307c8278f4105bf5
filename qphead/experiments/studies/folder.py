"""A study on disk. Each job's result is one atomic file, and a job whose file exists is done."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from qphead.experiments.config.run import Config
from qphead.experiments.runs.run_folder import RunFolder
from qphead.experiments.runs.storage import read_parsed, require_version, write_lock
from qphead.experiments.studies.design import Run
from sgg_backbone.features.extractors import same_signature
from sgg_backbone.features.networks import NetworkName
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import write_json

FORMAT_VERSION = 1
REPORT_FILES = (
    *("report.html", "results.json", "tables.tex"),
    *("runs.csv", "summary.csv", "differences.csv", "predicates.csv"),
)
_INNER = ("measurements", "runs", "runs/*", "runs/*/measurements")
_VISUAL = {True: "The set of photos", False: "The set of features"}
_OTHER_FOLDER = "Choose another folder."


class StudyFolder:
    """The paths of a study's files. docs/studies.md describes them."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.study_file = self.path / "study.json"
        self.runs = self.path / "runs"
        self.measurements = self.path / "measurements"

    def run(self, run: Run) -> RunFolder:
        """Return a run's own folder."""
        return RunFolder(self.runs / run.name)

    def finished(self, run: Run) -> bool:
        """Whether a run has been trained to its end."""
        folder = self.run(run)
        with suppress(DataError):  # The damage is reported when the run is trained.
            return folder.history().finished
        return False

    def result_file(self, run: Run | None, name: str, *inputs: Any) -> Path:
        """Return where a result is kept that depends on ``run``, if any, and on ``inputs``."""
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:12]
        parent = self.measurements if run is None else self.run(run).path / "measurements"
        return (parent / name).with_stem(f"{Path(name).stem}-{digest}")

    def contents(self, fingerprint: str) -> tuple[dict[str, Config], dict[str, str]]:
        """Return the settings of each run on this data, and why each other run is unusable."""
        runs, unusable = {}, {}
        for path in sorted({file.parent for file in self.runs.glob("*/[!.]*")}):
            try:
                if (run := RunFolder(path)).fingerprint() == fingerprint:
                    runs[path.name] = run.config()
                else:
                    unusable[path.name] = "It was trained on other data."
            except DataError as error:
                unusable[path.name] = str(error)
        return runs, unusable

    def require_fit(self, fingerprint: str, source: str) -> None:
        """Refuse a folder whose files a study would replace, or a study on other data."""
        if not self.study_file.exists():
            for file in (self.runs, self.measurements, *(self.path / f for f in REPORT_FILES)):
                if file.exists():
                    raise FileExistsError(f"A study would write to {file}. {_OTHER_FOLDER}")
            return
        require_version(self.study_file, FORMAT_VERSION, _OTHER_FOLDER)
        if self._stored()[0] != fingerprint:
            raise ValueError(
                f"{source} is not the data that the study in {self.path} was started on. Go on "
                "with that data, or choose another folder."
            )

    @contextmanager
    def writing(self, fingerprint: str, source: str) -> Iterator[None]:
        """Hold the folder's file lock, for a study on the data with this fingerprint."""
        with write_lock(self.path, "running a study", _INNER):
            self.require_fit(fingerprint, source)
            if not self.study_file.exists():
                self._store(fingerprint, {})
            yield

    def pin_inputs(
        self, planned: Iterable[Config], existing: Iterable[Config], visual: Mapping[bool, str]
    ) -> None:
        """Store a hash of each file that the runs read, and refuse one that has changed.

        Runs are reused by their settings, which hold only the path of such a file.

        Args:
            planned: The runs that the study needs.
            existing: Those in the folder.
            visual: The fingerprint of the data's photos under True, and of its own features under
                False, where the planned runs read them.
        """
        (fingerprint, pinned), existing = self._stored(), list(existing)
        paths = {name: path for name, path in self._inputs(planned).items() if path.exists()}
        now = {name: _digest(path, "*.safetensors") for name, path in paths.items()}
        now |= {f"{name}/*.json": _digest(p, "*.json") for name, p in paths.items() if p.is_dir()}
        now |= {_VISUAL[photos]: digest for photos, digest in visual.items()}
        used = {each for name in self._inputs(existing) for each in (name, f"{name}/*.json")}
        used |= {_VISUAL[config.reads_photos] for config in existing}
        for name in sorted(now.keys() & used):
            if pinned.get(name, now[name]) != now[name]:
                raise ValueError(
                    f"{name} has changed since runs in {self.path} used it. Put it back, or "
                    "choose another folder."
                )
        self._store(fingerprint, pinned | now)

    def require_same_extractors(self, runs: Iterable[Run]) -> None:
        """Refuse to compare finished runs whose extractors have one name but other weights."""
        first: dict[str | None, tuple[str, list[float]]] = {}
        for run in runs:
            if not run.config.features or not self.finished(run):
                continue
            if signature := self.run(run).statistics().extractor_signature:
                other, known = first.setdefault(run.config.features, (run.name, signature))
                if not same_signature(known, signature):
                    raise ValueError(
                        f"{run.config.features} gave the runs {other} and {run.name} in "
                        f"{self.path} different features, so they cannot be compared. "
                        f"{_OTHER_FOLDER}"
                    )

    def _inputs(self, configs: Iterable[Config]) -> dict[str, Path]:
        """Return the files and folders outside the study that these settings may refer to."""
        paths: dict[str, Path] = {}
        for config in configs:
            networks = config.features, config.detector, config.calibration.text_encoder
            names = [NetworkName.parse(each).source for each in networks if each]
            names += filter(None, [config.start_from, config.calibration.glove])
            paths |= {name: Path(name).expanduser() for name in names}
            if (name := config.frozen_backbone) and Path(name).name != name:
                paths[name] = self.runs / Path(name).expanduser()
        return paths

    def _stored(self) -> tuple[str, dict[str, str]]:
        return read_parsed(
            self.study_file,
            lambda content: (content["data_fingerprint"], dict(content.get("inputs", {}))),
            _OTHER_FOLDER,
        )

    def _store(self, fingerprint: str, inputs: dict[str, str]) -> None:
        content = {"format_version": FORMAT_VERSION, "data_fingerprint": fingerprint}
        write_json(self.study_file, content | {"inputs": inputs}, indent=2)


def _digest(path: Path, pattern: str) -> str:
    """Hash a file, or those that fit ``pattern`` in a run's or a network's folder."""
    digest = hashlib.sha256()
    for file in [path] if path.is_file() else sorted(path.glob(pattern)):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()
