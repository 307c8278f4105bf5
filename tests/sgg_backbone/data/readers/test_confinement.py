from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sgg_backbone import DataError, load_dataset, synthetic_dataset
from sgg_backbone.data import inspect_dataset, resplit, write_coco
from sgg_backbone.features.vision import Vision
from tests.sgg_backbone.data import samples

COCO, VRD = "train/_annotations.coco.json", "annotations_train.json"


@pytest.fixture
def private(tmp_path):
    (tmp_path / "private").mkdir()
    Image.new("RGB", (320, 240)).save(photo := tmp_path / "private" / "0.jpg")
    return photo


def naming(folder, reader, name):
    if reader == "coco":
        files = samples.coco()
        files[COCO]["images"][0].update(file_name=name, width=None)
    else:
        files = samples.vrd()
        files[VRD][name] = files[VRD].pop("0.jpg")
    (samples.write(folder, files) / "images").mkdir()
    return folder


def check_blocked(folder, private, tmp_path):
    """The annotations load and are inspected, but whatever needs the photo refuses."""
    dataset = load_dataset(folder)
    assert private not in [photo.resolve() for photo in dataset.split("train").photos]
    suspects = {each["problem"]: each["records"] for each in inspect_dataset(dataset)["suspects"]}
    assert suspects["photo outside the data's folders"] == [repr(str(private))]
    refusal = f"(?s)must lie inside.*QPHEAD_DATA_FOLDERS.*{private}"
    with pytest.raises(DataError, match=refusal):
        write_coco(resplit(dataset, (1, 0, 0)), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(DataError, match=refusal):
        Vision().describe(dataset.split("train"))


@pytest.mark.parametrize("reader", ["coco", "vrd"])
@pytest.mark.parametrize("name", ["../../private/0.jpg", "..\\..\\private\\0.JPG", "absolute"])
def test_a_name_cannot_leave_the_folder(tmp_path, private, monkeypatch, reader, name):
    folder = naming(tmp_path / "data", reader, str(private) if name == "absolute" else name)
    monkeypatch.setattr(Image, "open", lambda *_: pytest.fail("A photo was opened."))
    check_blocked(folder, private, tmp_path)


def annotations(folder, reader):
    if reader == "vg150":
        samples.write_vg150(folder, samples.vg150_tables())
        sizes = [{"image_id": i, "width": 320, "height": 240} for i in range(3)]
        samples.save(folder / "image_data.json", sizes)
    else:
        samples.write(folder, samples.coco(name="a.json") if reader == "coco" else {})
        samples.write(folder, {} if reader == "coco" else getattr(samples, reader)())
    return folder


@pytest.mark.parametrize("linked_folder", [False, True])
@pytest.mark.parametrize("reader", ["coco", "vrd", "visual_genome", "vg150"])
def test_a_file_link_cannot_either_until_the_user_names_its_target(
    tmp_path, private, monkeypatch, reader, linked_folder
):
    folder = annotations(tmp_path / "data", reader)
    (disk := tmp_path / "disk" if linked_folder else folder / "images").mkdir()
    (disk / "0.jpg").symlink_to(private)
    if linked_folder:
        (folder / "images").symlink_to(disk)
    check_blocked(folder, private, tmp_path)
    monkeypatch.setenv("QPHEAD_DATA_FOLDERS", str(private.parent))
    assert load_dataset(folder).split("train").photos[0].resolve() == private


@pytest.mark.parametrize(
    ("reader", "place"),
    [
        *((reader, "images") for reader in ("coco", "vrd", "visual_genome", "vg150")),
        ("coco", "train"),
        ("vrd", "sg_train_images"),
        ("vrd", "sg_dataset/sg_train_images"),
        ("visual_genome", "VG_100K_2"),
        ("vg150", "images/VG_100K"),
    ],
)
def test_a_photo_folder_may_be_a_link(tmp_path, private, reader, place):
    link = annotations(tmp_path / "data", reader) / place
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(private.parent)
    write_coco(load_dataset(tmp_path / "data"), tmp_path / "out")
    assert (tmp_path / "out" / "train" / "0.jpg").read_bytes() == private.read_bytes()


def test_a_name_cannot_leave_a_linked_photo_folder(tmp_path, private):
    folder = naming(tmp_path / "data", "coco", "../private/0.jpg")
    (tmp_path / "disk").mkdir()
    (folder / "train" / "images").symlink_to(tmp_path / "disk")
    check_blocked(folder, private, tmp_path)


def test_a_splits_folder_may_be_a_link_with_its_features(tmp_path):
    scenes = (dataset := synthetic_dataset(10)).split("train")
    scenes = replace(scenes, features=np.ones((len(scenes.boxes), 3)))
    write_coco(replace(dataset, splits={"train": scenes}), tmp_path / "disk")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "train").symlink_to(tmp_path / "disk" / "train")
    assert load_dataset(tmp_path / "data").split("train").features.shape == scenes.features.shape


def test_paths_may_wander_inside_the_folder_which_may_itself_be_a_link(tmp_path, private):
    folder = naming(tmp_path / "data", "coco", "../images/0.jpg")
    private.rename(folder / "images" / "0.jpg")
    (tmp_path / "link").symlink_to(folder)
    assert load_dataset(tmp_path / "link").split("train").photos[0].is_file()


def test_vrds_published_photo_folder_lies_beside_its_annotations(tmp_path, private):
    (tmp_path / "sg_dataset").mkdir()
    private.parent.rename(tmp_path / "sg_dataset" / "sg_train_images")
    folder = samples.write(tmp_path / "json_dataset", samples.vrd())
    assert load_dataset(folder).split("train").photos[0].is_file()


def test_a_split_with_no_photos_gets_none_from_the_working_folder(tmp_path, private, monkeypatch):
    files = samples.coco() | samples.coco(name="test/a.json")
    files["test/a.json"]["images"][0]["file_name"] = "private/0.jpg"
    folder = samples.write(tmp_path / "data", files)
    Image.new("RGB", (320, 240)).save(folder / "train" / "1.jpg")
    monkeypatch.chdir(tmp_path)
    write_coco(resplit(load_dataset(folder), (1, 0, 0)), tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").rglob("*.jpg")] == ["1.jpg"]
