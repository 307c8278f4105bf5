import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from sgg_backbone import DataError, SceneGraph, Scenes
from sgg_backbone.data.batches.batcher import Batcher
from sgg_backbone.features import ImageFeatures, Vision, write_features
from sgg_backbone.features.file_lookup import observe_file
from sgg_backbone.features.files.reader import FeatureFile

BOXES = np.array([[10, 20, 110, 220], [30, 10, 70, 40], [120, 90, 330, 200]], np.float32)
DETECTED = np.array([[0, 0, 40, 40], [10, 20, 110, 220], [11, 20, 110, 220]], np.float32)


def scenes_of(*boxes, names=None, related=True, sizes=(320, 240)):
    graphs = [SceneGraph(each, [1] * len(each), [[0, 1, 1]] * related) for each in boxes]
    names = names or [f"{i}.jpg" for i in range(len(boxes))]
    return Scenes.from_graphs(graphs, sizes and [sizes] * len(boxes), names=names)


def image(name="0.jpg", start=0, boxes=BOXES, **changes):
    """Each box's feature is its number, and a union's are those of its two boxes."""
    numbers = torch.arange(start, start + 6.0).half()
    unions = torch.cartesian_prod(numbers, numbers).view(6, 6, 2)
    detections = [0.2, 0.7, 0.9], ["hat", "man", "man"]
    all_boxes = np.vstack([boxes, DETECTED])
    plain = ImageFeatures(name, (320, 240), all_boxes, numbers[:, None], *detections, unions)
    return replace(plain, **changes)


def written(folder, *images, extractor="mine"):
    write_features(folder / "features.safetensors", images, extractor)
    return FeatureFile(folder / "features.safetensors")


def numbers(scenes):
    return scenes.features[:].ravel().tolist()


def test_detections_keep_their_own_features_after_nms(tmp_path):
    file = written(tmp_path, image("1.jpg", 10, scores=[0.2, 0.9, 0.7]), image())
    (tmp_path / "plain").touch()
    assert file.path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert isinstance(file.features.source, np.memmap)
    assert file.features.source.dtype == np.float16
    observed = observe_file(file, scenes_of(BOXES, BOXES[::-1]), max_detections=5)
    assert numbers(observed.annotated) == [0, 1, 2, 12, 11, 10]
    assert numbers(observed.detected.scenes) == [5, 3, 14, 13]
    assert observed.detected.names.tolist() == ["man", "hat"] * 2
    np.testing.assert_allclose(observed.detected.scenes.label_scores, [0.9, 0.2] * 2)
    np.testing.assert_array_equal(observed.detected.scenes.boxes, DETECTED[[2, 0, 1, 0]])


@settings(max_examples=10)
@given(kept=st.lists(st.booleans(), min_size=10, max_size=10))
def test_union_features_follow_their_boxes_through_any_selection(tmp_path_factory, kept):
    file = written(tmp_path_factory.mktemp("file"), image("1.jpg", 10), image())
    both = observe_file(file, scenes_of(BOXES, BOXES[::-1]), max_detections=5).both
    scenes = both.select_boxes(np.array(kept)).select([1, 0])
    batch = Batcher(scenes, unions=True).all_pairs(np.array([1, 0]))
    assert torch.equal(batch.union_features, batch.features[batch.pairs, 0])


@pytest.mark.parametrize("scale", [(1, 1), (2.5, 2.5), (1.85, 2.4)])
def test_boxes_may_be_resized_clipped_and_rounded_under_another_spelling(tmp_path, scale):
    own = image("photos\\0.PNG", boxes=BOXES.clip(0, 319)[[2, 0, 1]] - 0.5)
    own = replace(own, boxes=own.boxes * np.tile(scale, 2), size=np.multiply(own.size, scale))
    observed = observe_file(written(tmp_path, own), scenes_of(BOXES), max_detections=1)
    assert numbers(observed.annotated) == [1, 2, 0]
    np.testing.assert_array_equal(observed.annotated.boxes, BOXES)
    np.testing.assert_allclose(observed.detected.scenes.boxes, DETECTED[2:], rtol=1e-6)


def test_images_of_one_name_are_told_apart_by_their_boxes(tmp_path):
    file = written(tmp_path, image(), image(start=10, boxes=BOXES + 9), image(start=20))
    assert numbers(observe_file(file, scenes_of(BOXES + 9)).annotated) == [10, 11, 12]
    with pytest.raises(DataError, match="listed 2 times"):
        observe_file(file, scenes_of(BOXES))


def test_only_an_image_with_no_relations_may_be_absent(tmp_path):
    file = written(tmp_path, image("1.jpg"))
    observed = observe_file(file, scenes_of(BOXES, BOXES, related=False), max_detections=5)
    assert observed.both.box_counts.tolist() == [0, 5]
    with pytest.raises(DataError, match=r"'0\.jpg' is not listed"):
        observe_file(file, scenes_of(BOXES, BOXES))
    with pytest.raises(DataError, match="lacks some of the boxes"):
        observe_file(file, scenes_of(DETECTED, names=["1.jpg"]))


def test_another_extractors_file_is_refused(tmp_path):
    path = written(tmp_path, image()).path
    first = Vision(path)
    assert Vision(path, signature=first.file and first.signature).file.extractor == "mine"
    other = written(tmp_path / "other", image(), extractor="mine 2").path
    with pytest.raises(DataError, match="features of 'mine 2'"):
        _ = Vision(other, signature=first.signature).file


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": np.ones((6, 2))}, r"'1.jpg': features must have shape \[6, 1\]"),
        ({"features": np.full((6, 1), 1e6)}, "finite in float16"),
        ({"union_features": None}, "all images need union_features"),
        ({"labels": [1, 2, 3]}, "names of classes"),
        ({"scores": [1, 1]}, r"scores must have shape \[3\]"),
        ({"scores": [1, 1, 7]}, r"features.safetensors: scores\[5\]"),
        ({"size": (0, 5)}, "positive size"),
        ({"boxes": BOXES[:, ::-1]}, "'1.jpg', box 0.*negative"),
    ],
)
def test_a_bad_image_is_named_and_leaves_no_file(tmp_path, changes, message):
    with pytest.raises(DataError, match=message):
        written(tmp_path, image(), image("1.jpg", **changes))
    assert not list(tmp_path.iterdir())


def test_sizes_that_are_height_first_are_refused_early(tmp_path):
    images = (image(f"{i}.jpg", boxes=BOXES.clip(0, 320), size=(240, 320)) for i in range(200))
    with pytest.raises(DataError, match=r"a width and then a height.*'0.jpg'"):
        write_features(tmp_path / "a.safetensors", images, "mine")
    assert next(images).name == "100.jpg"
    assert not list(tmp_path.iterdir())


def test_frames_of_fixed_cameras_are_told_apart_by_their_folders(tmp_path):
    names = [f"video {i}/0001.jpg" for i in range(150)]
    file = written(tmp_path, *(image(f"/data/{name}", i) for i, name in enumerate(names)))
    observed = observe_file(file, scenes_of(*[BOXES] * 150, names=names))
    assert numbers(observed.annotated)[::3] == list(range(150))


def test_the_documented_arrays_written_by_hand_and_damaged(tmp_path):
    arrays = {"sizes": np.array([[320, 240]]), "box_counts": np.array([3]), "boxes": BOXES}
    arrays["features"] = np.arange(3.0)[:, None]
    notes = {"format": "qphead-features-1", "extractor": "mine", "images": json.dumps(["0.jpg"])}
    save_file(arrays, path := tmp_path / "a.safetensors", notes)
    assert numbers(observe_file(FeatureFile(path), scenes_of(BOXES)).annotated) == [0, 1, 2]
    with pytest.raises(DataError, match="SGDet needs detections"):
        observe_file(FeatureFile(path), scenes_of(BOXES), max_detections=5)
    with pytest.raises(DataError, match="must be a new file"):
        write_features(path, [image()], "mine")
    for number, (extra, metadata, message) in enumerate(
        [
            ({}, None, "give their folder"),
            ({}, notes | {"format": "qphead-features-2"}, "qphead-features-1"),
            ({"box_counts": np.array([4])}, notes, "add up to 3"),
            ({"unions": BOXES}, notes, "may have .*union_features"),
            ({"union_features": BOXES}, notes, r"shape \[9, n\]"),
        ]
    ):
        save_file(arrays | extra, damaged := tmp_path / f"{number}.safetensors", metadata)
        with pytest.raises(DataError, match=message):
            FeatureFile(damaged)
    damaged.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataError, match="not a whole safetensors file"):
        FeatureFile(damaged)
