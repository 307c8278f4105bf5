"""A study on disk. Each job's result is one atomic file, and a job whose file exists is done."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from qphead.experiments.config import Config
from qphead.experiments.run_folder import RunFolder, sole_writer, write_json
from qphead.experiments.studies.plan import Run
from sgg_backbone.errors import DataError
from sgg_backbone.files import read_json

FORMAT_VERSION = 1
REPORT_FILES = (
    *("report.html", "results.json", "tables.tex"),
    *("runs.csv", "summary.csv", "differences.csv", "predicates.csv"),
)


class StudyFolder:
    """Knows where a study's files lie. docs/studies.md describes them."""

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
        with suppress(DataError):  # Training then names the damage, as that run's failure.
            return folder.history().finished
        return False

    def result_file(self, run: Run | None, name: str, *inputs: Any) -> Path:
        """Return where a result is kept that depends on ``run``, if any, and on ``inputs``."""
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:12]
        parent = self.measurements if run is None else self.run(run).path / "measurements"
        return (parent / name).with_stem(f"{Path(name).stem}-{digest}")

    def existing_runs(self) -> dict[str, Config]:
        """Return the settings of each run that has been started."""
        files = sorted(self.runs.glob("*/run.json"))
        return {file.parent.name: RunFolder(file.parent).config() for file in files}

    def require_fit(self, fingerprint: str, source: str) -> None:
        """Refuse a folder that holds other files under a study's names, or other data's study."""
        if not self.study_file.exists():
            for file in (self.runs, self.measurements, *(self.path / f for f in REPORT_FILES)):
                if file.exists():
                    raise FileExistsError(f"A study would write to {file}. Choose another folder.")
            return
        content = read_json(self.study_file)
        found = content.get("format_version") if isinstance(content, dict) else None
        if found != FORMAT_VERSION:
            raise DataError(
                f"{self.study_file} has format version {found!r}, but this qphead reads version "
                f"{FORMAT_VERSION}. Upgrade qphead, or choose another folder."
            )
        if content.get("data_fingerprint") != fingerprint:
            raise ValueError(
                f"{source} is not the data that the study in {self.path} was started on. Go on "
                "with that data, or choose another folder."
            )

    @contextmanager
    def writing(self, fingerprint: str, source: str) -> Iterator[None]:
        """Be the one writer of a study on the data with this fingerprint."""
        with sole_writer(self.path, "running a study"):
            self.require_fit(fingerprint, source)
            content = {"format_version": FORMAT_VERSION, "data_fingerprint": fingerprint}
            write_json(self.study_file, content, indent=2)
            yield
