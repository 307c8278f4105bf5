"""Table 7 of T-CAR: how well each method tells the test set's unseen triplets from all others."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from qphead.diagnostics.results import Table, printable
from qphead.diagnostics.statistics import Spread
from sgg_backbone.data import Dataset, Vocabulary
from sgg_backbone.io.errors import DataError
from sgg_backbone.triplets.lists import read_triplet_counts, read_triplets
from sgg_backbone.triplets.plausibility import Method, fit_triplet_plausibility
from sgg_backbone.triplets.plausibility.fit import auc, vectors_from_counts

REDUCTION = 0.85
METHODS: dict[Method, str] = {
    "random": "Random",
    "bilstm": "BiLSTM",
    "paper": "USRL, as in the paper",
    "combined": "USRL with count features",
}


@dataclass(frozen=True)
class Triplets:
    """Rows of subject class, predicate and object class, with a vector for each word.

    Attributes:
        counts: The training triplets, with a fourth column of counts.
        tested: The triplets to find. Those that training has are ignored.
    """

    source: str
    counts: np.ndarray
    tested: np.ndarray
    class_vectors: np.ndarray
    predicate_vectors: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, split: str) -> Self:
        """Return a data set's own triplets, with vectors learned from the training counts."""
        counts, names = dataset.split("train").triplet_counts(), dataset.vocabulary
        classes, predicates = vectors_from_counts(counts, len(names.classes), names.num_predicates)
        tested = dataset.split(split).triplet_counts()[:, :3]
        return cls(f"the {split} split", counts, tested, classes.numpy(), predicates.numpy())

    @classmethod
    def read(cls, folder: str | Path) -> Self:
        """Read a folder with ``*counts*.csv``, ``zeroshot*.csv`` and word vectors in ``*.npz``."""
        folder = Path(folder).expanduser()
        path = _one_file(folder, "*.npz")
        try:
            with np.load(path) as file:
                vectors = file["objects"], file["predicates"]
        except (KeyError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise DataError(
                f"{path} must hold the arrays objects and predicates: {error}"
            ) from None
        if any(each.ndim != 2 for each in vectors):
            raise DataError(f"{path}: objects and predicates must each have a row for each word.")
        names = Vocabulary.from_names(*(map(str, range(1, len(each))) for each in vectors))
        counts = read_triplet_counts(_one_file(folder, "*counts*.csv"), names)
        listed = _one_file(folder, "zeroshot*tcar*.csv", "zeroshot*.csv")
        return cls(listed.name, counts, read_triplets(listed, names), *vectors)

    def rank(self, method: Method, seed: int) -> dict[str, float]:
        """Fit a method on the training counts, and measure it on the unseen triplets."""
        vectors = self.class_vectors, self.predicate_vectors
        scores = fit_triplet_plausibility(self.counts, *vectors, seed, method=method)[1:, 1:, 1:]
        unseen, wanted = np.ones(scores.shape, bool), np.zeros(scores.shape, bool)
        unseen[*(self.counts[:, :3] - 1).T] = False
        wanted[*(self.tested - 1).T] = True
        positive, negative = scores[unseen & wanted], scores[unseen & ~wanted]
        if not len(positive) or not len(negative):
            raise DataError(f"Ranking needs unseen triplets both in and outside {self.source}.")
        cut = np.quantile(scores, REDUCTION, method="lower")
        hits, misses = int((positive > cut).sum()), int((negative > cut).sum())
        return {
            "triplets": len(positive),
            "AUC": auc(positive, negative),
            "Recall": hits / len(positive),
            "Precision": hits / max(hits + misses, 1),
            "F1": 2 * hits / (len(positive) + hits + misses),
        }


def summarise(source: str, runs: Mapping[str, Sequence[Mapping[str, float]]]) -> dict[str, Any]:
    """Return the means and spreads of `Triplets.rank`'s results, by method, as plain data."""
    first = next(iter(runs.values()))[0]
    keys = [key for key in first if key != "triplets"]
    methods = {
        name: {key: asdict(Spread.of(seed[key] for seed in seeds)) for key in keys}
        for name, seeds in runs.items()
    }
    return {"source": source, "triplets": first["triplets"], "methods": methods}


def plausibility_table(title: str, summary: Mapping[str, Any]) -> Table:
    """Return a `summarise` result as text."""
    items = [
        (name, {key: Spread(**value).text() for key, value in results.items()})
        for name, results in summary["methods"].items()
    ]
    return Table.down(title, "", items)


def plausibility_note(summary: Mapping[str, Any]) -> str:
    """Return a paragraph that explains `plausibility_table`."""
    return printable(
        f"The {summary['triplets']:,} unseen triplets of {summary['source']} are ranked among all "
        f"unseen ones. Recall, precision and F1 are those of cutting {REDUCTION:.0%} of all "
        "triplets, as training does; the paper does not give its threshold."
    )


def _one_file(folder: Path, *patterns: str) -> Path:
    for pattern in patterns:
        found = [file for file in folder.iterdir() if Path(file.name.lower()).match(pattern)]
        if len(found) == 1:
            return found[0]
    raise DataError(f"{folder} needs one file named like {pattern}, but has {len(found)}.")
