import itertools
import json
import runpy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgg_backbone import DataError, Evaluator, Prediction, SceneGraph
from sgg_backbone.metrics import PROTOCOLS, TASKS
from tests.sgg_backbone.metrics import reference

# The first two overlap by exactly a half, and the first and third by just less.
BOXES = [(0, 0, 9, 9), (0, 0, 9, 19), (0, 0, 9, 20), (30, 30, 40, 40)]
TRIPLETS = list(itertools.product((1, 2), (1, 2, 3), (1, 2)))
TRUTH = SceneGraph(BOXES[2:], [1, 2], [[0, 1, 1], [0, 1, 2]])


def guess(scores, pairs=((0, 1),)):
    return Prediction(TRUTH.boxes, TRUTH.labels, [1, 1], pairs, scores)


@st.composite
def images(draw):
    """Few distinct boxes, labels and scores, so that ties, repeats and near misses are common."""

    def some(options, count):
        return [draw(st.sampled_from(options)) for _ in range(count)]

    def pairs(boxes, least, most):
        return some(list(np.ndindex(len(boxes), len(boxes))), draw(st.integers(least, most)))

    boxes = some(BOXES, draw(st.integers(1, 4)))
    relations = [(*pair, draw(st.integers(1, 3))) for pair in pairs(boxes, 1, 5)]
    truth = {"boxes": boxes, "labels": some([1, 2], len(boxes)), "relations": relations}
    labels = truth["labels"]
    if draw(st.booleans()):
        boxes = some(BOXES, draw(st.integers(1, 4)))
        labels = some([1, 2], len(boxes))
    listed = pairs(boxes, 0, 10)
    return {
        "boxes": boxes,
        "labels": labels,
        "label_scores": some([1, 0.5, 0], len(boxes)),
        "pairs": listed,
        "predicate_scores": [some([0, 0.25, 0.5, 1], 4) for _ in listed],
    }, truth


@pytest.mark.parametrize("protocol", ["standard", "annotated-pairs"])
@settings(max_examples=120)
@given(
    st.lists(images(), min_size=1, max_size=3), st.sets(st.sampled_from(TRIPLETS)), st.booleans()
)
def test_agrees_with_plain_loops(protocol, cases, unseen, by_seen):
    listed = (
        {"seen_triplets": set(TRIPLETS) - unseen} if by_seen else {"zero_shot_triplets": unseen}
    )
    evaluator = Evaluator(3, ks=(1, 2, 5), protocol=protocol, **listed)
    for prediction, truth in cases:
        evaluator.update(Prediction(**prediction), SceneGraph(**truth))
    expected = reference.metrics(cases, 3, unseen, (1, 2, 5), protocol)
    assert evaluator.compute() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=100)
@given(st.lists(images(), min_size=1, max_size=3), st.sets(st.sampled_from(TRIPLETS)))
def test_the_vrd_protocol_agrees_with_plain_loops(task, cases, unseen):
    evaluator = Evaluator(3, unseen, ks=(1, 2, 5), protocol="vrd", task=task)
    for prediction, truth in cases:
        evaluator.update(Prediction(**prediction), SceneGraph(**truth))
    expected = reference.vrd_metrics(cases, unseen, (1, 2, 5), task)
    assert evaluator.compute() == pytest.approx(expected, abs=1e-12)


def test_a_vrd_guess_finds_one_annotation_and_a_phrase_needs_only_the_union_box():
    twice = SceneGraph([[0, 0, 9, 9], [20, 0, 29, 9]], [1, 2], [[0, 1, 1], [0, 1, 1]])
    scores = [[0.9, 0.06, 0.04, 0]]

    def result(boxes, protocol, task):
        evaluator = Evaluator(3, protocol=protocol, task=task)
        evaluator.update(Prediction(boxes, [1, 2], [1, 1], [[0, 1]], scores), twice)
        return evaluator.compute()

    assert result(twice.boxes, "standard", "sgdet")["R@20"] == 1
    assert result(twice.boxes, "vrd", "sgdet")["R@20"] == 0.5
    given_pairs = result(twice.boxes, "vrd", "predcls")
    assert (given_pairs["R@20"], given_pairs["ng-R@20"]) == (1, 0.5)
    swapped = result(twice.boxes[::-1], "vrd", "sgdet")
    assert (swapped["R@20"], swapped["phrase-R@20"]) == (0, 0.5)
    assert (swapped["boxes_detected"], swapped["boxes_and_labels_detected"]) == (1, 0)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_sparse_prediction_gets_no_hit_from_what_it_did_not_predict(protocol):
    evaluator = Evaluator(3, protocol=protocol)
    evaluator.update(replace(guess([[0, 0, 0.4, 0]]), sparse=True), TRUTH)
    assert evaluator.per_predicate(graph_constraint=False) == {1: 0, 2: 1}


@pytest.mark.parametrize("task", TASKS)
def test_reproduces_the_fields_evaluator(shared, task):
    source = runpy.run_path(str(shared / "reference" / "metric_cases.py"))
    expected = json.loads((shared / "reference" / "metric_expected.json").read_text())[task]
    evaluator = Evaluator(50, source["zero_shot_triplets"](), task=task)
    for prediction, truth in source["cases"](task):
        evaluator.update(Prediction(**prediction), SceneGraph(**truth))
    result = evaluator.compute()
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def test_per_predicate_and_images_with_nothing():
    evaluator = Evaluator(3)
    evaluator.update(guess([[0.4, 0.1, 0.3, 0.2]]), TRUTH)
    evaluator.update(guess([], []), SceneGraph(TRUTH.boxes, TRUTH.labels, []))
    assert evaluator.per_predicate() == {1: 0, 2: 1}
    assert evaluator.per_predicate(20, graph_constraint=False) == {1: 1, 2: 1}
    evaluator.update(guess([], []), TRUTH)
    assert evaluator.compute()["R@20"] == 0.25
    assert "zR@20" not in evaluator.compute()
    evaluator.reset()
    with pytest.raises(DataError, match="there was none"):
        evaluator.compute()


def test_logits_are_ranked_under_annotated_pairs_only():
    logits = guess([[9, 9, 9, 9], [5, -3, -1, -2]], [[1, 0], [0, 1]])
    evaluator = Evaluator(3, ks=(1,), protocol="annotated-pairs")
    evaluator.update(logits, TRUTH)
    assert evaluator.per_predicate(1) == {1: 0, 2: 1}
    with pytest.raises(DataError, match="softmax"):
        Evaluator(3).update(logits, TRUTH)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Evaluator(3).update(guess([[0.1, 0.2, 0.7]]), TRUTH), "need 4 columns"),
        (lambda: Evaluator(1).update(guess([[0.3, 0.7]]), TRUTH), "Predicate 2 is annotated"),
        (lambda: Evaluator(3, [[1, 7, 2]]), "subject class, predicate, object class"),
        (lambda: Evaluator(3, [], []), "not both"),
        (lambda: Evaluator(3, ks=(0,)), "1 or more"),
        (lambda: Evaluator(3, protocol="paper"), "annotated-pairs"),
        (lambda: Evaluator(3).per_predicate(7), "20, 50, 100"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
