import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sgg_backbone import DataError, Scenes, load_dataset, synthetic_dataset
from sgg_backbone.data import write_coco
from sgg_backbone.io.files import safe_name, staged_folder
from tests.sgg_backbone.data.samples import as_lists


def test_round_trip_leaves_only_the_folder(tmp_path):
    dataset = synthetic_dataset(20)
    assert write_coco(dataset, tmp_path / "out") == []
    copy = load_dataset(tmp_path / "out")
    assert copy.vocabulary == dataset.vocabulary
    for name, scenes in dataset.splits.items():
        assert as_lists(copy.split(name)) == as_lists(scenes)
        assert copy.split(name).names == scenes.names
        assert (copy.split(name).sizes == scenes.sizes).all()
    with pytest.raises(DataError, match="already exists"):
        write_coco(dataset, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_photos_stay_inside_the_folder(tmp_path):
    Image.new("RGB", (640, 480)).save(photo := tmp_path / "photo.png")
    dataset = synthetic_dataset(5)
    names = ("../../a.png", str(tmp_path / "A.png"), "_annotations.coco.json")
    train = replace(dataset.split("train"), names=names, photos=(photo,) * 3)
    write_coco(replace(dataset, splits={"train": train}), tmp_path / "out")
    photos = load_dataset(tmp_path / "out").split("train").photos
    assert {path.parent for path in photos} == {tmp_path / "out" / "train"}
    assert [path.read_bytes() for path in set(photos)] == [photo.read_bytes()] * 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "photo.png"]


@given(st.lists(st.text() | st.sampled_from(["..", "a", "A", "c:\\a", "é" * 300])))
def test_safe_names_are_plain_and_distinct(names):
    taken = set()
    safe = [safe_name(name, taken) for name in names]
    assert len({name.casefold() for name in safe}) == len(names)
    assert all(
        0 < len(n.encode()) < 255 and n[0] != "." and not set(n) & set("/\\:\0") for n in safe
    )


def test_a_second_writer_is_refused(tmp_path):
    with staged_folder(tmp_path / "out", "convert", resume=False) as staging:
        (staging / "first").touch()
        with pytest.raises(DataError, match="Another process"):
            write_coco(synthetic_dataset(3), tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["first"]


def test_copied_photos_have_a_photos_extension(tmp_path):
    photos = [tmp_path / name for name in ("a.jpg", "b.PNG", "no extension")]
    for photo, kind in zip(photos, ("JPEG", "PNG", "PNG"), strict=True):
        Image.new("RGB", (640, 480)).save(photo, kind)
    dataset = synthetic_dataset(5)
    train = Scenes.from_graphs(dataset.split("train"), photos=photos)
    write_coco(replace(dataset, splits={"train": train}), tmp_path / "out")
    copies = load_dataset(tmp_path / "out").split("train").photos
    assert [path.name for path in copies] == ["0.jpg", "1.PNG", "2.png"]
    assert [path.read_bytes() for path in copies] == [path.read_bytes() for path in photos]


def test_features_and_maps_are_written_and_follow_their_records(tmp_path):
    dataset, random = synthetic_dataset(5), np.random.default_rng(0)
    train = dataset.split("train")
    features, maps = random.random((len(train.boxes), 3)), random.random((3, 2, 2, 3))
    train = replace(train, features=features, maps=maps.astype(np.float16))
    write_coco(replace(dataset, splits={"train": train}), tmp_path / "out")
    file = tmp_path / "out" / "train" / "_annotations.coco.json"
    content = json.loads(file.read_text())
    file.write_text(json.dumps(content | {"images": content["images"][::-1]}))
    copy, expected = load_dataset(tmp_path / "out").split("train"), train.select([2, 1, 0])
    np.testing.assert_array_equal(copy.features, expected.features)
    np.testing.assert_array_equal(copy.maps, expected.maps)
    content["annotations"][1]["feature_row"] = 999
    file.write_text(json.dumps(content))
    with pytest.raises(DataError, match="id 2 has feature_row 999"):
        load_dataset(tmp_path / "out")
    file.with_name("_features.npy").unlink()
    with pytest.raises(DataError, match=r"need .*_features\.npy"):
        load_dataset(tmp_path / "out")
