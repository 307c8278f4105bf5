"""The files of a job folder. Each is either whole or absent, and none is a pickle."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from boltons.fileutils import atomic_save
from filelock import FileLock
from qiskit import qpy
from safetensors import SafetensorError
from safetensors.numpy import load, save

from qphead.backends.counts import Counts
from qphead.backends.device.records import FORMAT_VERSION, Manifest
from qphead.backends.device.workload import Experiment, Pub

_PUBS = ("data", "readout", "reference")
_DECODING = ("exact", "masks", "coefficients")


def packed(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return the content of a safetensors file."""
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


class JobFolder:
    """Reads and writes one folder. ``job.json`` is written last, so it marks a whole folder."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._lock = FileLock(self.path / "job.lock")

    def exists(self) -> bool:
        return (self.path / "job.json").exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from changing the folder. A killed process frees the lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock:
            yield

    def create(
        self, manifest: Manifest, experiments: Sequence[Experiment], notes: Mapping[str, bytes]
    ) -> None:
        """Write a new folder; ``notes`` are further files, by name."""
        for name, content in notes.items():
            self.write(name, content)
        arrays: dict[str, np.ndarray] = {}
        circuits = []
        for index, experiment in enumerate(experiments):
            arrays |= {f"{index}.{name}": getattr(experiment, name) for name in _DECODING}
            arrays[f"{index}.tiles"] = np.array(experiment.data.tiles)
            for name, pub in zip(_PUBS, experiment.pubs, strict=True):
                arrays[f"{index}.{name}"] = pub.angles
            circuits += experiment.data.circuits + experiment.readout.circuits
        self.write("job-angles.safetensors", packed(arrays))
        buffer = io.BytesIO()
        qpy.dump(circuits, buffer)
        self.write("job-circuits.qpy", buffer.getvalue())
        self.save_manifest(manifest)

    def require(self) -> None:
        if not self.exists():
            raise FileNotFoundError(
                f"{self.path} is not a job folder: it has no job.json. Give the folder that was "
                "passed as `out`. If that submission was cut off this early, nothing was sent."
            )

    def manifest(self) -> Manifest:
        self.require()
        with self._reading("job.json") as content:
            found = json.loads(content)
            version = found["format_version"]
            if version <= FORMAT_VERSION:
                return Manifest.model_validate(found)
        raise ValueError(
            f"{self.path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade qphead."
        )

    def save_manifest(self, manifest: Manifest) -> None:
        self.write("job.json", manifest.model_dump_json(indent=2).encode())

    def experiments(self) -> list[Experiment]:
        arrays = self.read_arrays("job-angles")
        with self._reading("job-circuits.qpy") as content:
            circuits = iter(qpy.load(io.BytesIO(content)))
        experiments = []
        for index in range(sum(name.endswith(".tiles") for name in arrays)):
            tiles = [tuple(tile) for tile in arrays[f"{index}.tiles"].tolist()]
            head, readout = (list(islice(circuits, len(tiles))) for _ in range(2))
            pubs = [
                Pub(own, tiles, arrays[f"{index}.{name}"])
                for name, own in zip(_PUBS, (head, readout, head), strict=True)
            ]
            decoding = [arrays[f"{index}.{name}"] for name in _DECODING]
            experiments.append(Experiment._make([*pubs, *decoding]))
        return experiments

    def has_counts(self, job: int) -> bool:
        return (self.path / f"job-counts-{job}.safetensors").exists()

    def save_counts(self, job: int, sections: Sequence[Counts]) -> None:
        arrays = {
            f"{index}.{name}": array
            for index, counts in enumerate(sections)
            for name, array in counts._asdict().items()
        }
        self.write(f"job-counts-{job}.safetensors", packed(arrays))

    def counts(self, job: int) -> list[Counts]:
        """Return the raw counts of each section of a job, numbered (round, tile) within it."""
        arrays = self.read_arrays(f"job-counts-{job}")
        return [
            Counts(*(arrays[f"{index}.{name}"] for name in Counts._fields))
            for index in range(len(arrays) // len(Counts._fields))
        ]

    def read_arrays(self, stem: str) -> dict[str, np.ndarray]:
        with self._reading(f"{stem}.safetensors") as content:
            return load(content)

    def write(self, name: str, content: bytes) -> None:
        with atomic_save(str(self.path / name), overwrite_part=True) as file:
            file.write(content)

    @contextmanager
    def _reading(self, name: str) -> Iterator[bytes]:
        content = (self.path / name).read_bytes()
        try:
            yield content
        except (ValueError, LookupError, TypeError, SafetensorError, qpy.QpyError) as error:
            advice = "Restore it from a copy."
            if name.startswith("job-counts"):
                advice = "Delete it, and collect again to fetch the counts anew."
            raise ValueError(
                f"{self.path / name} is damaged or not qphead's ({type(error).__name__}). {advice}"
            ) from error
