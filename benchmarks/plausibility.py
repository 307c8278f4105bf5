"""T-CAR's Table 7: how well each method ranks VG150's unseen test triplets among all unseen ones.

    python -m benchmarks.plausibility FOLDER [--methods combined paper] [--seeds 0 1 2]
    python -m benchmarks.plausibility --scale 1700 300 --methods combined

FOLDER holds triplet_counts_train.csv, zeroshot_triplets_tcar.csv and glove300_vg150.npz. No model
sees the test list. ``--scale`` instead times a whole reduction on a random vocabulary.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.processes import peak_bytes
from sgg_backbone import fit_triplet_plausibility
from sgg_backbone.triplets.plausibility import (
    METHODS,
    Method,
    auc,
    fit_scorer,
    plausible_mask,
    vectors_from_counts,
)

COLUMNS = ["subject_idx", "predicate_idx", "object_idx"]


def read_columns(path: Path, names: list[str]) -> np.ndarray:
    table = np.genfromtxt(path, delimiter=",", names=True, dtype=np.int64)
    return np.column_stack([table[name] for name in names])


def rank(folder: Path, methods: list[Method], seeds: list[int], learned: bool) -> None:
    counts = read_columns(folder / "triplet_counts_train.csv", [*COLUMNS, "count"])
    with np.load(folder / "glove300_vg150.npz") as glove:
        words = glove["objects"], glove["predicates"]
    shape = (len(words[0]), len(words[1]), len(words[0]))
    if learned:
        words = vectors_from_counts(counts, shape[0], shape[1] - 1)
    unseen, tested = np.zeros(shape, bool), np.zeros(shape, bool)
    unseen[1:, 1:, 1:] = True
    unseen[*counts[:, :3].T] = False
    tested[*read_columns(folder / "zeroshot_triplets_tcar.csv", COLUMNS).T] = True
    tested &= unseen
    print(f"{tested.sum():,} test triplets among {unseen.sum():,} unseen ones\n")
    print("| Method | Seed | AUC | Recall at the 85% cut | Precision there | Seconds |")
    print("| --- " * 6 + "|")
    for method in methods:
        for seed in seeds:
            began = time.perf_counter()
            scores = fit_triplet_plausibility(counts, *words, seed=seed, method=method)
            seconds = time.perf_counter() - began
            kept = unseen & (scores > np.quantile(scores[1:, 1:, 1:], 0.85))
            area = auc(scores[tested], scores[unseen & ~tested])
            print(
                f"| {method} | {seed} | {area:.4f} | {kept[tested].mean():.3f} "
                f"| {tested[kept].mean():.4f} | {seconds:.0f} |",
                flush=True,
            )


def scale(classes: int, predicates: int, method: Method) -> None:
    rng, sizes = np.random.default_rng(0), (classes, predicates, classes)
    # Half a million annotations, with Zipf's law for each word.
    shares = [1 / np.arange(1, size + 1) for size in sizes]
    drawn = [rng.choice(len(p), 500_000, p=p / p.sum()) + 1 for p in shares]
    counts = np.column_stack(np.unique(np.column_stack(drawn), axis=0, return_counts=True))
    began, cpu_began = time.perf_counter(), time.process_time()
    words = vectors_from_counts(counts, classes + 1, predicates)
    scorer = fit_scorer(counts, *words, method=method)
    fitted = time.perf_counter()
    mask = plausible_mask(scorer, classes + 1, predicates)
    peak = peak_bytes() / 1e9
    print(
        f"{method}, {len(counts):,} seen triplets: fit {fitted - began:.0f} s, mask "
        f"{time.perf_counter() - fitted:.0f} s and {mask.nbytes / 1e6:.0f} MB, peak {peak:.2f} GB, "
        f"{time.process_time() - cpu_began:.0f} s of processor time in all"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("folder", type=Path, nargs="?")
    subject.add_argument("--scale", type=int, nargs=2, metavar=("CLASSES", "PREDICATES"))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--learned", action="store_true", help="learn word vectors, without GloVe")
    options = parser.parse_args()
    if options.scale:
        for method in options.methods:
            scale(options.scale[0], options.scale[1], method)
    else:
        rank(options.folder, options.methods, options.seeds, options.learned)


if __name__ == "__main__":
    main()
