import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import qphead
from qphead.cli import app
from qphead.experiments import evaluate, evaluate_predictions
from sgg_backbone import DataError, Dataset, SceneGraph, Scenes, Vocabulary
from sgg_backbone.data import write_coco
from sgg_backbone.inference.files.benchmark import resized
from sgg_backbone.metrics import PROTOCOLS

BOXES = [[10, 10, 60, 140], [20, 0, 50, 20], [100, 80, 200, 150]]
LABELS = ["person", "hat", "table"]
GRAPH = SceneGraph(BOXES, [1, 2, 3], [[0, 1, 1], [0, 2, 2]])
DATA = Dataset(
    Vocabulary.from_names(LABELS, ["wears", "near"]),
    {
        "train": Scenes.from_graphs([replace(GRAPH, relations=[[0, 1, 1]])]),
        "test": Scenes.from_graphs([GRAPH] * 2, [[200, 150]] * 2, names=["a.jpg", "b.jpg"]),
    },
)


def entry(name, **changes):
    """It finds the first annotation, and misses the second, which is zero-shot."""
    relations = [[0, 1, "wears", 0.9], [0, 2, "wears", 0.4]]
    return {"name": name, "boxes": BOXES, "labels": LABELS, "relations": relations} | changes


def scored(folder, images, header=None, data=DATA, **options):
    (file := folder / "found.json").write_text(json.dumps({"images": images} | (header or {})))
    return evaluate_predictions(file, data, **options)


def figures(result):
    return {key: value for key, value in result.items() if "@" in key or key == "left_out_images"}


@pytest.mark.parametrize(
    ("protocol", "suffix"),
    [("standard", ".json"), ("annotated-pairs", ".jsonl"), ("vrd", ".JSONL")],
)
def test_a_saved_split_scores_as_its_run_does(run, dataset, tmp_path, protocol, suffix):
    # Three training images are in this test split, and its vocabulary has another order.
    scenes = [*dataset.split("test"), *dataset.split("train").select(slice(3))]
    mixed = replace(dataset, splits=dataset.splits | {"test": Scenes.from_graphs(scenes)})
    classes, predicates = dataset.vocabulary.classes[:0:-1], dataset.vocabulary.predicates[:0:-1]
    mixed = mixed.with_vocabulary(Vocabulary.from_names(classes, predicates))
    file = tmp_path / f"test{suffix}"
    for _ in range(2):
        expected = evaluate(run, mixed, protocol=protocol, save_predictions=file)
    assert expected["left_out_images"] == 3
    assert figures(evaluate_predictions(file, mixed, protocol=protocol)) == figures(expected)


def test_saving_replaces_no_other_file(run, dataset, tmp_path):
    (file := tmp_path / "annotations.json").write_text("{}")
    with pytest.raises(FileExistsError, match="would replace"):
        evaluate(run, dataset, save_predictions=file)
    assert file.read_text() == "{}"


def test_the_vrd_protocol_counts_validation_triplets_as_seen(run, dataset):
    """The run never saw this triplet, but the whole training split has it."""
    model, train = qphead.load(run), dataset.split("train")
    seen = set(map(tuple, model.statistics.seen_triplets.tolist()))
    subject, predicate, obj = next(t for t in np.ndindex(9, 9, 9) if all(t) and t not in seen)
    new = SceneGraph(BOXES[:2], [subject, obj], [[0, 1, predicate]])
    test = Scenes.from_graphs([replace(new, boxes=BOXES[1:])])
    data = Dataset(dataset.vocabulary, {"train": Scenes.from_graphs([*train, new]), "test": test})
    assert "zR@50" in evaluate(model, data)
    assert "zR@50" not in evaluate(model, data, protocol="vrd")


def test_a_list_of_triplets_is_scored_by_name_and_size(tmp_path):
    doubled = entry(r"C:\photos\A.PNG", boxes=(2 * np.array(BOXES)).tolist(), size=[400, 300])
    result = scored(tmp_path, [doubled, entry("other.jpg"), entry("b", labels=[1, " Hat", "3"])])
    assert [result[key] for key in ("R@20", "ng-R@100", "ng-zR@100")] == [0.5, 0.5, 0]
    assert (result["task"], result["boxes_and_labels_detected"]) == ("sgdet", 1)


@pytest.mark.parametrize("background", ["__background__", "N/A", "no_relation"])
def test_the_headers_names_may_follow_any_usual_background(tmp_path, background):
    header = {"classes": [background, *LABELS], "predicates": [background, "near", "wears"]}
    images = [entry(name, labels=[1, 2, 3], relations=[[0, 2, 1, 0.5]]) for name in "ab"]
    result = scored(tmp_path, images, header, per_predicate=True)
    assert result["per_predicate"] == {"near": 1, "wears": 0}


@pytest.mark.parametrize(("size", "scale"), [((300, 400), (2, 2)), ((600, 600), (3, 4))])
def test_a_size_may_be_height_first_or_stretched(tmp_path, size, scale):
    boxes = (BOXES * np.tile(scale, 2)).tolist()
    result = scored(tmp_path, [entry(name, boxes=boxes, size=size) for name in "ab"])
    assert result["boxes_detected"] == 1


@pytest.mark.parametrize("where", ["nowhere", "names", "photos"])
def test_an_entry_for_another_splits_image_of_the_same_name_is_passed_over(tmp_path, where):
    def one(split):
        name = f"{split}/1.jpg" if where == "names" else "1.jpg"
        photos = [tmp_path / split / "1.jpg"] if where == "photos" else None
        return Scenes.from_graphs([GRAPH], [[200, 150]], names=[name], photos=photos)

    data = replace(DATA, splits={split: one(split) for split in ("train", "val", "test")})
    wrong, right = entry("/d/train/1.jpg", relations=[]), entry("/d/test/1.jpg")
    assert scored(tmp_path, [wrong, right], data=data)["R@20"] == 0.5
    assert scored(tmp_path, [entry("1.jpg")], data=data)["R@20"] == 0.5
    for images, header in [([wrong], {}), ([entry("1.jpg")], {"split": "val"})]:
        with pytest.raises(DataError, match="names no image of the test split"):
            scored(tmp_path, images, header, data)


def test_seen_images_are_left_out_under_any_name_that_an_entry_may_have(tmp_path):
    images = [entry("x/A.png"), entry("x/B.png", relations=[])]
    result = scored(tmp_path, images, {"left_out": ["x/A.png"]})
    assert (result["R@20"], result["left_out_images"]) == (0, 1)


def test_a_bare_list_is_a_file_of_predictions(tmp_path):
    (file := tmp_path / "list.json").write_text(json.dumps([entry("a"), entry("b")]))
    assert evaluate_predictions(file, DATA)["R@20"] == 0.5


def test_missing_images_are_refused_unless_asked_for(tmp_path):
    with pytest.raises(DataError, match=r"(?s)--partial.*b\.jpg"):
        scored(tmp_path, [entry("a.jpg")])
    result = scored(tmp_path, [entry("a.jpg")], partial=True)
    assert (result["R@20"], result["missing_images"]) == (0.5, 1)
    empty = entry("b.jpg", boxes=[], labels=[], relations=[])
    for protocol in PROTOCOLS:
        result = scored(tmp_path, [entry("a.jpg"), empty], protocol=protocol, task="predcls")
        assert result["R@20"] == 0.25


@pytest.mark.parametrize(
    ("images", "header", "message"),
    [
        ([entry("a.jpg"), entry("x/a.jpg")], {}, "needs one entry"),
        ([entry("c.jpg")], {}, "names no image"),
        ([entry("a.jpg", labels=[0, 1, 2])], {}, "index from 1 to 3"),
        ([entry("a.jpg", relations=[[0, 1, "rides", 1]])], {}, "'a.jpg'.*'rides'"),
        ([entry("a.jpg", relations=[[0, 3, 1, 1]])], {}, "has 3 boxes"),
        ([entry("a.jpg", relations=[[0, 1, 1, -2]])], {}, "probability"),
        ([entry("a.jpg", score=[1, 1, 1])], {}, r"images\[0\].*'score'"),
        ([entry("a.jpg", pairs=[[0, 1]])], {}, "either"),
        ([entry("a.jpg")], {"predicates": ["wears"]}, "lack 1, such as 'near'"),
    ],
)
def test_mistakes_are_named(tmp_path, images, header, message):
    with pytest.raises(DataError, match=f"found.json.*{message}"):
        scored(tmp_path, images, header)


@pytest.mark.parametrize(
    ("size", "expected"),
    [((500, 375), (800, 600)), ((333, 500), (600, 900)), ((1024, 400), (1000, 391))],
)
def test_the_benchmarks_resizing(size, expected):
    assert resized(np.array(size), 600, 1000).tolist() == list(expected)


@pytest.mark.parametrize("all_scores", [True, False])
def test_scene_graph_benchmarks_files(tmp_path, all_scores):
    """Its boxes are sorted by score and lie in an 800 × 600 photo. Its names have another order."""
    image = {
        "bbox": (4 * np.array(BOXES[::-1])).tolist(),
        "bbox_labels": [3, 1, 2],
        "bbox_scores": [0.9, 0.8, 0.7],
        "rel_pairs": [[2, 1], [2, 0]],
        "rel_labels": [2, 2],
        "rel_scores": [0.8, 0.4],
    } | ({"rel_all_scores": [[0.1, 0.1, 0.8], [0.3, 0.3, 0.4]]} if all_scores else {})
    (file := tmp_path / "custom_prediction.json").write_text(json.dumps({"0": image, "1": image}))
    with pytest.raises(DataError, match=r"needs the custom_data_info\.json"):
        evaluate_predictions(file, DATA)
    info = {
        "idx_to_files": ["/photos/b.jpg", "/photos/a.jpg"],
        "ind_to_classes": ["__background__", "hat", "person", "table"],
        "ind_to_predicates": ["__background__", "near", "wears"],
    }
    (tmp_path / "custom_data_info.json").write_text(json.dumps(info))
    result = evaluate_predictions(file, DATA)
    assert (result["R@20"], result["ng-R@20"]) == (0.5, 1 if all_scores else 0.5)
    assert evaluate_predictions(file, DATA, resize=(0, 0))["R@20"] == 0
    with pytest.raises(DataError, match="--resize"):
        evaluate_predictions(file, DATA, resize=(300, 500))
    unsized = Scenes.from_graphs([GRAPH] * 2, names=["a.jpg", "b.jpg"])
    with pytest.raises(DataError, match="size or its photo"):
        evaluate_predictions(file, replace(DATA, splits={"test": unsized}))


def test_the_command_takes_a_run_or_a_file(run, dataset, tmp_path):
    def command(*arguments):
        words = ["evaluate", *map(str, arguments)]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    data, file = tmp_path / "data", tmp_path / "test.jsonl"
    write_coco(dataset, data)
    first = json.loads(command(run, data, "--save-predictions", file, "--json"))
    assert figures(json.loads(command("--predictions", file, data, "--json"))) == figures(first)
    assert "predicate detection" in command("--predictions", file, data, "--protocol", "vrd")
    for arguments, message in [
        ([data], "RUN DATA"),
        (["--predictions", file, run, data], "RUN DATA"),
        (["--predictions", file, data, "--balance", 0], "--balance is for a run"),
        (["--predictions", file, data, "--task", "sgdet"], "holds predcls"),
        ([run, data, "--partial"], "--partial is for --predictions"),
    ]:
        with pytest.raises(ValueError, match=message):
            command(*arguments)
