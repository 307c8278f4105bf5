"""Time the evaluator: ``python -m benchmarks.evaluator [--reference FOLDER]``.

Times include building and checking each ``Prediction`` and ``SceneGraph``. A reference folder holds
``metric_cases.py`` and ``metric_expected.json``: predictions on VG150 annotations, and what
Scene-Graph-Benchmark's evaluator returns for them.
"""

import argparse
import runpy
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from qphead.cli.output import print_table
from sgg_backbone import Evaluator, Prediction, SceneGraph
from sgg_backbone.io.files import read_json
from sgg_backbone.metrics import PROTOCOLS

Case = tuple[dict[str, Any], dict[str, Any]]


def random_case(num_boxes: int, random: np.random.Generator) -> Case:
    """Return scores for all pairs, and as many annotated relations as boxes."""
    corners = random.uniform(0, 800, (num_boxes, 2))
    objects = {
        "boxes": np.hstack([corners, corners + random.uniform(20, 200, corners.shape)]),
        "labels": random.integers(1, 151, num_boxes),
    }
    pairs = np.argwhere(~np.eye(num_boxes, dtype=bool))
    scores = random.random((len(pairs), 51), np.float32)
    guess = {"label_scores": random.random(num_boxes), "pairs": pairs, "predicate_scores": scores}
    relations = np.c_[random.choice(pairs, num_boxes), random.integers(1, 51, num_boxes)]
    return objects | guess, objects | {"relations": relations}


def measure(cases: list[Case], evaluator: Evaluator) -> str:
    """Return the median of three passes, in milliseconds an image."""
    times = []
    for _ in range(3):
        evaluator.reset()
        start = time.perf_counter()
        for guess, truth in cases:
            evaluator.update(Prediction(**guess), SceneGraph(**truth))
        evaluator.compute()
        times.append(time.perf_counter() - start)
    return f"{median(times) / len(cases) * 1e3:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", type=Path)
    folder = parser.parse_args().reference
    random, rows = np.random.default_rng(0), []
    for num_boxes, num_images in ((12, 500), (40, 100), (120, 20)):
        cases = [random_case(num_boxes, random) for _ in range(num_images)]
        rows.append([num_boxes, *(measure(cases, Evaluator(50, protocol=p)) for p in PROTOCOLS)])
    print_table(["Boxes an image", *(f"{protocol}, ms" for protocol in PROTOCOLS)], rows)
    if folder:
        source, rows = runpy.run_path(str(folder / "metric_cases.py")), []
        for task, expected in read_json(folder / "metric_expected.json").items():
            evaluator = Evaluator(50, source["zero_shot_triplets"]())
            milliseconds = measure(list(source["cases"](task)), evaluator)
            result = evaluator.compute()
            error = max(abs(result[key] - value) for key, value in expected.items())
            rows.append([task, milliseconds, f"{error:.0e}"])
        print_table(["Task", "ms an image", "Largest difference"], rows)


if __name__ == "__main__":
    main()
