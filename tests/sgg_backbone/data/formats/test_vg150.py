import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sgg_backbone import DataError, load_dataset
from sgg_backbone.data import inspect_dataset, write_coco
from tests.sgg_backbone.data.samples import IMAGES, as_lists, save, vg150_tables, write_vg150


def listing(ids, width=512, height=256):
    return [{"image_id": id_, "width": width, "height": height} for id_ in ids]


def test_reads_centred_boxes_global_indices_and_empty_images(tmp_path):
    dataset = load_dataset(write_vg150(tmp_path, vg150_tables() | {"split": [0, 0, 2]}))
    assert as_lists(dataset.split("train")) == IMAGES[:2]
    assert as_lists(dataset.split("test")) == IMAGES[2:]
    assert dataset.vocabulary.classes[1:] == ("person", "café table", "hat")


def test_validation_is_the_first_5000_training_images_with_relations(tmp_path):
    splits = load_dataset(write_vg150(tmp_path, vg150_tables(IMAGES[1:] * 10_000))).splits
    assert splits["val"].names == tuple(f"row {row}" for row in range(1, 10_000, 2))
    assert len(splits["train"]) == 15_000


@pytest.mark.parametrize("ids", [[1591, 1593, 4618], [1591, 1592, 1593, 1722, 4616, 4617, 4618]])
def test_rows_line_up_with_photos_in_both_folders(tmp_path, ids):
    save(tmp_path / "image_data.json", listing(ids))
    photos = [
        tmp_path / name for name in ("VG_100K/1591.jpg", "VG_100K/1593.jpg", "VG_100K_2/4618.jpg")
    ]
    for photo in photos:
        photo.parent.mkdir(exist_ok=True)
        photo.touch()
    scenes = load_dataset(write_vg150(tmp_path, vg150_tables())).split("train")
    assert list(scenes.photos) == photos
    assert scenes.sizes.tolist() == [[1024, 512]] * 3


def test_a_list_of_another_length_is_refused(tmp_path):
    save(tmp_path / "image_data.json", listing([1, 2, 3, 4]))
    with pytest.raises(DataError, match=r"lists 4 images.*3 rows"):
        load_dataset(write_vg150(tmp_path, vg150_tables()))


def test_the_photo_corrects_a_wrong_size_and_export_is_in_its_pixels(tmp_path):
    source = tmp_path / "vg"
    save(source / "image_data.json", listing([1, 2, 3], width=100, height=500))
    (source / "VG_100K").mkdir()
    Image.new("RGB", (512, 128)).save(source / "VG_100K" / "1.jpg")
    dataset = load_dataset(write_vg150(source, vg150_tables()))
    assert dataset.split("train").sizes[0].tolist() == [1024, 256]
    assert [photo.name for photo in write_coco(dataset, tmp_path / "out")] == ["2.jpg", "3.jpg"]
    copy = load_dataset(tmp_path / "out").split("train")
    assert (copy[0].boxes * 2).tolist() == IMAGES[0][0]
    assert copy.sizes[0].tolist() == [512, 128]


@pytest.mark.parametrize(
    ("key", "row", "value", "message"),
    [
        ("relationships", 2, 0, "'row 2', relation 0 joins boxes"),
        ("labels", 4, 4, "'row 2', box 1 has label 4"),
        ("labels", 4, 0, "'row 2', box 1 has label 0"),
        ("predicates", 1, 3, "'row 0', relation 1 has predicate 3"),
        ("boxes_1024", 3, np.nan, "'row 2', box 0 is not finite"),
        ("img_to_last_box", 2, 5, "span 3 to 5 of 5 rows"),
        ("img_to_first_box", 2, 0, "two images"),
        ("split", 1, 7, r"split\[1\] is 7"),
    ],
)
def test_errors_name_the_record(tmp_path, key, row, value, message):
    tables = vg150_tables()
    tables[key][row] = value
    with pytest.raises(DataError, match=f"h5.*{message}"):
        load_dataset(write_vg150(tmp_path, tables))


def test_broken_files(tmp_path):
    file = write_vg150(tmp_path, vg150_tables()) / "VG-SGG-with-attri.h5"
    (tmp_path / "VG-SGG-dicts-with-attri.json").unlink()
    with pytest.raises(DataError, match="needs one dictionary"):
        load_dataset(file)
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(DataError, match="cut off"):
        load_dataset(file)
    write_vg150(tmp_path, vg150_tables() | {"labels": h5py.ExternalLink("other.h5", "labels")})
    with pytest.raises(DataError, match="needs the table 'labels'"):
        load_dataset(file)


@settings(max_examples=100)
@given(
    key=st.sampled_from(sorted(vg150_tables())),
    row=st.integers(0, 2),
    value=st.sampled_from([-1, 0, 1, 3, 0.5, 2**40, 1e39, np.inf, np.nan, "cut", "text", "scalar"]),
)
def test_any_damage_gives_all_rows_or_names_the_file(tmp_path_factory, key, row, value):
    tables = {name: table.astype(float) for name, table in vg150_tables().items()}
    if isinstance(value, str):
        tables[key] = {"cut": tables[key][:row], "text": [b"a"] * 3, "scalar": 1}[value]
    else:
        tables[key][row] = value
    try:
        outcome = inspect_dataset(load_dataset(write_vg150(tmp_path_factory.mktemp("vg"), tables)))
    except DataError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert "VG-SGG-with-attri.h5" in outcome
    else:
        assert sum(split["boxes"] for split in outcome["splits"].values()) == 5
        assert sum(split["relations"] for split in outcome["splits"].values()) == 3


def test_a_table_past_the_limit_is_refused_unread(tmp_path):
    with h5py.File(write_vg150(tmp_path, vg150_tables()) / "VG-SGG-with-attri.h5", "a") as file:
        del file["labels"]
        file.create_dataset("labels", (10**12, 1), "i4", chunks=(1024, 1))
    with pytest.raises(DataError, match=r"'labels'.*past the limit"):
        load_dataset(tmp_path)
