import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import qphead
from qphead.experiments import RunFolder, evaluate, predict_files
from qphead.experiments.runs.storage import read_tensors, write_tensors
from sgg_backbone import DataError, Evaluator, SceneGraph, Scenes, Vocabulary
from sgg_backbone.inference import predict_logits

FORMAT_1 = Path(__file__).parents[1] / "format_1"
BOXES = [[100, 100, 160, 250], [112, 88, 148, 110], [300, 200, 440, 270]]


@pytest.fixture(scope="module")
def model(run):
    return qphead.load(run)


def test_predict_takes_names_or_indices(model):
    by_name = model.predict(boxes=BOXES, labels=["person", " Hat", "table"])
    indices = [model.vocabulary.classes.index(name) for name in ("person", "hat", "table")]
    by_index = model.predict(boxes=np.array(BOXES), labels=np.array(indices))
    np.testing.assert_array_equal(by_name.predicate_scores, by_index.predicate_scores)
    assert by_name.predicate_scores.sum(1) == pytest.approx(np.ones(6), abs=1e-5)


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_boxes_give_an_empty_graph(model, count):
    guess = model.predict(boxes=BOXES[:count], labels=[1] * count)
    assert len(guess.top_triplets(5).relations) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": ["hat"]}, "labels must come with boxes"),
        ({"boxes": BOXES}, "cannot label given boxes"),
        ({"boxes": BOXES, "labels": ["person", "hat", "unicorn"]}, "no class 'unicorn'"),
        ({"boxes": BOXES, "labels": [1, 2, 999]}, "box 2 has label 999"),
        ({"boxes": BOXES, "labels": [1, 2]}, "labels must have shape"),
    ],
)
def test_predict_names_bad_input(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.predict(**arguments)


def test_digits_in_a_file_are_a_name_first_and_else_an_index(model, tmp_path):
    names = ["3", "1", *model.vocabulary.classes[3:]]
    model = replace(model, vocabulary=Vocabulary.from_names(names, model.vocabulary.predicates[1:]))
    (file := tmp_path / "a.json").write_text(
        json.dumps({"boxes": BOXES, "labels": ["1", 1.0, "4"]})
    )
    (graph,) = predict_files(model, [file])
    assert [node["label"] for node in graph["objects"]] == ["1", "3", names[3]]


def test_the_head_can_be_run_apart(model, dataset):
    scenes = dataset.split("test")
    guess = model.predict(boxes=scenes[3].boxes, labels=scenes[3].labels, balance=0.7)
    pairs = [(3, *pair) for pair in guess.pairs]
    scores = model.scores(model.head(model.head_inputs(scenes, pairs)), scenes, pairs, balance=0.7)
    np.testing.assert_allclose(scores, guess.predicate_scores, atol=1e-5)


def test_predict_gives_the_softmax_whatever_the_runs_balance_and_nms(model):
    model = replace(model, balance=0.7)
    graph = SceneGraph([*BOXES, np.add(BOXES[0], 1)], [1, 2, 3, 1], [])
    guess = model.predict(boxes=graph.boxes, labels=graph.labels)
    raw = next(predict_logits(model.backbone, Scenes.from_graphs([graph])))
    np.testing.assert_allclose(guess.predicate_scores, softmax(raw.predicate_scores, 1), atol=1e-6)
    for asked in ({"balance": 0.7}, {"nms": True}):
        other = model.predict(boxes=graph.boxes, labels=graph.labels, **asked)
        assert not np.allclose(other.predicate_scores, guess.predicate_scores)
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.predict(boxes=graph.boxes, labels=graph.labels, balance=2)


def test_weak_relations_are_left_out_by_the_cut_that_validation_chose(model, run):
    assert model.min_relation_score == RunFolder(run).history().best.min_relation_score
    assert qphead.load(FORMAT_1 / "cfen").min_relation_score == 0.35
    guess = model.predict(boxes=BOXES, labels=[1, 2, 3], scores=[1, 0.5, 0.8])
    model = replace(model, min_relation_score=guess.one_way().top_triplets(3).scores[1])
    assert len(model.named(guess).to_dict()["relations"]) == 2
    assert model.named(guess).to_networkx().size() == 2
    assert len(model.named(guess).draw().axes[1].patches) == 4
    one_way, both = (model.named(guess, 10, 0, each).to_networkx() for each in (False, True))
    assert (one_way.size(), both.size()) == (3, 6)
    assert all(both[a][b]["score"] >= both[b][a]["score"] for a, b in one_way.edges)


def test_evaluate_scores_what_predict_returns(model, dataset):
    seen = dataset.split("train").triplet_counts()[:, :3]
    evaluator = Evaluator(dataset.vocabulary.num_predicates, seen_triplets=seen)
    for scene in dataset.split("test"):
        guess = model.predict(None, scene.boxes, scene.labels, balance=model.balance, nms=True)
        evaluator.update(guess, scene)
    assert evaluate(model, dataset).items() >= evaluator.compute().items()


def test_the_data_is_matched_to_the_run_by_name(model, dataset):
    classes, predicates = dataset.vocabulary.classes[1:], dataset.vocabulary.predicates[1:]
    reordered = dataset.with_vocabulary(Vocabulary.from_names(classes[::-1], predicates[::-1]))
    assert evaluate(model, reordered) == evaluate(model, dataset)
    foreign = Vocabulary.from_names(["unicorn", *classes[1:]], predicates)
    with pytest.raises(DataError, match="'unicorn'"):
        evaluate(model, replace(dataset, vocabulary=foreign))


@pytest.mark.parametrize(
    "name",
    ["run.json", "vocabulary.json", "statistics.json", "weights.safetensors", "images.safetensors"],
)
@pytest.mark.parametrize("damage", ["cut", "missing", "foreign"])
def test_a_damaged_file_is_named(run, tmp_path, name, damage):
    file = shutil.copytree(run, tmp_path / "copy") / name
    if damage == "missing":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:-20] if damage == "cut" else b"{}")
    with pytest.raises(DataError, match=name):
        qphead.load(file.parent)


def test_a_newer_format_is_refused(run, tmp_path):
    file = shutil.copytree(run, tmp_path / "copy") / "run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 2}))
    with pytest.raises(DataError, match=r"format version 2.*Upgrade"):
        qphead.load(file.parent)


@pytest.mark.parametrize("notes", [{}, [], {"balance": 7, "step": 1}, {"balance": 0, "step": "x"}])
def test_a_checkpoint_with_foreign_notes_is_named(run, tmp_path, notes):
    file = shutil.copytree(run, tmp_path / "copy") / "weights.safetensors"
    write_tensors(file, read_tensors(file)[0], notes)
    with pytest.raises(DataError, match=r"weights\.safetensors is damaged"):
        qphead.load(file.parent)


@pytest.mark.parametrize("width", ["wide", -99, 2**60])
def test_statistics_that_build_no_model_are_named(run, tmp_path, width):
    file = shutil.copytree(run, tmp_path / "copy") / "statistics.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"visual_features": width}))
    with pytest.raises(DataError, match=r"statistics\.json"):
        qphead.load(file.parent)


@pytest.mark.parametrize("name", ["cfen", "tcar"])
def test_a_stored_run_of_the_first_format_predicts_as_it_did(name):
    """The folders were trained once on synthetic scenes. Never write them anew."""
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[name]
    model = qphead.load(FORMAT_1 / name)
    guess = model.predict(boxes=BOXES, labels=["person", "hat", "table"], balance=model.balance)
    np.testing.assert_allclose(guess.predicate_scores, expected, atol=1e-5)
