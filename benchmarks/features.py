"""Time feature extraction against the bare network: ``python -m benchmarks.features DATA``.

The bare network gets inputs that are ready in memory, one photo at a time or, where their shapes
agree, in batches; the faster counts. Extraction also checks, decodes and resizes the photos, pools
the boxes and writes a store. Neither time includes loading the network.
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from qphead.cli.output import print_table
from sgg_backbone import Scenes, load_dataset
from sgg_backbone.features import Vision
from sgg_backbone.io.photos import read_photo

BATCH = 8


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def measure(name: str, scenes: Scenes) -> list[str]:
    vision = Vision(name)
    extractor = vision.extractor
    inputs = [extractor.prepare(read_photo(path, extractor.side)) for path in scenes.photos or ()]
    by_shape = defaultdict(list)
    for pixels in inputs:
        by_shape[pixels.shape].append(pixels)
    batches = [part for same in by_shape.values() for part in torch.cat(same).split(BATCH)]

    @torch.inference_mode()
    def forward(parts: Iterable[Tensor]) -> None:
        for pixels in parts:
            extractor.network(pixels)

    forward(same[0] for same in by_shape.values())
    times = [seconds(lambda: forward(inputs)), seconds(lambda: forward(batches))]
    with tempfile.TemporaryDirectory() as os.environ["QPHEAD_CACHE"]:
        times.append(seconds(lambda: vision.describe(scenes)))
    return [name, *(f"{len(scenes) / t:.1f}" for t in times), f"{min(times[:2]) / times[2]:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data set with photos")
    parser.add_argument("--photos", type=int, default=60)
    parser.add_argument("--features", nargs="+", default=["dinov2", "timm/resnet18.a1_in1k"])
    options = parser.parse_args()
    scenes = next(iter(load_dataset(options.data).splits.values())).select(slice(options.photos))
    rows = [measure(name, scenes) for name in options.features]
    print_table(["Photos a second", "Bare", "Bare, batched", "Extraction", "Share"], rows)


if __name__ == "__main__":
    main()
