from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sgg_backbone import load_dataset, synthetic_dataset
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
