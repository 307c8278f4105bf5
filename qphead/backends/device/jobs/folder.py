"""The files of a job folder, with atomic writes, a file lock and checksums, and no pickle."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from qiskit import QuantumCircuit
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from qphead.backends.atomic_write import write_atomically
from qphead.backends.device.compile.signal import mean_signal
from qphead.backends.device.compile.workload import Experiment, Pub
from qphead.backends.device.jobs.records import FORMAT_VERSION, Manifest
from qphead.backends.gate_level.counts import Counts, from_words, to_words
from qphead.circuits.io.qpy_files import from_qpy, to_qpy

_PUBS = ("data", "readout", "reference")
_DECODING = ("exact", "masks", "coefficients", "signal")
_DATA_FAULTS = ValueError, LookupError, TypeError, ArithmeticError, RecursionError, SafetensorError


class DamagedFolderError(ValueError):
    """A job folder's files cannot be read, or do not fit together."""


def packed(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return the content of a safetensors file, with the arrays' checksum in its metadata."""
    contiguous = {name: np.ascontiguousarray(to_words(array)) for name, array in arrays.items()}
    return save(contiguous, {"sha256": _checksum(contiguous)})


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def _check_counts(found: Counts, circuits: int, bits: int, shots: int) -> None:
    """Raise unless these can be the counts of ``circuits`` that each measured ``bits``."""
    if any(each.dtype.kind not in "iuO" or each.shape != (len(found.rows),) for each in found):
        raise ValueError("its arrays are not lists of integers of one length")
    rows = np.unique(found.rows)
    if not np.array_equal(rows, np.arange(circuits)):
        raise ValueError(f"it has counts for {len(rows)} circuits, not {circuits} in sequence")
    if (found.counts <= 0).any():
        raise ValueError("it has a count that is not positive")
    totals = np.bincount(found.rows, found.counts)
    if len(wrong := totals[totals != shots]):
        raise ValueError(f"a circuit's counts add up to {wrong[0]:,.0f} shots, not {shots:,}")
    if found.outcomes.min() < 0 or int(found.outcomes.max()) >> bits:
        raise ValueError("it has an outcome with bits that were not measured")
    order = np.lexsort((found.outcomes, found.rows))
    if ((np.diff(found.rows[order]) == 0) & (np.diff(found.outcomes[order]) == 0)).any():
        raise ValueError("it lists an outcome twice for one circuit")


class JobFolder:
    """Reads and writes one folder. ``job.json`` is written last, so it marks it complete."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._lock = FileLock(self.path / "job.lock")

    def exists(self) -> bool:
        return (self.path / "job.json").exists()

    @contextmanager
    def locked(self, timeout: float | None = None) -> Iterator[None]:
        """Hold the folder's file lock against other processes. A killed process releases it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = self._lock.acquire(-1 if timeout is None else timeout)
        except Timeout:
            raise TimeoutError(f"Another process is working on {self.path}. Try later.") from None
        with held:
            yield

    def check_unused(self) -> None:
        """Refuse a folder with leftover counts, which would be mistaken for those of new jobs."""
        if any(self.path.glob("job-counts-*.safetensors")):
            raise ValueError(
                f"{self.path} has no job.json, but holds the counts of earlier work, which are "
                "kept. Nothing was sent. Give this submission a new folder."
            )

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
        self.write("job-circuits.qpy", to_qpy(circuits))
        self.save_manifest(manifest)

    def require(self) -> None:
        if not self.exists():
            raise FileNotFoundError(
                f"{self.path} is not a job folder: it has no job.json. Give the folder that was "
                "passed as `out`. If that submission was cut off this early, nothing was sent."
            )

    def manifest(self) -> Manifest:
        self.require()
        with self.reading("job.json"):
            found = json.loads((self.path / "job.json").read_bytes())
            version = found["format_version"]
            if version <= FORMAT_VERSION:
                return Manifest.model_validate(found)
        raise ValueError(
            f"{self.path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade qphead."
        )

    def save_manifest(self, manifest: Manifest) -> None:
        self.write("job.json", manifest.model_dump_json(indent=2).encode())

    def experiments(self, with_circuits: bool) -> list[Experiment]:
        """Return the submitted experiments. Decoding counts needs no circuits, and so no QPY."""
        arrays, experiments = self.read_arrays("job-angles"), []
        circuits = iter(self._circuits() if with_circuits else [])
        with self.reading("job-angles.safetensors"):
            for index in range(sum(name.endswith(".tiles") for name in arrays)):
                tiles = [tuple(tile) for tile in arrays[f"{index}.tiles"].tolist()]
                head, readout = (list(islice(circuits, len(tiles))) for _ in range(2))
                if with_circuits and len(readout) < len(tiles):
                    raise ValueError("it has more tiles than job-circuits.qpy has circuits")
                pubs = [
                    Pub(own, tiles, arrays[f"{index}.{name}"])
                    for name, own in zip(_PUBS, (head, readout, head), strict=True)
                ]
                # Format 1 has no predicted signal.
                terms = len(arrays[f"{index}.masks"])
                arrays.setdefault(f"{index}.signal", np.ones((len(tiles), terms)))
                decoding = [arrays[f"{index}.{name}"] for name in _DECODING]
                experiments.append(Experiment._make([*pubs, *decoding]))
        return experiments

    def signal(self) -> float | None:
        """Return the signal that was expected for the work, as in ``Plan``, if it is on record."""
        arrays = self.read_arrays("job-angles")
        return mean_signal(arrays["0.signal"], arrays["0.masks"]) if "0.signal" in arrays else None

    def _circuits(self) -> list[QuantumCircuit]:
        with self.reading("job-circuits.qpy"):
            return from_qpy((self.path / "job-circuits.qpy").read_bytes())

    def has_counts(self, job: int) -> bool:
        return (self.path / f"job-counts-{job}.safetensors").exists()

    def save_counts(self, job: int, sections: Sequence[Counts]) -> None:
        arrays = {
            f"{index}.{name}": array
            for index, counts in enumerate(sections)
            for name, array in counts._asdict().items()
        }
        self.write(f"job-counts-{job}.safetensors", packed(arrays))

    def counts(self, job: int, sizes: Sequence[tuple[int, int]], shots: int) -> list[Counts]:
        """Return the raw counts of each section of a job, numbered (round, tile) within it.

        ``sizes`` has the number of circuits that each section ran, and of bits that they measured.
        """
        arrays, sections = self.read_arrays(f"job-counts-{job}"), []
        with self.reading(f"job-counts-{job}.safetensors"):
            for index, (circuits, bits) in enumerate(sizes):
                found = Counts(*(arrays[f"{index}.{name}"] for name in Counts._fields))
                _check_counts(found, circuits, bits, shots)
                sections.append(found)
        return sections

    def read_arrays(self, stem: str) -> dict[str, np.ndarray]:
        with self.reading(f"{stem}.safetensors"):
            with safe_open(self.path / f"{stem}.safetensors", "numpy") as file:
                names, metadata = file.keys(), file.metadata() or {}
                arrays = {name: file.get_tensor(name) for name in names}
            # Files of version 0.1.0 have no checksum.
            if "sha256" in metadata and metadata["sha256"] != _checksum(arrays):
                raise ValueError("its content does not match its checksum")
        wide = [name for name in arrays if name.endswith((".masks", ".outcomes"))]
        return arrays | {name: from_words(arrays[name]) for name in wide}

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)

    @contextmanager
    def reading(self, name: str = "") -> Iterator[None]:
        """Turn errors in the data into a `DamagedFolderError` for the file ``name``, if given."""
        try:
            yield
        except DamagedFolderError:
            raise
        except _DATA_FAULTS as error:
            advice = "Restore it from a copy."
            if name.startswith("job-counts"):
                advice = "Delete it, and collect again to fetch the counts anew."
            cause = " ".join(str(error).split())[:200]
            raise DamagedFolderError(
                f"{self.path / name} is damaged or not qphead's ({type(error).__name__}: {cause}). "
                f"{advice}"
            ) from error
