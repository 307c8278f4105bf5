import subprocess
import sys

import numpy as np
import pytest
import torch

from sgg_backbone import DataError, Prediction, SceneGraph

GOOD = {
    "boxes": [[0, 0, 5, 5], [1, 1, 9, 9]],
    "labels": [1, 2],
    "label_scores": [1, 0.5],
    "pairs": [[0, 1], [1, 0]],
    "predicate_scores": [[0.625, 0.125, 0.25], [0.125, 0.5, 0.375]],
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_ranks_tensors_that_need_grad(dtype):
    tensors = {
        key: torch.tensor(value, dtype=dtype, requires_grad=True) for key, value in GOOD.items()
    }
    relations, scores = Prediction(**tensors).top_triplets(3)
    assert (relations.tolist(), scores.tolist()) == ([[1, 0, 1], [0, 1, 2]], [0.25, 0.125])
    relations, _ = Prediction(**tensors).top_triplets(3, graph_constraint=False)
    assert relations.tolist() == [[1, 0, 1], [1, 0, 2], [0, 1, 2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": [[0, 0, 5], [1, 1, 9]]}, r"shape \[n, 4\]"),
        ({"boxes": [[0, 0, 5, 5], [1]]}, "one array"),
        ({"boxes": [[0, 0, 5, 5], [1, 1, np.nan, 9]]}, "box 1 is not finite"),
        ({"boxes": np.zeros((513, 4))}, "may have 512 boxes"),
        ({"labels": [1, 2.5]}, "whole numbers"),
        ({"labels": ["a", "b"]}, "must hold numbers"),
        ({"label_scores": [1, -1]}, "probability"),
        ({"pairs": [[0, 1], [-1, 0]]}, "pair 1 joins"),
        ({"predicate_scores": [[0, 1], [np.nan, 0]]}, "pair 1 are not finite"),
        ({"predicate_scores": [[1], [1]]}, "column for background"),
    ],
)
def test_bad_predictions_are_named(change, message):
    with pytest.raises(DataError, match=message):
        Prediction(**GOOD | change)


@pytest.mark.parametrize(("row", "message"), [([0, 2, 1], "has 2 boxes"), ([0, 1, 0], "from 1")])
def test_bad_relations_are_named(row, message):
    with pytest.raises(DataError, match=f"relation 0.*{message}"):
        SceneGraph(GOOD["boxes"], GOOD["labels"], [row])


def test_data_and_metrics_import_neither_torch_nor_matplotlib():
    code = (
        "import sys; from sgg_backbone import Evaluator; from sgg_backbone.data import *;"
        "sys.exit(bool({'torch', 'matplotlib'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
