"""Time and peak memory of T-CAR's inference on one crowded image, with an untrained model.

python -m benchmarks.crowded_image [--boxes 80] [--paper]
"""

import argparse
import time

import numpy as np

from benchmarks.processes import peak_bytes
from qphead.experiments import configure
from qphead.experiments.runs.model import build_backbone
from sgg_backbone import SceneGraph, Scenes
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.inference.logits import predict_logits
from sgg_backbone.inference.scores import scorings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boxes", type=int, default=80)
    parser.add_argument("--paper", action="store_true", help="use the paper's widths")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    statistics = TrainingStatistics(1, 150, 50, 0, rng.integers(1, [151, 51, 151, 9], (26_000, 4)))
    model = build_backbone(configure({"model": "tcar"}, paper=options.paper), statistics)
    corners = rng.uniform(0, 500, (options.boxes, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 300, corners.shape)])
    graph = SceneGraph(boxes, rng.integers(1, 151, options.boxes), np.empty((0, 3)))

    began = time.process_time()
    (raw,) = predict_logits(model, Scenes.from_graphs([graph]))
    scorings(raw, statistics.predicate_counts, [0], nms=True)
    peak = peak_bytes() / 1e9
    print(f"{len(raw.pairs):,} pairs: {time.process_time() - began:.1f} CPU s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
