import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgg_backbone import DataError, load_dataset
from sgg_backbone.data import inspect_dataset, write_coco
from sgg_backbone.graphs import box_iou
from tests.sgg_backbone.data.samples import IMAGES, as_lists, save, vg150_tables, write_vg150


def write_npz(folder, **changes):
    folder.mkdir(exist_ok=True)
    for number, (_, labels, relations) in enumerate(IMAGES, 1):
        rows = np.array(relations, float).reshape(-1, 3)
        features = np.outer(labels, np.ones(4)) + number / 8
        arrays = {
            "features": features,
            "obj_labels": labels,
            "rel_pairs": rows[:, :2],
            "rel_labels": rows[:, 2],
        } | (changes if number == 3 else {})
        np.savez_compressed(folder / f"{number}.npz", **arrays)
    return folder


def test_reads_features_with_placeholder_boxes(tmp_path):
    dataset = load_dataset(write_npz(tmp_path / "npz"))
    scenes = dataset.split("train")
    assert [(g.labels.tolist(), g.relations.tolist()) for g in scenes] == [i[1:] for i in IMAGES]
    assert scenes.features[:, 0].tolist() == [1.125, 3.125, 2.125, 2.375, 1.375]
    assert scenes.select([2]).features.shape == (2, 4)
    assert (box_iou(scenes[0].boxes, scenes[0].boxes) == np.eye(3)).all()
    assert dataset.vocabulary.predicates[1:] == ("predicate 1", "predicate 2")
    with pytest.raises(DataError, match="no boxes"):
        write_coco(dataset, tmp_path / "out")


def test_names_and_splits_come_from_vg150_beside_the_folder(tmp_path):
    write_vg150(tmp_path, vg150_tables() | {"split": [0, 0, 2]})
    save(
        tmp_path / "image_data.json", [{"image_id": i, "width": 9, "height": 9} for i in (1, 2, 3)]
    )
    dataset = load_dataset(write_npz(tmp_path / "npz"))
    assert {name: s.names for name, s in dataset.splits.items()} == {
        "train": ("1", "2"),
        "test": ("3",),
    }
    assert dataset.vocabulary.classes[1] == "person"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": np.ones((2, 5))}, r"features must have shape \[2, 4\], but has \[2, 5\]"),
        ({"features": np.full((2, 4), np.nan)}, "box 0 are not finite"),
        ({"obj_labels": np.array([{}, {}])}, "plain arrays"),
        ({"rel_pairs": [[0, 2]]}, "relation 0 joins boxes"),
        ({"boxes": np.ones((2, 5))}, r"boxes must have shape \[2, 4\]"),
        ({"boxes": np.ones((2, 4))}, r"has an array of boxes, but .*1\.npz has none"),
        ({"bboxes": np.ones((2, 4))}, "named 'boxes'.*has 'bboxes'"),
    ],
)
def test_errors_name_the_file(tmp_path, changes, message):
    with pytest.raises(DataError, match=f"3.npz.*{message}"):
        load_dataset(write_npz(tmp_path / "npz", **changes))


@settings(max_examples=60)
@given(place=st.integers(0, 2000), byte=st.none() | st.integers(0, 255))
def test_damaged_bytes_give_the_same_scenes_or_name_the_file(tmp_path_factory, place, byte):
    file = write_npz(tmp_path_factory.mktemp("npz") / "files") / "3.npz"
    content = file.read_bytes()
    place %= len(content)
    file.write_bytes(
        content[:place] + (b"" if byte is None else bytes([byte]) + content[place + 1 :])
    )
    try:
        outcome = load_dataset(file).split("train")[0].relations.tolist()
    except DataError as error:
        outcome = str(error)
    assert outcome == IMAGES[2][2] or "3.npz" in outcome


@pytest.mark.parametrize("shape", ["(10000000000000, 4)", "(2, 4"])
def test_a_false_header_names_the_file(tmp_path, shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    with zipfile.ZipFile(tmp_path / "1.npz", "w") as archive:
        archive.writestr("features.npy", b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header)
    with pytest.raises(DataError, match=r"1\.npz"):
        load_dataset(tmp_path)


def test_boxes_are_read_and_survive_conversion_with_the_features(tmp_path):
    folder = write_npz(tmp_path / "npz")
    for number, (boxes, _, _) in enumerate(IMAGES, 1):
        np.savez(file := folder / f"{number}.npz", **dict(np.load(file)), boxes=boxes)
    dataset = load_dataset(folder)
    write_coco(dataset, tmp_path / "out")
    for scenes in (dataset.split("train"), load_dataset(tmp_path / "out").split("train")):
        assert scenes.has_boxes
        assert as_lists(scenes) == IMAGES
        assert scenes.features[:, 0].tolist() == [1.125, 3.125, 2.125, 2.375, 1.375]


def test_any_other_array_is_named(tmp_path, caplog):
    dataset = load_dataset(write_npz(tmp_path / "npz", attributes=[1, 2]))
    assert "'attributes' are not used" in caplog.text
    (suspect,) = inspect_dataset(dataset)["suspects"]
    assert suspect["problem"] == "arrays that are named 'attributes', left out"
