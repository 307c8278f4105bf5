import numpy as np
import pytest

from sgg_backbone import Prediction, SceneGraph
from sgg_backbone.inference.cuts import CutSearch

BOXES = [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]]


@pytest.mark.parametrize(
    ("annotated", "confidence", "cut"),
    [([0], 1, 0.8), ([0, 1], 1, 0.4), ([0, 1], 0.5, 0.1), ([0, 1, 2], 1, 0.1), ([], 1, 0)],
)
def test_the_cut_is_the_highest_that_keeps_what_is_right(annotated, confidence, cut):
    pairs, chances = [[0, 1], [1, 2], [2, 0]], np.array([0.82, 0.42, 0.12])
    logits = np.log(np.column_stack([1 - chances, chances]))
    search = CutSearch()
    search.add(
        Prediction(BOXES, [1, 1, 1], [confidence] * 3, pairs, logits),
        SceneGraph(BOXES, [1, 1, 1], [[*pairs[row], 1] for row in annotated]),
    )
    assert search.best() == cut
