import pytest
from PIL import Image

from sgg_backbone import DataError, load_dataset
from sgg_backbone.data import resplit, write_coco
from sgg_backbone.io import photos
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


@pytest.mark.parametrize("reader", ["coco", "vrd"])
@pytest.mark.parametrize("name", ["../../private/0.jpg", "..\\..\\private\\0.JPG", "absolute"])
def test_a_name_cannot_leave_the_folder(tmp_path, private, monkeypatch, reader, name):
    folder = naming(tmp_path / "data", reader, str(private) if name == "absolute" else name)
    monkeypatch.delattr(photos, "_opened")
    with pytest.raises(DataError, match=f"(?s)must lie inside {folder}.*{private}"):
        load_dataset(folder)


@pytest.mark.parametrize("link", ["file", "folder"])
@pytest.mark.parametrize("reader", ["coco", "vrd", "visual_genome", "vg150"])
def test_a_link_cannot_either_until_the_user_names_its_target(
    tmp_path, private, monkeypatch, reader, link
):
    folder = tmp_path / "data"
    if reader == "vg150":
        samples.write_vg150(folder, samples.vg150_tables())
        sizes = [{"image_id": i, "width": 320, "height": 240} for i in range(3)]
        samples.save(folder / "image_data.json", sizes)
    else:
        samples.write(folder, samples.coco(name="a.json") if reader == "coco" else {})
        samples.write(folder, {} if reader == "coco" else getattr(samples, reader)())
    if link == "file":
        (folder / "images").mkdir()
        (folder / "images" / "0.jpg").symlink_to(private)
    else:
        (folder / "images").symlink_to(private.parent)
    with pytest.raises(DataError, match=f"(?s)QPHEAD_DATA_FOLDERS.*{private}"):
        load_dataset(folder)
    monkeypatch.setenv("QPHEAD_DATA_FOLDERS", str(private.parent))
    assert load_dataset(folder).split("train").photos[0].resolve() == private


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
