import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sgg_backbone import DataError, SceneGraph, Scenes
from sgg_backbone.data.stored import StoredRows
from sgg_backbone.features import Vision, extractors
from sgg_backbone.features.extractors import Extractor
from sgg_backbone.photos import read_photo
from tests.tiny_vision import painted_dataset, save_detector, save_extractor


@pytest.fixture(scope="module")
def extractor(tmp_path_factory):
    return save_extractor(tmp_path_factory.mktemp("extractor"))


@pytest.fixture
def scenes(tmp_path, monkeypatch):
    monkeypatch.setenv("QPHEAD_CACHE", str(tmp_path / "cache"))
    return painted_dataset(tmp_path, 12).split("train")


def test_an_interrupted_store_resumes_to_the_same_bytes(extractor, scenes, monkeypatch):
    whole = Vision(extractor)
    whole.describe(scenes)
    (store,) = whole.stores
    expected = {file.name: file.read_bytes() for file in store.iterdir()}
    shutil.rmtree(store)

    describe, calls = Extractor.describe, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return describe(*arguments)

    monkeypatch.setattr(Extractor, "describe", interrupted)
    with pytest.raises(KeyboardInterrupt):
        whole.describe(scenes)
    assert json.loads((store / "store.json").read_text())["done"] == 3
    whole.describe(scenes)
    assert len(calls) == len(scenes) + 1
    assert {file.name: file.read_bytes() for file in store.iterdir()} == expected


def test_a_finished_store_needs_no_network_and_stays_on_disk(extractor, scenes, monkeypatch):
    first = Vision(extractor).describe(scenes)
    monkeypatch.delattr(extractors, "load_extractor")
    chosen = Vision(extractor).describe(scenes).select([3, 1]).select([1])
    assert isinstance(chosen.features, StoredRows)
    np.testing.assert_array_equal(chosen.features, first.features[slice(*first.box_offsets[1:3])])
    np.testing.assert_array_equal(chosen.maps[0], first.maps[1])


def test_boxes_are_scaled_to_the_photos_pixels(extractor, scenes):
    vision, first = Vision(extractor), scenes.select([0])
    stored = vision.describe(first)
    in_pixels = replace(first, boxes=first.boxes / 4)
    direct = vision.describe_photo(read_photo(first.photos[0], 64), in_pixels)
    np.testing.assert_allclose(stored.features, direct.features, atol=2e-3)


def test_other_boxes_or_photos_get_another_store(extractor, scenes):
    vision = Vision(extractor)
    vision.describe(scenes)
    vision.describe(replace(scenes, labels=scenes.labels[::-1]))
    vision.describe(replace(scenes, boxes=scenes.boxes + 1))
    Image.new("RGB", (160, 120)).save(scenes.photos[0])
    vision.describe(scenes)
    assert [vision.stores.index(store) for store in vision.stores] == [0, 0, 2, 3]


def test_other_weights_are_refused(extractor, scenes, tmp_path):
    signature = Vision(extractor).extractor.signature
    with pytest.raises(DataError, match="weights differ"):
        Vision(save_extractor(tmp_path / "other", seed=1), signature=signature).describe(scenes)


def test_bad_photos_of_all_splits_are_named_before_any_work(extractor, scenes, tmp_path):
    scenes.photos[2].unlink()
    scenes.photos[3].write_text("broken")
    vision, splits = Vision(extractor), [scenes.select(part) for part in ([0], [2], [3])]
    vision.expect(*splits)
    with pytest.raises(DataError, match=r"(?s)train-2.png.*train-3.png"):
        vision.describe(splits[0])
    assert not (tmp_path / "cache").exists()


def test_detections_are_the_libraries_own_in_the_annotations_coordinates(scenes, tmp_path):
    vision = Vision(detector=save_detector(tmp_path / "detector", "dog"))
    found = vision.detect(scenes.select([0]))[0]
    detector = vision.detector
    with torch.no_grad():
        outputs = detector.network(detector.prepare(read_photo(scenes.photos[0], 200)))
    (expected,) = detector.processor.post_process_object_detection(
        outputs, 0, [scenes.sizes[0, ::-1].tolist()]
    )
    limits = np.tile(scenes.sizes[0], 2)
    np.testing.assert_allclose(found.boxes, expected["boxes"].numpy().clip(0, limits), atol=0.01)
    assert found.names.tolist() == ["dog"] * 6


def test_a_stored_store_of_the_first_format_is_found_and_read(tmp_path, monkeypatch):
    """The store was made once by a tiny random network. Never write it anew."""
    stored = Path(__file__).with_name("format_1")
    monkeypatch.setenv("QPHEAD_CACHE", str(shutil.copytree(stored, tmp_path / "cache")))
    monkeypatch.delattr(extractors, "load_extractor")
    Image.new("RGB", (8, 4), "red").save(photo := tmp_path / "red.bmp")
    os.utime(photo, (10**9, 10**9))
    graph = SceneGraph([[0, 0, 4, 4], [2, 1, 8, 3]], [1, 2], [])
    scenes = Vision("tiny/network@64").describe(Scenes.from_graphs([graph], photos=[photo]))
    assert scenes.maps.shape == (1, 8, 8, 24)
    expected = json.loads((stored / "expected.json").read_text())
    assert scenes.features[:, :4].tolist() == expected
