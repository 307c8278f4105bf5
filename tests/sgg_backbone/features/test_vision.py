import json
import resource
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from sgg_backbone import DataError, SceneGraph, Scenes
from sgg_backbone.data.stored import StoredRows
from sgg_backbone.features import Vision, extractors, store
from sgg_backbone.features.extractors import Extractor
from sgg_backbone.features.networks import IMAGENET
from sgg_backbone.features.vision import OnePhoto
from sgg_backbone.io.photos import read_photo
from tests.tiny_vision import painted_dataset, save_detector, save_extractor, tiny_classifier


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
    (folder,) = whole.stores
    expected = {file.name: file.read_bytes() for file in folder.iterdir()}
    shutil.rmtree(folder)

    describe, calls = Extractor.describe, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return describe(*arguments)

    monkeypatch.setattr(Extractor, "describe", interrupted)
    with pytest.raises(KeyboardInterrupt):
        whole.describe(scenes)
    assert json.loads((folder / "store.json").read_text())["done"] == 3
    whole.describe(scenes)
    assert len(calls) == len(scenes) + 1
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == expected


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
    direct = OnePhoto(vision, read_photo(first.photos[0], 64)).describe(in_pixels)
    np.testing.assert_allclose(stored.features, direct.features, atol=2e-3)


def test_other_boxes_or_photos_get_another_store(extractor, scenes):
    vision = Vision(extractor)
    vision.describe(scenes)
    vision.describe(replace(scenes, labels=scenes.labels[::-1]))
    vision.describe(replace(scenes, boxes=scenes.boxes + 1))
    Image.new("RGB", (160, 120)).save(scenes.photos[0])
    vision.describe(scenes)
    assert [vision.stores.index(store) for store in vision.stores] == [0, 0, 2, 3]


def test_a_copy_of_the_data_and_the_network_finds_the_store(extractor, scenes, tmp_path):
    first, folder = Vision(extractor), Path(extractor.removesuffix("@64"))
    first.describe(scenes)
    second = Vision(f"{shutil.copytree(folder, tmp_path / folder.name)}@64")
    copies = tuple(shutil.copyfile(p, p.with_name(f"copy of {p.name}")) for p in scenes.photos)
    second.describe(replace(scenes, photos=copies))
    assert second.stores == first.stores


def test_a_disk_that_fills_up_keeps_what_was_saved(extractor, scenes, monkeypatch):
    vision, describe = Vision(extractor), Extractor.describe
    expected = vision.describe(scenes).maps[:]
    shutil.rmtree(vision.stores[0])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def filling(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(3.5 * expected[0].nbytes), limits[1]))
        return describe(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Extractor, "describe", filling)
        patch.setattr(store, "_SAVE_SECONDS", 0)
        try:
            with pytest.raises(OSError, match="Make room"):
                vision.describe(scenes)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert json.loads((vision.stores[0] / "store.json").read_text())["done"] == 3
    np.testing.assert_array_equal(vision.describe(scenes).maps, expected)


def test_two_writers_do_the_work_once(extractor, scenes, monkeypatch, capsys):
    visions, describe, calls = [Vision(extractor), Vision(extractor)], Extractor.describe, []
    assert all(vision.extractor for vision in visions)

    def slow(*arguments):
        calls.append(time.sleep(0.03))
        return describe(*arguments)

    monkeypatch.setattr(Extractor, "describe", slow)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda vision: vision.describe(scenes), visions)
    assert len(calls) == len(scenes)
    np.testing.assert_array_equal(first.features, second.features)
    assert capsys.readouterr().err.count("Storing") == 1


@pytest.mark.parametrize(
    ("name", "content"), [("store.json", "[]"), ("store.json", "{"), ("maps.npy", "")]
)
def test_a_damaged_store_says_to_delete_it(extractor, scenes, name, content):
    vision = Vision(extractor)
    vision.describe(scenes)
    (vision.stores[0] / name).write_text(content)
    with pytest.raises(DataError, match="Delete it"):
        vision.describe(scenes)


@pytest.mark.parametrize("name", ["dinov2", "timm/resnet18", "torchvision/vgg16"])
def test_a_missing_extra_is_named_before_the_photos_are_decoded(scenes, monkeypatch, name):
    for module in ("transformers", "timm", "torchvision"):
        monkeypatch.setitem(sys.modules, module, None)
    scenes.photos[0].write_text("broken")
    for work in (Vision(name).describe, Vision(name).detect):
        with pytest.raises(OSError, match=r"pip install 'qphead\[vision\]'"):
            work(scenes)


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
    assert not (tmp_path / "cache" / "features").exists()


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
    (photo := tmp_path / "red.ppm").write_bytes(b"P6 8 4 255 " + b"\xff\0\0" * 32)
    graph = SceneGraph([[0, 0, 4, 4], [2, 1, 8, 3]], [1, 2], [])
    scenes = Vision("tiny/network@64").describe(Scenes.from_graphs([graph], photos=[photo]))
    assert scenes.maps.shape == (1, 8, 8, 24)
    expected = json.loads((stored / "expected.json").read_text())
    assert scenes.features[:, :4].tolist() == expected


def test_boxes_on_an_upright_photo_get_its_features_and_detections(extractor, scenes, tmp_path):
    upright, exif = scenes.select([0]), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with Image.open(upright.photos[0]) as photo:
        photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sideways.png", exif=exif)
    sideways = replace(upright, photos=(tmp_path / "sideways.png",))
    vision = Vision(extractor, save_detector(tmp_path / "detector", "dog"))
    np.testing.assert_array_equal(*(vision.describe(s).features for s in (sideways, upright)))
    np.testing.assert_array_equal(*(vision.detect(s)[0].boxes for s in (sideways, upright)))


def test_boxes_with_no_size_are_in_the_pixels_of_a_photo_added_later(extractor, scenes):
    graph = SceneGraph([[10, 10, 40, 40]], [1], [])
    later = replace(Scenes.from_graphs([graph]), photos=scenes.photos[:1])
    at_once = Scenes.from_graphs([graph], photos=scenes.photos[:1])
    vision = Vision(extractor)
    np.testing.assert_array_equal(*(vision.describe(s).features for s in (later, at_once)))


def test_a_store_with_imagenets_normalisation_serves_only_the_runs_that_had_it(scenes, monkeypatch):
    monkeypatch.setattr("torchvision.models.get_model", lambda *_, **__: tiny_classifier())
    name, load = "torchvision/efficientnet_v2_l@64", extractors.load_extractor
    with monkeypatch.context() as patch:
        patch.setattr(
            extractors, "load_extractor", lambda *a: replace(load(*a), normalisation=IMAGENET)
        )
        patch.setattr("sgg_backbone.features.vision._RENORMALISED", ())
        released = Vision(name)
        stored = released.describe(scenes).features[:]
    old_run, new_run = Vision(name, signature=released.signature), Vision(name)
    np.testing.assert_array_equal(old_run.describe(scenes).features, stored)
    assert not np.allclose(new_run.describe(scenes).features, stored, atol=0.01)
    assert old_run.stores == released.stores != new_run.stores
