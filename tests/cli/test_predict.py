"""Photos in, scene graphs out, with tiny random networks."""

import json
import shutil
from types import SimpleNamespace

import networkx
import numpy as np
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

import qphead
from qphead.cli import app
from qphead.experiments import configure, evaluate, train
from qphead.experiments.evaluation import split_for
from sgg_backbone import load_dataset
from sgg_backbone.data import write_coco
from sgg_backbone.features import Vision
from sgg_backbone.features.detectors import Detections
from sgg_backbone.features.vision import OnePhoto
from tests.tiny_vision import painted_dataset, save_detector, save_extractor

QUICK = {"training.epochs": 2, "training.validations": 1, "head.name": "mlp"}
UNCUT = "--min-relation-score", 0, "--both-directions"
GIVEN = {"boxes": [[20, 20, 60, 90], [30, 10, 50, 25]], "labels": ["person", "hat"]}


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Data with photos, networks, a file of near-perfect detections, and a run for each task."""
    root = tmp_path_factory.mktemp("world")
    write_coco(painted_dataset(root, 50), root / "data")
    dataset = load_dataset(root / "data")
    found = {
        name: {
            "boxes": [*(graph.boxes + 0.5).tolist(), [0, 0, 3, 3]],
            "labels": [*(f"kind {label}" for label in graph.labels), "speck"],
        }
        for scenes in dataset.splits.values()
        for name, graph in zip(scenes.names, scenes, strict=True)
    }
    (root / "found.json").write_text(json.dumps(found))
    features, detector = save_extractor(root / "vit"), save_detector(root / "detr", "Person")
    settings = {
        "predcls": {},
        "sgcls": {"task": "sgcls", "features": features, "model": "tcar"},
        "sgdet": {"task": "sgdet", "features": features, "detector": str(root / "found.json")},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QPHEAD_CACHE", str(root / "cache"))
        for name, extra in settings.items():
            train(dataset, root / name, configure(QUICK | extra))
        photo = dataset.split("test").photos[0]
        yield SimpleNamespace(
            root=root, data=root / "data", features=features, detector=detector, photo=photo
        )


def test_sgdet_on_perfect_detections_learns_their_labels_and_drops_the_false_one(world):
    model = qphead.load(world.root / "sgdet")
    seen, truth = (
        model.observe(world.data, "test").as_seen(model.labeller),
        split_for(model, world.data, "test"),
    )
    assert 0.9 * len(truth.boxes) <= len(seen.boxes) <= len(truth.boxes)
    plain = evaluate(world.root / "predcls", world.data)
    result = run("evaluate", world.root / "sgdet", world.data)
    assert (result["task"], result["boxes_detected"]) == ("sgdet", 1)
    assert result["ng-R@100"] > 0.5 * plain["ng-R@100"] > 0


def test_saved_detections_score_as_their_run_does(world, tmp_path):
    options = world.data, "--protocol", "vrd"
    file = tmp_path / "test.jsonl"
    expected = run("evaluate", world.root / "sgdet", *options, "--save-predictions", file)
    found = run("evaluate", "--predictions", file, *options)
    keys = [key for key in expected if "@" in key or key == "boxes_and_labels_detected"]
    assert [found[key] for key in keys] == [expected[key] for key in keys]
    assert found["phrase-ng-R@100"] >= found["ng-R@100"] > 0


@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_an_object_that_is_detected_twice_is_one_node(world, monkeypatch, task):
    boxes = [
        [10, 10, 60, 90],
        [11, 10, 60, 88],
        [15, 12, 50, 50],
        [15, 12, 50, 50],
        [20, 70, 28, 80],
    ]
    names = np.array(["person", "dog", "person", "hat", "person"], object)
    found = Detections(np.float32(boxes), names, np.linspace(0.95, 0.7, 5, dtype=np.float32))
    monkeypatch.setattr(OnePhoto, "detect", lambda self, scenes: [found])
    guess = qphead.load(world.root / task).predict(world.photo)
    assert guess.boxes.tolist() == [boxes[0], boxes[3], boxes[4]]


def test_sgcls_never_reads_the_annotated_labels(world):
    model = qphead.load(world.root / "sgcls")
    observed = model.observe(world.data, "test")
    seen, truth = observed.as_seen(model.labeller), observed.annotated
    assert (seen.labels == truth.labels).mean() > 0.5
    alone = model.predict(truth.photos[0], truth[0].boxes)
    stored = next(model.predict_scenes(seen))
    assert alone.labels.tolist() == stored.labels.tolist()
    np.testing.assert_allclose(alone.label_scores, stored.label_scores, atol=1e-4)
    np.testing.assert_allclose(alone.predicate_scores, stored.predicate_scores, atol=1e-4)


def test_data_features_builds_the_stores_that_training_reads(world):
    before = set((world.root / "cache").glob("*/*"))
    result = run("data", "features", world.data, "--features", world.features)
    assert result["width"] == 24
    assert len(set(map(str, before)) & set(result["stores"])) >= 2


def test_a_copied_run_writes_three_files_a_photo(world, tmp_path, monkeypatch):
    monkeypatch.setenv("QPHEAD_CACHE", str(tmp_path / "cache"))
    shutil.copytree(world.root / "sgdet", tmp_path / "run")
    (tmp_path / "in").mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with Image.open(world.photo) as photo:
        photo.save(tmp_path / "in/phone.JPG", exif=exif)
    command = ["predict", tmp_path / "run", tmp_path / "in", "--detector", world.detector]
    for _ in range(2):  # The second time, its own picture lies among the photos.
        (graph,) = run(*command, "--out", tmp_path / "in", "--top", 2, *UNCUT)["graphs"]
    names = {file.name for file in (tmp_path / "in").iterdir()}
    assert names == {"phone.JPG", "phone.json", "phone.png", "phone.graphml"}
    assert graph["size"] == [photo.height, photo.width]
    assert json.loads((tmp_path / "in/phone.json").read_text())["relations"] == graph["relations"]
    edges = networkx.read_graphml(tmp_path / "in/phone.graphml", node_type=int).edges
    for relation in graph["relations"]:
        edge = edges[relation["subject_id"], relation["object_id"]]
        assert edge == {key: relation[key] for key in ("predicate", "score", "zero_shot")}
    assert len(edges) == 2


def test_a_predcls_run_uses_the_detectors_own_labels(world):
    model = qphead.load(world.root / "predcls", detector=world.detector)
    graph = model.named(model.predict(world.photo)).to_dict()
    assert {node["label"] for node in graph["objects"]} == {"person"}
    assert graph["objects"][0]["score"] == pytest.approx(np.e**3 / (np.e**3 + 2), abs=1e-4)


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_no_object_or_one_gives_an_empty_graph(world, task):
    model = qphead.load(world.root / task, detector=world.detector)
    guesses = [
        model.predict(world.photo, min_score=1),
        model.predict(world.photo, [], []),
        model.predict(world.photo, GIVEN["boxes"][:1], ["person"]),
    ]
    graphs = [model.named(guess).to_networkx() for guess in guesses]
    assert [(len(graph), graph.size()) for graph in graphs] == [(0, 0), (0, 0), (1, 0)]


def test_boxes_with_labels_need_no_photo_and_zero_shot_is_marked(world, tmp_path):
    (tmp_path / "scene.json").write_text(json.dumps(GIVEN))
    (graph,) = run("predict", world.root / "predcls", tmp_path / "scene.json", *UNCUT)["graphs"]
    model = qphead.load(world.root / "predcls")
    classes, predicates = model.vocabulary.classes, model.vocabulary.predicates
    seen = {
        (classes[s], predicates[p], classes[o]) for s, p, o, _ in model.statistics.triplet_counts
    }
    marks = {
        (r["subject"], r["predicate"], r["object"]): r["zero_shot"] for r in graph["relations"]
    }
    assert marks == {triplet: triplet not in seen for triplet in marks}
    assert len(marks) == 2


def test_mistakes_are_named_before_anything_is_written(world, tmp_path):
    files = {"full": GIVEN, "bare": {"boxes": GIVEN["boxes"]}, "far": {"boxes": [[900] * 4]}}
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    photo = shutil.copy(world.photo, tmp_path / "photo.png")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for task, arguments, cause in [
        ("sgcls", [tmp_path / "full.json"], "needs the photo"),
        ("predcls", [photo, "--boxes", tmp_path / "bare.json"], "--task sgcls"),
        ("sgcls", [photo, "--boxes", tmp_path / "far.json"], "outside the photo"),
        ("sgdet", [photo, "gone.jpg", "lost.jpg"], r"(?s)gone.jpg.*lost.jpg"),
        ("sgdet", [photo], "would replace"),
    ]:
        with pytest.raises((ValueError, OSError), match=cause):
            run("predict", world.root / task, *arguments, "--out", tmp_path)
    with pytest.raises(FileExistsError, match="need a folder"):
        run("predict", world.root / "sgdet", photo, "--out", photo)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_an_extractor_may_move_but_not_change(world, tmp_path):
    shutil.copytree(world.root / "vit", tmp_path / "moved")
    moved = qphead.load(world.root / "sgcls", features=f"{tmp_path / 'moved'}@64")
    assert len(moved.predict(world.photo, **GIVEN).pairs) == 2
    other = qphead.load(world.root / "sgcls", features=save_extractor(tmp_path / "other", seed=1))
    with pytest.raises(ValueError, match="weights differ"):
        other.predict(world.photo, **GIVEN)


def test_head_inputs_get_features_through_split_for(world):
    model = qphead.load(world.root / "sgdet")
    scenes = split_for(model, world.data, "val")
    expected = Vision(world.features).describe(
        load_dataset(world.data).with_validation().split("val")
    )
    np.testing.assert_allclose(scenes.features, expected.features, atol=2e-3)
    assert model.head_inputs(scenes, [(0, 0, 1)]).shape[:2] == (2, 1)


def test_training_does_not_go_on_with_an_extractor_that_changed(world, tmp_path):
    settings = QUICK | {"features": save_extractor(tmp_path / "vit")}
    train(world.data, first := tmp_path / "first", configure(settings))
    save_extractor(tmp_path / "vit", seed=1)
    with pytest.raises(ValueError, match="weights differ"):
        train(world.data, first, resume=True)
    for key in ("start_from", "frozen_backbone"):
        with pytest.raises(ValueError, match="weights differ"):
            train(world.data, tmp_path / "next", configure(settings | {key: str(first)}))


@pytest.mark.parametrize("model", ["cfen", "tcar"])
def test_a_run_with_visual_features_is_diagnosed_and_run_on_a_device(world, tmp_path, model):
    settings = {"task": "sgdet", "features": world.features, "detector": world.detector}
    settings |= {"calibration.plausibility": "random"}
    settings |= {"model": model, "head.name": "quantum", "head.num_qubits": 2, "head.num_heads": 2}
    train(world.data, tmp_path / "run", configure(QUICK | settings))
    (circuit,) = run("diagnose", tmp_path / "run", "--data", world.data, "--samples", 30)[
        "circuits"
    ]
    assert circuit["trained"]["checkpoints"]
    options = ["--backend", "fake_manila", "--pairs", 4, "--out", tmp_path / "job"]
    result = run("hardware", "run", tmp_path / "run", world.data, *options)
    assert result["pairs"] == 4
    assert result["expectation_rmse"] < 0.2


def test_a_photo_in_an_earlier_pictures_place_is_neither_skipped_nor_replaced(world, tmp_path):
    command = ["predict", world.root / "predcls", "--detector", world.detector]
    run(*command, world.photo, "--out", tmp_path)
    photo = shutil.copy(world.photo, tmp_path / world.photo.name)
    assert [graph["source"] for graph in run(*command, tmp_path)["graphs"]] == [str(photo)]
    with pytest.raises(FileExistsError, match="would replace"):
        run(*command, world.photo, "--out", tmp_path)
    assert photo.read_bytes() == world.photo.read_bytes()


def test_a_label_out_of_range_is_named_with_its_file_before_any_output(world, tmp_path):
    scenes = {"good": GIVEN, "bad": GIVEN | {"labels": [1, 999]}}
    (file := tmp_path / "scenes.json").write_text(json.dumps(scenes))
    with pytest.raises(ValueError, match="bad: box 1 has label 999"):
        run("predict", world.root / "predcls", file, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_link_in_a_folder_of_photos_is_followed(world, tmp_path):
    (tmp_path / "holiday.png").symlink_to(world.photo)
    options = "--detector", world.detector, "--out", tmp_path / "out"
    run("predict", world.root / "predcls", tmp_path, *options)
    assert (tmp_path / "out" / "holiday.json").is_file()


def test_a_graph_is_drawn_on_the_photo_the_way_up_that_its_boxes_are(world, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (160, 120)).save(photo := tmp_path / "phone.jpg", exif=exif)
    model = qphead.load(world.root / "predcls", detector=world.detector)
    for given, shape in (({}, (160, 120, 3)), (GIVEN, (120, 160, 3))):
        figure = model.named(model.predict(photo, **given)).draw(photo)
        assert figure.axes[0].images[0].get_array().shape == shape
