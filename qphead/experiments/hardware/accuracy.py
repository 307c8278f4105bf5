"""Accuracy and error figures of a device run (QPredSGG's Tables VI, VII), from its folder."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest, entropy

from qphead.backends import JobResult
from qphead.backends.device.jobs.folder import JobFolder, packed
from sgg_backbone.io.files import read_json

_STEM = "job-pairs"
GOAL_FILE = "job-goal.json"
_LABELS = ("split", "predicates", "quantum_parameters")


@dataclass(frozen=True)
class AnswerKey:
    """The annotations and exact results, stored so that scoring needs no run and no data.

    Attributes:
        pairs: Rows of image, subject box, object box.
        truth: Rows of pair and predicate; a pair may have several.
        outputs: The exact backend's, ``(branches, pairs, outputs)``.
        logits: The exact backend's, with any triplet calibration, ``(pairs, classes)``.
        slopes: The logits' derivative by the outputs, ``(classes, branches, outputs)``.
    """

    split: str
    predicates: Sequence[str]
    quantum_parameters: int
    pairs: np.ndarray
    truth: np.ndarray
    outputs: np.ndarray
    logits: np.ndarray
    slopes: np.ndarray

    def files(self) -> dict[str, bytes]:
        arrays = dict(vars(self))
        labels = {name: arrays.pop(name) for name in _LABELS}
        return {
            f"{_STEM}.json": json.dumps(labels).encode(),
            f"{_STEM}.safetensors": packed(arrays),
        }

    @classmethod
    def read(cls, folder: JobFolder) -> "AnswerKey":
        return cls(**read_json(folder.path / f"{_STEM}.json") | folder.read_arrays(_STEM))

    def guesses(self, outputs: np.ndarray) -> np.ndarray:
        """Return each pair's real predicate with the largest logit, given the circuits' outputs."""
        logits = self.logits + np.tensordot(outputs - self.outputs, self.slopes, ([0, 2], [1, 2]))
        return logits[:, 1:].argmax(axis=1) + 1

    def hits(self, guesses: np.ndarray) -> int:
        pairs, predicates = self.truth.T
        return len(np.unique(pairs[guesses[pairs] == predicates]))


def read_goal(folder: JobFolder) -> dict[str, Any] | None:
    """Return ``agreement_goal`` and its ``forecast``, if they chose a folder's shots."""
    if not (folder.exists() and (folder.path / GOAL_FILE).exists()):
        return None
    with folder.reading(GOAL_FILE):
        found = read_json(folder.path / GOAL_FILE)
        return {name: found[name] for name in ("agreement_goal", "forecast")}


def report(folder: str | Path, result: JobResult) -> dict[str, Any]:
    """Return, and save as ``job-report.json``, the figures of a collected folder.

    A ``Trial``'s folder gives accuracy, agreement and the spread of predicted classes. Any other
    gives the outputs themselves.
    """
    files = JobFolder(folder)
    fields = dict(vars(result))
    arrays = {name: fields.pop(name).numpy() for name in ("values", "errors", "raw", "raw_errors")}
    if (files.path / f"{_STEM}.json").exists():
        with files.reading(f"{_STEM}.json"):
            fields |= _scores(AnswerKey.read(files), **arrays)
        if goal := read_goal(files):
            fields |= goal
    else:
        fields |= {name: array.tolist() for name, array in arrays.items()}
    saved, content = files.path / "job-report.json", json.dumps(fields, indent=2).encode()
    # A finished folder may be in an archive that cannot be written to.
    if not saved.exists() or saved.read_bytes() != content:
        with files.locked():
            files.write(saved.name, content)
    return fields


def _scores(
    key: AnswerKey, values: np.ndarray, errors: np.ndarray, raw: np.ndarray, raw_errors: np.ndarray
) -> dict[str, Any]:
    guesses, exact, pairs = key.guesses(values), key.guesses(key.outputs), len(key.pairs)
    interval = binomtest(key.hits(guesses), pairs).proportion_ci(method="wilson")
    counts, exact_counts = (np.bincount(g, minlength=len(key.predicates)) for g in (guesses, exact))
    seen = np.flatnonzero(counts + exact_counts)
    return {
        "split": key.split,
        "pairs": pairs,
        "quantum_parameters": key.quantum_parameters,
        "accuracy": key.hits(guesses) / pairs,
        "accuracy_interval": [float(interval.low), float(interval.high)],
        "raw_accuracy": key.hits(key.guesses(raw)) / pairs,
        "exact_accuracy": key.hits(exact) / pairs,
        "agreement": float(np.mean(guesses == exact)),
        "expectation_rmse": _root_mean_square(values - key.outputs),
        "shot_error": _root_mean_square(errors),
        "raw_expectation_rmse": _root_mean_square(raw - key.outputs),
        "raw_shot_error": _root_mean_square(raw_errors),
        "spread": _spread(counts),
        "exact_spread": _spread(exact_counts),
        "predictions": [
            {
                "predicate": key.predicates[index],
                "index": index,
                "count": int(counts[index]),
                "exact_count": int(exact_counts[index]),
            }
            for index in sorted(seen.tolist(), key=lambda index: -counts[index])
        ],
    }


def _spread(counts: np.ndarray) -> dict[str, float]:
    """A head that has collapsed predicts one class, with share 1 and one effective class."""
    return {
        "classes": int(np.count_nonzero(counts)),
        "largest_share": float(counts.max() / counts.sum()),
        "effective_classes": float(np.exp(entropy(counts))),
    }


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
