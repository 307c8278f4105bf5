"""Reading and writing the files of a run folder. None of them is a pickle."""

import operator
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from qphead.circuits import ANSATZE, ENCODINGS
from qphead.experiments.config.own.circuit import OwnCircuit
from qphead.experiments.config.own_parts import CircuitHeadConfig
from qphead.experiments.config.run import Config
from qphead.experiments.inputs.seen_images import SeenImages
from qphead.experiments.runs.history import History
from qphead.experiments.runs.storage import (
    read_parsed,
    read_tensors,
    reporting_corruption,
    require_file,
    require_version,
    write_lock,
    write_tensors,
)
from sgg_backbone.data import Vocabulary
from sgg_backbone.data.images.recognition import KnownImages
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.features.labeller import Labeller
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import atomic_write, write_json
from sgg_backbone.nn.seeds import seeded

FORMAT_VERSION = 1
_SEEN_SPLITS = ("train", "val")

T = TypeVar("T")


class RunFolder:
    """Reads and writes the files of one run. Every write is atomic."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.run_file = self.path / "run.json"
        self.circuit_file = self.path / "head-circuit.qpy"
        self.vocabulary_file = self.path / "vocabulary.json"
        self.statistics_file = self.path / "statistics.json"
        self.plausible_file = self.path / "plausible.safetensors"
        self.images_file = self.path / "images.safetensors"
        self.labeller_file = self.path / "labeller.safetensors"
        self.history_file = self.path / "history.json"
        self.weights_file = self.path / "weights.safetensors"
        self.resume_file = self.path / "resume.safetensors"
        self.curves_file = self.path / "curves.png"
        self.checkpoints = self.path / "checkpoints"

    def checkpoint_file(self, step: int | None) -> Path:
        """Return the file of the weights after ``step`` steps; for None, of the selected ones."""
        if step is None:
            return self.weights_file
        return self.checkpoints / f"step-{step:07d}.safetensors"

    @property
    def started(self) -> bool:
        """Whether the folder holds a run, finished or not."""
        return self.run_file.exists()

    def require_free(self) -> None:
        """Refuse a folder in which a new run would replace a file."""
        if self.started:
            raise FileExistsError(
                f"{self.path} already holds a run. Choose another folder, or go on with this run "
                "with --resume."
            )
        for file in vars(self).values():
            if file != self.path and file.exists():
                raise FileExistsError(f"A new run would replace {file}. Choose another folder.")

    def writing(self) -> AbstractContextManager[None]:
        """Return a context that holds the folder's file lock."""
        return write_lock(self.path, "training", [self.checkpoints.name])

    def write_run(self, config: Config, fingerprint: str, inputs: dict[str, str]) -> None:
        """Store the settings, with the hashes of the annotations and of the other inputs."""
        content = {
            "format_version": FORMAT_VERSION,
            "written_by": {name: version(name) for name in ("qphead", "torch")},
            "data_fingerprint": fingerprint,
            "input_fingerprints": inputs,
            "config": config.model_dump(mode="json"),
        }
        if isinstance(config.head, CircuitHeadConfig):
            with atomic_write(self.circuit_file) as temporary:
                temporary.write_bytes(config.head.circuit.qpy)
        write_json(self.run_file, content, indent=2)

    def write_data(
        self, vocabulary: Vocabulary, statistics: TrainingStatistics, seen: SeenImages
    ) -> None:
        """Store the names, the counts and the image hashes of the training data."""
        write_json(self.vocabulary_file, asdict(vocabulary), indent=2)
        content = asdict(statistics)
        lists = {key: content[key].tolist() for key in ("triplet_counts", "earlier_triplets")}
        write_json(self.statistics_file, content | lists)
        arrays = {
            f"{split}/{name}": torch.as_tensor(array)
            for split in _SEEN_SPLITS
            for name, array in vars(getattr(seen, split)).items()
        }
        write_tensors(self.images_file, arrays, {"complete": seen.complete})

    def write_stages(self, labeller: Labeller | None, plausible: Tensor | None) -> None:
        """Store the network that labels boxes and the mask of plausible triplets, if any."""
        if labeller is not None:
            notes = {key: getattr(labeller, key) for key in ("visual_features", "detector_classes")}
            write_tensors(self.labeller_file, labeller.state_dict(), notes)
        if plausible is not None:
            write_tensors(self.plausible_file, {"plausible": plausible}, {})

    def write_history(self, history: History) -> None:
        """Store the validations so far."""
        write_json(self.history_file, history.model_dump(), indent=2)

    def config(self) -> Config:
        """Return the run's settings. All are stored, so no later default changes them."""
        settings = self._read_run(lambda content: dict(content["config"]))
        head = settings["head"] if isinstance(settings.get("head"), dict) else {}
        for kind, known in (("encoding", ENCODINGS), ("ansatz", ANSATZE)):
            name = str(head.get(kind, ""))
            if head.get("name") != "custom" and re.fullmatch(r"[\w-]+", name) and name not in known:
                raise DataError(
                    f"{self.path} was trained with the {kind} {name!r}, which is not registered "
                    "here. Add it to its registry in qphead.circuits before you load the run."
                )
        if head.get("name") == "circuit":
            require_file(self.circuit_file)
            with reporting_corruption(self.circuit_file):
                head["circuit"] = OwnCircuit(self.circuit_file.read_bytes())
        with reporting_corruption(self.run_file):
            return Config.model_validate(settings)

    def fingerprint(self) -> str:
        """Return the fingerprint of the data that the run was started on."""
        return self._read_run(lambda content: content["data_fingerprint"])

    def input_fingerprints(self) -> dict[str, str]:
        """Return the hashes of the photos, features and detections that it was started on."""
        return self._read_run(lambda content: dict(content.get("input_fingerprints", {})))

    def seen_images(self) -> SeenImages | None:
        """Return the run's training and validation images; None if the folder has no record."""
        if self._read_run(lambda content: "input_fingerprints" not in content):
            return None
        tensors, notes = read_tensors(self.images_file)
        with reporting_corruption(self.images_file):
            train, val = (
                KnownImages(
                    *(tensors[f"{split}/{key.name}"].numpy() for key in fields(KnownImages))
                )
                for split in _SEEN_SPLITS
            )
            return SeenImages(train, val, bool(notes["complete"]))

    def vocabulary(self) -> Vocabulary:
        """Return the names of the run's classes and predicates."""
        return read_parsed(self.vocabulary_file, lambda content: Vocabulary(**content))

    def statistics(self) -> TrainingStatistics:
        """Return the counts of the run's training split."""
        return read_parsed(self.statistics_file, lambda content: TrainingStatistics(**content))

    def plausible(self) -> Tensor:
        """Return the packed mask of plausible triplets."""
        tensors, _ = read_tensors(self.plausible_file)
        with reporting_corruption(self.plausible_file):
            return tensors["plausible"]

    def labeller(self) -> Labeller:
        """Return the network that labels boxes, ready to use."""
        (weights, notes), vocabulary = read_tensors(self.labeller_file), self.vocabulary()
        with reporting_corruption(self.labeller_file), seeded(0):
            labeller = Labeller(vocabulary, notes["visual_features"], notes["detector_classes"])
            labeller.load_state_dict(weights)
        return labeller.eval()

    def checkpoint(
        self, step: int | None = None
    ) -> tuple[dict[str, Tensor], float, int, float | None]:
        """Return a checkpoint's weights, balance, step and any cut; by default the selected one."""
        if not (file := self.checkpoint_file(step)).exists():
            if not self.history_file.exists():
                raise DataError(f"{self.path} has no weights yet. Go on training it with --resume.")
            steps = [each.step for each in self.history().validations]
            raise DataError(f"{file} does not exist. The run saved checkpoints at steps {steps}.")
        weights, notes = read_tensors(file)
        with reporting_corruption(file):
            if not 0 <= notes["balance"] <= 1:
                raise ValueError(f"its balance is {notes['balance']}")
            if (cut := notes.get("min_relation_score")) is not None and not 0 <= cut <= 1:
                raise ValueError(f"its min_relation_score is {cut}")
            return weights, notes["balance"], operator.index(notes["step"]), cut

    def history(self) -> History:
        """Return the validations so far."""
        return read_parsed(self.history_file, History.model_validate)

    def _read_run(self, parse: Callable[[Any], T]) -> T:
        if not self.started:
            raise DataError(
                f"{self.path} is not a run folder: it has no {self.run_file.name}. Give the folder "
                "that `qphead train --out` wrote."
            )
        require_version(self.run_file, FORMAT_VERSION)
        return read_parsed(self.run_file, parse)
