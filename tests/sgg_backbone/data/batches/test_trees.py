import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgg_backbone.data.batches.trees import affinity, spanning_trees
from tests.sgg_backbone.random_scenes import random_scenes


def test_affinity_is_the_generalised_iou():
    first = np.array([[0, 0, 2, 2], [0, 0, 1, 1], [0, 0, 1, 1.0]])
    second = np.array([[1, 1, 3, 3], [3, 0, 4, 1], [0, 0, 1, 1.0]])
    assert affinity(first, second) == pytest.approx([1 / 7 - 2 / 9, -2 / 4, 1])


@given(st.lists(st.integers(0, 9), max_size=5), st.integers(0, 99))
def test_trees_are_networkx_maximum_spanning_trees(counts, seed):
    scenes = random_scenes(counts, seed)
    boxes, offsets = scenes.boxes.astype(float), scenes.box_offsets
    parents, depths = spanning_trees(boxes, offsets)
    for start, count in zip(offsets, counts, strict=False):
        if not count:
            continue
        graph = nx.complete_graph(range(start, start + count))
        for i, j in graph.edges:
            graph[i][j]["weight"] = affinity(boxes[[i]], boxes[[j]])[0]
        tree = nx.maximum_spanning_tree(graph)
        root = max(graph, key=lambda i: np.prod(boxes[i, 2:] - boxes[i, :2]))
        assert {i: parents[i] for i in graph} == {
            root: root,
            **dict(nx.bfs_predecessors(tree, root)),
        }
        assert {i: depths[i] for i in graph} == nx.shortest_path_length(tree, root)
