"""Time the readers: ``python -m benchmarks.loading [PATH ...]``.

With no path, it generates a VG150 file of full size, and a tenth of it as HDF5 and as COCO. Each is
read in a fresh process, whose time includes the imports. ``--score`` instead trains a frequency
table on the full-size file, and times the scoring of its test split.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.processes import in_fresh_process, peak_bytes
from qphead.cli.output import print_table

IMAGES, BOXES, RELATIONS = 108_073, 1_100_000, 620_000


def write_vg150(folder: Path, share: float) -> None:
    """Write random annotations, their dictionary and an image list with four extra entries."""
    import h5py
    import numpy as np

    from sgg_backbone.data.formats.vg150 import CORRUPT_IDS
    from sgg_backbone.io.arrays import offsets_of

    images, boxes, relations = (round(share * n) for n in (IMAGES, BOXES, RELATIONS))
    random, even = np.random.default_rng(0), np.full(images, 1 / images)
    counts = {
        "box": 2 + random.multinomial(boxes - 2 * images, even),
        "rel": random.multinomial(relations, even),
    }
    owners = np.repeat(np.arange(images), counts["rel"])[:, None]
    ends = random.integers(counts["box"][owners], size=(relations, 2))
    folder.mkdir()
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        file["split"] = np.where(np.arange(images) < 0.7 * images, 0, 2)
        file["boxes_1024"] = random.integers((200, 200, 9, 9), (800, 560, 400, 400), (boxes, 4))
        file["labels"] = random.integers(1, 151, (boxes, 1))
        file["predicates"] = random.integers(1, 51, (relations, 1))
        file["relationships"] = ends + offsets_of(counts["box"])[owners]
        for kind, count in counts.items():
            file[f"img_to_first_{kind}"] = np.where(count, offsets_of(count)[:-1], -1)
            file[f"img_to_last_{kind}"] = np.where(count, offsets_of(count)[1:] - 1, -1)
    names = {
        "label_to_idx": {f"class {i}": i for i in range(1, 151)},
        "predicate_to_idx": {f"predicate {i}": i for i in range(1, 51)},
    }
    listing = [
        {"image_id": i, "width": 800, "height": 600} for i in range(images + len(CORRUPT_IDS))
    ]
    (folder / "VG-SGG-dicts.json").write_text(json.dumps(names))
    (folder / "image_data.json").write_text(json.dumps(listing))


def generate(folder: Path) -> list[Path]:
    from sgg_backbone.data import load_dataset, write_coco

    full, tenth, coco = (folder / name for name in ("vg150-full", "vg150-tenth", "coco-tenth"))
    write_vg150(full, 1)
    write_vg150(tenth, 0.1)
    write_coco(load_dataset(tenth), coco)
    return [full, tenth, coco]


def measure(path: Path) -> list[str]:
    start = time.perf_counter()
    from sgg_backbone import load_dataset

    splits = load_dataset(path).splits.values()
    seconds = time.perf_counter() - start
    sizes = zip(*((len(s), len(s.boxes), len(s.relations)) for s in splits), strict=True)
    return [path.name, *(f"{sum(size):,}" for size in sizes), f"{seconds:.2f}", peak_megabytes()]


def prepare_run(folder: Path) -> None:
    from qphead.experiments import configure, train

    write_vg150(folder / "data", 1)
    train(folder / "data", folder / "run", configure({"model": "frequency"}))


def measure_scoring(folder: Path) -> list[str]:
    from qphead.experiments import evaluate, load
    from sgg_backbone import load_dataset

    model, dataset = load(folder / "run"), load_dataset(folder / "data")
    before, start = peak_megabytes(), time.perf_counter()
    evaluate(model, dataset)
    seconds = time.perf_counter() - start
    counts = dataset.split("test").box_counts
    pairs = counts @ (counts - 1)
    scores = f"{4 * pairs * len(model.vocabulary.predicates) / 1e6:.0f}"
    return [f"{len(counts):,}", f"{pairs:,}", scores, f"{seconds:.1f}", before, peak_megabytes()]


def peak_megabytes() -> str:
    return f"{peak_bytes() / 1e6:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--score", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.score:
            in_fresh_process(prepare_run, Path(folder))
            columns = ["Images", "Pairs", "MB of scores", "Seconds", "Peak MB before", "Peak MB"]
            print_table(columns, [in_fresh_process(measure_scoring, Path(folder))])
            return
        paths = options.paths or in_fresh_process(generate, Path(folder))
        rows = [in_fresh_process(measure, path) for path in paths]
    print_table(["Data", "Images", "Boxes", "Relations", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
