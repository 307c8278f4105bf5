import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sgg_backbone import DataError, SceneGraph, Scenes
from sgg_backbone.features.detection_files import detections_for, entries_for, read_detections
from tests.sgg_backbone.data.samples import JUNK, places, put

ENTRY = {"boxes": [[10, 20, 40, 60]], "labels": ["dog"], "scores": [0.5]}
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
    "categories": [{"id": 0, "name": "dog"}],
    "annotations": [{"image_id": "7", "category_id": 0, "bbox": [10, 20, 30, 40], "score": 0.5}],
}


def read(folder, content, encoding="utf-8"):
    (folder / "found.json").write_text(json.dumps(content), encoding=encoding)
    return read_detections(folder / "found.json")


def test_both_forms_agree(tmp_path):
    plain = read(tmp_path, {"a.jpg": ENTRY, "b.jpg": {"boxes": []}}, "utf-16")
    assert plain == read(tmp_path, COCO, "utf-8-sig")
    assert plain["a.jpg"].model_dump(mode="json") == ENTRY


def test_a_photo_takes_the_entry_that_fits_its_path_best(tmp_path):
    keys = ["train\\A.JPG", "/elsewhere/test/a.jpg", "b"]
    listed = read(tmp_path, {key: ENTRY | {"labels": [key]} for key in keys})
    photos = [Path("data/train/a.jpg"), Path("data/test/a.jpg"), Path("b.png")]
    assert [entry.labels[0] for entry in entries_for(photos, listed, "file")] == keys
    with pytest.raises(DataError, match=r"(?s)for 2:.*a.jpg could be.*c.jpg"):
        entries_for([Path("val/a.jpg"), Path("c.jpg")], listed, "file")


def test_pixels_become_the_annotations_coordinates(tmp_path):
    Image.new("L", (100, 50)).save(tmp_path / "a.jpg")
    scenes = Scenes.from_graphs(
        [SceneGraph([], [], [])], [[1024, 512]], photos=[tmp_path / "a.jpg"]
    )
    (found,) = detections_for(scenes, read(tmp_path, COCO), "file")
    assert found.boxes[0] == pytest.approx([102.4, 204.8, 409.6, 614.4])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (COCO["annotations"], "names no photos"),
        (COCO | {"images": []}, "unlisted"),
        (COCO | {"categories": [{"id": 0, "name": n} for n in "ab"]}, "repeats the id 0"),
        ({"a.jpg": ENTRY | {"scores": [50]}}, "a.jpg: scores"),
        ({"a.jpg": ENTRY | {"labels": []}}, "as many labels"),
        ({"boxes": [[9, 9, 1, 1]]}, "negative width"),
        ({"boxes": [[0, 0, 1, float("nan")]]}, "finite"),
    ],
)
def test_faults_are_named(tmp_path, content, cause):
    with pytest.raises(DataError, match=f"found.json.*{cause}"):
        read(tmp_path, content)


def test_names_match_however_they_are_spelt(tmp_path):
    listed = read(
        tmp_path, {" CAFE\u0301.JPG": {"boxes": [[0] * 4] * 2, "labels": ["Dog ", "dog"]}}
    )
    (entry,) = entries_for([Path("café.jpg")], listed, "file")
    assert entry.detections().names.tolist() == ["dog", "dog"]


def test_only_copies_of_one_photo_share_an_entry(tmp_path):
    photos = [tmp_path / split / "1.jpg" for split in ("train", "test")]
    for photo in photos:
        photo.parent.mkdir()
        photo.write_text("same")
    listed = read(tmp_path, {"1.jpg": ENTRY})
    assert len(entries_for(photos, listed, "file")) == 2
    photos[1].write_text("another")
    with pytest.raises(DataError, match=r"test/1.jpg would share 1.jpg with .*train/1.jpg"):
        entries_for(photos, listed, "file")


def test_thousands_of_folders_may_use_one_name(tmp_path):
    keys = [f"video {number}/1.jpg" for number in range(3000)]
    listed = read(tmp_path, {key: ENTRY | {"labels": [key]} for key in keys})
    assert [entry.labels[0] for entry in entries_for(list(map(Path, keys)), listed, "f")] == keys


@pytest.mark.parametrize("form", [{"a.jpg": ENTRY}, ENTRY, COCO])
@settings(max_examples=60)
@given(data=st.data())
def test_any_damage_gives_finite_boxes_or_names_the_file(tmp_path_factory, form, data):
    content = json.loads(json.dumps(form))
    put(
        content, data.draw(st.sampled_from(list(places(content)))), data.draw(st.sampled_from(JUNK))
    )
    try:
        listed = read(tmp_path_factory.getbasetemp(), content)
        outcome = all(abs(e.detections().boxes).sum() < float("inf") for e in listed.values())
    except DataError as error:
        outcome = str(error)
    assert outcome is True or "found.json" in outcome
