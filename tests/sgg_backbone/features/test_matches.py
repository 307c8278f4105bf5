import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from sgg_backbone import SceneGraph, Scenes, Vocabulary
from sgg_backbone.features.class_names import labels_named
from sgg_backbone.features.detectors import Detections
from sgg_backbone.features.matches import best_detections, label_with_nms, match


def scenes(*images):
    return Scenes.from_graphs(SceneGraph(boxes, labels, []) for boxes, labels in images)


@given(st.integers(0, 40), st.integers(0, 1000))
def test_nms_agrees_with_torchvision(count, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 30, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 40, (count, 2))])
    classes, scores = rng.integers(3, size=count), rng.random(count)
    kept = batched_nms(*map(torch.tensor, (boxes + np.array([0, 0, 1, 1]), scores, classes)), 0.5)
    found = best_detections(Detections(boxes, classes.astype(str), scores), most=10)
    np.testing.assert_array_equal(found.boxes, boxes[kept.numpy()[:10]])


def test_a_suppressed_box_falls_to_its_next_label():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 11], [0, 0, 11, 10], [50, 50, 60, 60]])
    probabilities = np.array([[0.6, 0.3], [0.9, 0.1], [0.5, 0.2], [0.4, 0.1]], np.float32)
    labels, scores = label_with_nms(boxes, probabilities)
    assert labels[[0, 1, 3]].tolist() == [2, 1, 1]
    np.testing.assert_allclose(scores, [0.3, 0.9, 0, 0.4])


def test_matches_stay_within_their_image():
    a, b, near_a = [0, 0, 10, 10], [50, 50, 70, 70], [0, 0, 10, 13]
    annotated = scenes(([a], [7]), ([], []), ([b, a], [3, 4]))
    detected = scenes(([], []), ([a], [1]), ([[20, 20, 60, 60], near_a, a], [1, 1, 1]))
    labels, stand_ins = match(detected, annotated)
    assert labels.tolist() == [0, 0, 4, 4]
    assert stand_ins.tolist() == [-1, -1, 2]


def test_a_detectors_names_are_found_under_their_usual_others():
    vocabulary = Vocabulary.from_names(["Sofa", "dog", "bag", "handbag"], ["on"])
    names = ["couch", "DOG", "hot dog", "handbag", ""]
    assert labels_named(names, vocabulary).tolist() == [1, 2, 0, 4, 0]
