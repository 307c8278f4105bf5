import io
import itertools

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from sgg_backbone import DataError, Prediction, Vocabulary, draw_scene_graph

NAMES = Vocabulary.from_names(
    ["person", r"$\notmath{$", "a class with a name that is far too long for a label"],
    ["on", "$x^$ standing in front of"],
)


def crowd(count):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 400, (count, 2))
    pairs = np.argwhere(~np.eye(count, dtype=bool))
    boxes = np.hstack([corners, corners + random.uniform(20, 200, (count, 2))])
    scores = random.random((len(pairs), 3))
    return Prediction(boxes, np.arange(count) % 3 + 1, np.ones(count), pairs, scores)


def test_no_labels_overlap_in_a_crowd():
    figure = draw_scene_graph(crowd(14), NAMES, top_k=20)
    figure.savefig(io.BytesIO(), format="png")
    photo, graph = figure.axes
    assert len(graph.texts) == len(photo.texts) + 20
    assert len(graph.patches) == 40
    for axes in figure.axes:
        frames = [text.get_window_extent() for text in axes.texts]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(frames, 2))


def test_shows_the_best_triplet_from_subject_to_object_and_marks_zero_shot():
    scores = [[0, 0.2, 0.1], [0, 0.9, 0.1]]
    prediction = Prediction(crowd(2).boxes, [1, 2], [1, 1], [[0, 1], [1, 0]], scores)
    for zero_shot, predicate in (([[2, 1, 1]], "on\n0.90 ★"), ([[1, 1, 2]], "on\n0.90")):
        figure = draw_scene_graph(prediction, NAMES, top_k=1, zero_shot=zero_shot)
        figure.savefig(io.BytesIO(), format="png")
        texts, (line, arrow) = figure.axes[1].texts, figure.axes[1].patches
        assert [text.get_text() for text in texts] == [r"1 $\notmath{$", "0 person", predicate]
        ends = line.get_path().vertices[0], arrow.get_path().vertices[-3]  # It ends in its tip.
        places = [text.get_position() for text in texts]
        assert cdist(ends, places).argmin(1).tolist() == [0, 1]


def test_no_edge_crosses_a_label_and_weak_edges_are_lighter():
    prediction = crowd(9)
    figure = draw_scene_graph(prediction, NAMES, top_k=40)
    figure.savefig(io.BytesIO(), format="png")
    graph = figure.axes[1]
    frames = [text.get_window_extent() for text in graph.texts]
    paths = [graph.transData.transform_path(edge.get_path()) for edge in graph.patches[::2]]
    assert max(len(path) for path in paths) > 3  # Some edge had to go around.
    assert not any(path.intersects_bbox(frame, filled=False) for path in paths for frame in frames)
    scores = [[0, 0.2, 0.1], [0, 0.9, 0.1]]
    pair = Prediction(crowd(3).boxes, [1, 1, 1], [1] * 3, [[0, 1], [0, 2]], scores)
    strong, _, weak, _ = draw_scene_graph(pair, NAMES).axes[1].patches
    assert weak.get_linewidth() < strong.get_linewidth()
    assert sum(weak.get_edgecolor()) > sum(strong.get_edgecolor())


@pytest.mark.parametrize("count", [0, 1])
def test_a_scene_with_no_pair(count):
    photo, graph = draw_scene_graph(crowd(count), NAMES).axes
    assert len(photo.patches) == count
    assert [text.get_text() for text in graph.texts] == ["no relations"]


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "I;16"])
def test_photos_fill_the_boxes_coordinates(tmp_path, mode):
    Image.new(mode, (60, 40)).save(photo := tmp_path / "photo.TIFF")
    for size, extent in ((None, [0, 60, 40, 0]), ((600, 400), [0, 600, 400, 0])):
        figure = draw_scene_graph(crowd(2), NAMES, photo=photo, size=size)
        assert list(figure.axes[0].images[0].get_extent()) == extent


def test_another_vocabulary_is_refused():
    with pytest.raises(DataError, match="1 classes"):
        draw_scene_graph(crowd(3), Vocabulary.from_names(["a"], ["b", "c"]))
