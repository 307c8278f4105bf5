"""Small random scenes and models for the tests of batching, training and inference."""

import numpy as np
from torch import nn

from sgg_backbone import CFEN, BiTreeLSTM, SceneGraph, Scenes
from sgg_backbone.nn.seeds import seeded

CLASSES, PREDICATES = 5, 4


def random_scenes(box_counts, seed=0, feature_width=0):
    """Relations may repeat, share a pair, or join a box to itself, as real ones do."""
    rng = np.random.default_rng(seed)
    graphs = []
    for n in box_counts:
        corners = rng.uniform(0, 300, (n, 2))
        boxes = np.hstack([corners, corners + rng.uniform(5, 200, (n, 2))])
        ends = rng.integers(max(n, 1), size=(n, 2))
        relations = np.column_stack([ends, rng.integers(1, PREDICATES + 1, n)])
        graphs.append(SceneGraph(boxes, rng.integers(1, CLASSES + 1, n), relations))
    features = rng.normal(size=(sum(box_counts), feature_width)) if feature_width else None
    return Scenes.from_graphs(graphs, features=features)


def small_cfen(**options):
    with seeded(0):
        model = CFEN(BiTreeLSTM(8, 6), nn.Linear(16, PREDICATES + 1), CLASSES + 1, **options)
        model.class_means.means.normal_()
    return model
