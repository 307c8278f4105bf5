from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sgg_backbone import SceneGraph, Scenes, load_dataset, synthetic_dataset
from sgg_backbone.data.images.recognition import KnownImages

SCENES = synthetic_dataset(300).split("train")
FIRST_HALF = np.arange(len(SCENES)) < len(SCENES) // 2


def recognised(known, others, photos=False):
    return KnownImages.of(known, photos).recognise(KnownImages.of(others, photos))


def renamed(scenes):
    return replace(scenes, names=[f"new {i}.jpg" for i in range(len(scenes))])


def rescaled(scenes, places):
    factors = np.random.default_rng(0).uniform(0.6, 3, len(scenes))
    boxes = scenes.boxes * np.repeat(factors, scenes.box_counts)[:, None]
    return replace(scenes, boxes=boxes.round(places))


def reversed_boxes(scenes):
    order = np.lexsort([-np.arange(len(scenes.boxes)), np.repeat(range(210), scenes.box_counts)])
    return replace(scenes, boxes=scenes.boxes[order], labels=scenes.labels[order])


@pytest.mark.parametrize(
    "change",
    [
        renamed,
        lambda scenes: renamed(reversed_boxes(rescaled(scenes, 4))),
        lambda scenes: renamed(scenes.select_boxes(scenes.labels != 1)),
        lambda scenes: replace(rescaled(scenes, 0), names=[f"a/{n}.JPG" for n in scenes.names]),
    ],
    ids=["renamed", "rescaled and reordered", "a class cut", "rounded under the same name"],
)
def test_a_converted_image_is_recognised_and_no_other(change):
    changed = change(SCENES)
    expected = FIRST_HALF & (changed.box_counts > 1)
    assert (recognised(SCENES.select(FIRST_HALF), changed) == expected).all()
    assert (recognised(changed.select(FIRST_HALF), SCENES) == expected).all()


def test_equal_names_are_no_reason():
    first, second = (synthetic_dataset(1000, seed).split("train") for seed in (0, 1))
    assert first.names == second.names
    assert not recognised(first, second).any()


def frames(count, first=0, people=True, empty=(), features=False):
    """Return frames of a fixed camera: a table and a lamp, and perhaps a person anywhere."""
    graphs, rows = [], []
    for frame in range(first, first + count):
        rng, boxes = np.random.default_rng(frame), [[100, 300, 400, 450], [200, 200, 260, 310]]
        if people and frame not in empty:
            boxes.append(np.tile(rng.uniform(0, 400, 2), 2) + np.array([0, 0, 80, 200]))
        graphs.append(SceneGraph(boxes, range(1, len(boxes) + 1), [[1, 0, 1]]))
        rows.append(rng.normal(size=(len(boxes), 8)))
    names = [f"frame {first + i}.jpg" for i in range(count)]
    return Scenes.from_graphs(graphs, features=rows if features else None, names=names)


@pytest.mark.parametrize("same_names", [False, True])
@pytest.mark.parametrize("features", [False, True])
@pytest.mark.parametrize(
    ("known", "others"),
    [
        ({"empty": [0]}, {}),
        ({"empty": [0]}, {"empty": [101]}),
        ({"empty": [0]}, {"people": False}),
        ({"people": False}, {}),
        ({"people": False}, {"people": False}),
    ],
)
def test_a_fixed_cameras_other_frames_are_new(known, others, features, same_names):
    known, others = (
        frames(60, features=features, **known),
        frames(20, 100, features=features, **others),
    )
    others = replace(others, names=known.names[:20]) if same_names else others
    assert not recognised(known, others).any()


@pytest.mark.parametrize("change", [lambda s: s, renamed, lambda s: renamed(rescaled(s, 4))])
@pytest.mark.parametrize("kind", [{"empty": [0]}, {"people": False, "features": True}])
def test_a_fixed_cameras_own_frames_are_recognised(kind, change):
    found = recognised(frames(60, **kind), change(frames(20, 50, **kind)))
    assert found.tolist() == [True] * 10 + [False] * 10


def test_a_layout_that_a_few_frames_share_counts_under_the_same_name():
    video = replace(SCENES.select(np.arange(200) // 5), names=list(map(str, range(200))))
    assert recognised(video.select(slice(100)), video.select(slice(90, 110))).sum() == 10


def test_boxes_of_a_class_that_was_not_cut_may_be_missing_only_under_the_same_name():
    fewer = SCENES.select_boxes(~np.isin(np.arange(len(SCENES.boxes)), SCENES.box_offsets))
    assert (recognised(SCENES, fewer) == (fewer.box_counts > 1)).all()
    assert not recognised(SCENES, renamed(fewer)).any()


def test_other_features_tell_equal_layouts_apart_unless_they_are_close_or_the_name_is_equal():
    first, second = np.random.default_rng(0).normal(size=(2, len(SCENES.boxes), 32))
    known, other, close = (
        replace(SCENES, features=f) for f in (first, second, first + second / 20)
    )
    assert not recognised(known, renamed(other)).any()
    assert recognised(known, other).all()
    assert recognised(known, renamed(close)).all()
    assert recognised(known.without_boxes(), renamed(known)).all()


def test_another_photo_tells_equal_layouts_apart_but_a_resized_copy_does_not(tmp_path):
    photo = Image.radial_gradient("L")
    photo.save(tmp_path / "a.png")
    photo.resize((100, 100)).save(tmp_path / "copy.jpg", quality=50)
    Image.linear_gradient("L").save(tmp_path / "other.png")
    known = replace(SCENES.select([0]), photos=(tmp_path / "a.png",))
    others = replace(SCENES.select([0, 0]), photos=(tmp_path / "copy.jpg", tmp_path / "other.png"))
    assert recognised(known, renamed(others), photos=True).tolist() == [True, False]


def test_without_boxes_the_features_tell():
    features = np.random.default_rng(0).normal(size=(2, len(SCENES.boxes), 4))
    first, second = (replace(SCENES, features=each, has_boxes=False) for each in features)
    assert (recognised(first.select(FIRST_HALF), renamed(first)) == FIRST_HALF).all()
    assert not recognised(first, second).any()


def test_a_photo_is_recognised_under_new_annotations_unless_it_is_a_placeholder(tmp_path):
    photos = [tmp_path / f"{shade}.png" for shade in range(3)]
    for shade, photo in enumerate(photos):
        Image.new("L", (4, 4), shade).save(photo)
    known = replace(SCENES.select(slice(4)), photos=(photos[0], *[photos[1]] * 3))
    others = replace(SCENES.select(slice(4, 7)), photos=tuple(photos))
    assert recognised(known, others, photos=True).tolist() == [True, False, False]


def test_the_resized_vrd_photos_are_found_in_vrds_test_split_alone(shared):
    vrd = load_dataset(shared / "data" / "vrd")
    small = load_dataset(shared / "data" / "vrd-photos").with_vocabulary(vrd.vocabulary)
    assert recognised(vrd.split("test"), small.split("train")).sum() == 600
    assert not recognised(vrd.split("train"), small.split("train")).any()
    assert not recognised(vrd.split("train"), vrd.split("test")).any()
