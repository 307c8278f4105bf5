import json

import pytest
from PIL import ExifTags, Image

from sgg_backbone import DataError, load_dataset
from sgg_backbone.data import resplit, write_coco
from sgg_backbone.data.images.alignment import align_photos
from tests.sgg_backbone.data import samples

BOXES = [[10, 10, 90, 90], [100, 50, 200, 150]]


def listed(folder, size, boxes=BOXES):
    files = samples.coco([(boxes, [1, 2], [[0, 1, 1]])])
    files["train/_annotations.coco.json"]["images"][0].update(width=size[0], height=size[1])
    return samples.write(folder, files)


def save_photo(folder, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("RGB", (800, 600)).save(folder / "train" / "0.jpg", exif=exif)


def converted(source, out):
    write_coco(load_dataset(source), out)
    scenes = load_dataset(out).split("train")
    return scenes.sizes[0].tolist(), scenes.boxes.tolist()


@pytest.mark.parametrize("change", [lambda data: data, lambda data: resplit(data, (1, 0, 0))])
def test_a_photo_that_is_added_later_does_not_move_the_boxes(tmp_path, change):
    write_coco(change(load_dataset(listed(tmp_path / "a", (None, None)))), tmp_path / "b")
    content = json.loads((tmp_path / "b/train/_annotations.coco.json").read_text())
    assert content["images"] == [{"id": 1, "file_name": "0.jpg"}]
    save_photo(tmp_path / "b")
    assert converted(tmp_path / "b", tmp_path / "c") == ([800, 600], BOXES)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_the_upright_photo_stay_on_it(tmp_path, orientation):
    boxes = [[10, 10, 90, 90], [100, 300, 200, 390]]
    save_photo(listed(tmp_path / "a", (300, 400), boxes), orientation)
    doubled = [[2 * value for value in box] for box in boxes]
    assert converted(tmp_path / "a", tmp_path / "b") == ([600, 800], doubled)
    assert align_photos(load_dataset(tmp_path / "b").split("train")).upright.tolist() == [True]


def test_a_listed_raw_size_ignores_the_tag(tmp_path):
    save_photo(listed(tmp_path / "a", (800, 600)), 6)
    assert converted(tmp_path / "a", tmp_path / "b") == ([800, 600], BOXES)
    assert align_photos(load_dataset(tmp_path / "b").split("train")).upright.tolist() == [False]


@pytest.mark.parametrize("size", [(300, 400), (400, 400)])
def test_a_photo_of_another_shape_that_the_boxes_overrun_is_refused(tmp_path, size):
    save_photo(listed(tmp_path / "a", size, [[10, 10, 90, 90], [100, 300, 200, 390]]))
    with pytest.raises(DataError, match=f"0.jpg is 800 × 600, but is listed as {size[0]} × 400"):
        write_coco(load_dataset(tmp_path / "a"), tmp_path / "b")
    assert not (tmp_path / "b").exists()
