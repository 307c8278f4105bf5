"""Check what ``predict`` draws: ``python -m benchmarks.drawn_relations RUN DATA [--photos]``.

Annotations are sparse, so a relation can be judged only where its two objects, by box and label,
are an annotated pair. With ``--photos`` the run gets each photo alone, and otherwise its
annotated boxes and labels.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import qphead
from qphead.cli.output import print_table
from qphead.experiments.inputs.single_image import MIN_DETECTION_SCORE
from sgg_backbone import load_dataset
from sgg_backbone.metrics.ranks import matching_boxes, matching_relations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--photos", action="store_true")
    options = parser.parse_args()
    model = qphead.load(options.run)
    dataset = load_dataset(options.data).with_vocabulary(model.vocabulary)
    scenes = dataset.for_scoring(options.split).split(options.split)
    scenes = scenes.select(scenes.relation_counts > 0)
    uncut = {"min_relation_score": 0, "both_directions": True}
    settings: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "Default": ({}, {}),
        "No cut, both directions": ({}, uncut),
        "The same, with evaluate's balance and NMS": (
            {"balance": model.balance, "nms": model.config.relational_nms},
            uncut,
        ),
    }
    counts = np.zeros((len(settings), 3))
    for image, truth in enumerate(scenes):
        photo = scenes.photos[image] if scenes.photos else None
        if options.photos:
            scene = model.detected_scene(photo, MIN_DETECTION_SCORE)
        else:
            scene = model.given_scene(photo, truth.boxes, truth.labels, None, None)
        for row, (scoring, shown) in enumerate(settings.values()):
            graph = model.named(next(model.predict_scenes(scene, **scoring)), **shown)
            drawn = graph.prediction.top_triplets(graph.top_k).relations
            same = matching_boxes(graph.prediction, truth)
            right = matching_relations(drawn, truth.relations, same)
            judged = matching_relations(drawn * (1, 1, 0), truth.relations * (1, 1, 0), same)
            counts[row] += len(drawn), judged.any(0).sum(), right.any(0).sum()
    print_table(
        ["", "Drawn an image", "On annotated pairs", "Precision on those, %"],
        [
            [name, f"{drawn / len(scenes):.1f}", f"{judged:.0f}", f"{100 * right / judged:.1f}"]
            for name, (drawn, judged, right) in zip(settings, counts, strict=True)
        ],
        f"{len(scenes)} images, cut {model.min_relation_score:g}",
    )


if __name__ == "__main__":
    main()
