"""What is kept of one run's predictions on a split: enough for any metric and any resample."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from qphead.experiments.run_folder import read_tensors, write_tensors
from sgg_backbone.metrics import PROTOCOLS
from sgg_backbone.metrics.tallies import PREDICATES, metrics_of, recalls_of

KS = (20, 50, 100)
_PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True, eq=False)
class Scores:
    """One run's results under one way of inference.

    Attributes:
        tallies: By protocol, a flattened tally for each image that has an annotation.
        labels: The task, split, step, balance and so on that they are for.
        trade_off: The balance, R@100 and mR@100 at some balances.
        costs: Parameter counts and the time of inference.
    """

    tallies: dict[str, sparse.csr_array]
    labels: dict[str, Any]
    trade_off: list[dict[str, float]]
    costs: dict[str, float]

    def metrics(self, protocol: str) -> dict[str, float]:
        """Return what `sgg_backbone.Evaluator.compute` would."""
        return {k: float(v) for k, v in metrics_of(self._total(protocol), KS, protocol).items()}

    def by_predicate(self) -> dict[int, float]:
        """Return the standard R@100 of each predicate that is annotated."""
        recalls = recalls_of(self._total("standard"))[KS.index(100), PREDICATES]
        return {i: value for i, value in enumerate(recalls.tolist(), 1) if not np.isnan(value)}

    def _total(self, protocol: str) -> np.ndarray:
        return self.tallies[protocol].sum(axis=0).reshape(2 * len(KS) + 1, -1)

    def write(self, path: Path) -> None:
        """Store all in one file."""
        tensors = {
            f"{protocol}/{part}": torch.as_tensor(getattr(tallies, part))
            for protocol, tallies in self.tallies.items()
            for part in _PARTS
        }
        notes = {"labels": self.labels, "trade_off": self.trade_off, "costs": self.costs}
        write_tensors(path, tensors, notes | {"shape": self.tallies["standard"].shape})

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return what `write` stored."""
        tensors, notes = read_tensors(path)
        shape = tuple(notes.pop("shape"))
        arrays = {p: tuple(tensors[f"{p}/{part}"].numpy() for part in _PARTS) for p in PROTOCOLS}
        return cls({p: sparse.csr_array(parts, shape) for p, parts in arrays.items()}, **notes)
