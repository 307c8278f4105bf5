"""One run's hits in each image, from which any metric and any bootstrap sample follows."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from qphead.experiments.runs.storage import read_tensors, reporting_corruption, write_tensors
from sgg_backbone.metrics.tallies import PREDICATES, metrics_of, recalls_of

KS = (20, 50, 100)
PROTOCOLS = ("standard", "annotated-pairs")
CURVE_BALANCES = (0.0, 0.3, 0.6, 0.85, 1.0)
MEASURE_AGAIN = "Delete it, and the study measures it again."
_PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True, eq=False)
class Scores:
    """One run's results under one set of inference settings.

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
        return self._metrics[protocol]

    @cached_property
    def _metrics(self) -> dict[str, dict[str, float]]:
        arrays = {
            protocol: metrics_of(self._total(protocol), KS, protocol) for protocol in PROTOCOLS
        }
        return {p: {name: float(value) for name, value in arrays[p].items()} for p in PROTOCOLS}

    def by_predicate(self) -> dict[int, float]:
        """Return the standard R@100 of each predicate that is annotated."""
        recalls = recalls_of(self._total("standard"))[KS.index(100), PREDICATES]
        return {i: value for i, value in enumerate(recalls.tolist(), 1) if not np.isnan(value)}

    def _total(self, protocol: str) -> np.ndarray:
        return self.tallies[protocol].sum(axis=0).reshape(2 * len(KS) + 1, -1)

    def write(self, path: Path) -> None:
        """Store the scores in one safetensors file."""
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
        tensors, notes = read_tensors(path, MEASURE_AGAIN)
        with reporting_corruption(path, MEASURE_AGAIN):
            tallies = {}
            for protocol in PROTOCOLS:
                parts = tuple(tensors[f"{protocol}/{part}"].numpy() for part in _PARTS)
                tallies[protocol] = sparse.csr_array(parts, tuple(notes["shape"]))
                # SciPy's compiled loops trust the indices, and would write wherever they point.
                tallies[protocol].check_format(full_check=True)
            return cls(tallies, notes["labels"], notes["trade_off"], notes["costs"])
