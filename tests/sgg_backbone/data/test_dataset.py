from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgg_backbone import DataError, Dataset, SceneGraph, Scenes, Vocabulary, synthetic_dataset
from sgg_backbone.data import most_frequent, resplit, restrict
from tests.sgg_backbone.data.samples import CLASSES, IMAGES, PREDICATES, as_lists

GRAPHS = [SceneGraph(*image) for image in IMAGES]
SMALL = Dataset(Vocabulary.from_names(CLASSES, PREDICATES), {"train": Scenes.from_graphs(GRAPHS)})


@pytest.fixture(scope="module")
def synthetic():
    return synthetic_dataset(400)


def triplets(scenes):
    return [(g.labels[s], p, g.labels[o]) for g in scenes for s, o, p in g.relations]


@given(st.lists(st.integers(-3, 2)))
def test_select_equals_picking_one_by_one(indices):
    features = [np.reshape(image[1], (-1, 1)) * [1.0, 2.0] for image in IMAGES]
    scenes = Scenes.from_graphs(GRAPHS, features=features).select(indices)
    assert as_lists(scenes) == [IMAGES[i] for i in indices]
    assert scenes.features[:, 0].tolist() == scenes.labels.tolist()
    assert scenes.sizes.tolist() == [[[300, 220], [1, 1], [90, 70]][i] for i in indices]
    counted = Counter(triplets(scenes))
    assert scenes.triplet_counts().tolist() == [[*key, counted[key]] for key in sorted(counted)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": np.ones((4, 8))}, r"features must have shape \[5, n\]"),
        ({"features": [np.ones((3, 8)), [], np.ones((2, 7))]}, r"image '2' must have shape \[2, 8"),
        ({"features": np.full((5, 1), np.inf)}, "image '0', box 0 has features"),
        ({"sizes": [[9, 9], [0, 9], [9, 9]]}, "image '1' needs a positive size"),
        ({"names": ["a"]}, "as many names"),
    ],
)
def test_own_arrays_are_checked(options, message):
    with pytest.raises(DataError, match=message):
        Scenes.from_graphs(GRAPHS, **options)


def test_vocabulary_needs_background_and_distinct_names():
    with pytest.raises(DataError, match="from_names"):
        Vocabulary(("person", "hat"), ("on",))
    with pytest.raises(DataError, match="classes 1 and 2 are both named"):
        Vocabulary.from_names(["hat", " Hat"], ["on"])
    assert Vocabulary.from_names(["a\x1b[31m  b"], []).classes[1] == "a [31m b"


def test_another_order_is_remapped_and_other_names_are_refused():
    run = Vocabulary.from_names(["HAT", "dog", "person", "cafe\u0301 table"], ["next to", "wears"])
    graph = SMALL.with_vocabulary(run).split("train")[0]
    assert (graph.labels.tolist(), graph.relations[:, 2].tolist()) == ([3, 1, 4], [2, 1])
    with pytest.raises(DataError, match="lacks 1 of its predicates, such as 'wears'"):
        SMALL.with_vocabulary(Vocabulary.from_names(CLASSES, ["next to", "on"]))


def test_validation_is_a_tenth_whatever_the_order(synthetic):
    train = synthetic.split("train")
    first, second = (
        Dataset(synthetic.vocabulary, {"train": scenes}).with_validation().splits
        for scenes in (train, train.select(slice(None, None, -1)))
    )
    assert len(first["val"]) == 28
    assert set(first["val"].names) == set(second["val"].names)
    assert sorted(first["train"].names + first["val"].names) == sorted(train.names)
    assert synthetic.with_validation() is synthetic


def test_missing_splits_are_named():
    with pytest.raises(DataError, match="no 'train' split, only test"):
        Dataset(SMALL.vocabulary, {"test": SMALL.split("train")}).with_validation()
    with pytest.raises(DataError, match="at least 2 images with relations"):
        Dataset(SMALL.vocabulary, {"train": SMALL.split("train").select([0, 1])}).with_validation()


def test_restrict_drops_boxes_and_renumbers_relations():
    cut = restrict(SMALL, most_frequent(SMALL, num_classes=2, num_predicates=1))
    assert cut.vocabulary == Vocabulary.from_names(["person", "café table"], ["next to"])
    assert as_lists(cut.split("train")) == [
        (IMAGES[0][0][::2], [1, 2], [[1, 0, 1]]),
        IMAGES[1],
        (IMAGES[2][0], [2, 1], [[0, 1, 1]]),
    ]
    with pytest.raises(DataError, match="no relation"):
        restrict(SMALL, Vocabulary.from_names(["dog"], ["on"]))


def test_resplit_is_repeatable_and_loses_nothing(synthetic):
    def by_name(dataset):
        return {
            n: g for s in dataset.splits.values() for n, g in zip(s.names, as_lists(s), strict=True)
        }

    first = resplit(synthetic, (3, 0, 1), seed=1)
    assert {name: len(scenes) for name, scenes in first.splits.items()} == {
        "train": 300,
        "test": 100,
    }
    assert by_name(first) == by_name(synthetic)
    held = set(first.split("test").names)
    assert held == set(resplit(first, (3, 0, 1), seed=1).split("test").names)
    assert held != set(resplit(synthetic, (3, 0, 1), seed=2).split("test").names)
    with pytest.raises(DataError, match="leave none for val"):
        resplit(SMALL, (98, 1, 1))


def test_synthetic_scenes_repeat_and_have_a_long_tail(synthetic):
    same, other = (as_lists(synthetic_dataset(5, seed).split("train")) for seed in (0, 1))
    assert same == as_lists(synthetic.split("train").select(slice(3))) != other
    counts = np.bincount(synthetic.split("train").relations[:, 2])[1:]
    assert len(counts) == synthetic.vocabulary.num_predicates
    assert counts.max() > 20 * counts.min() > 0


def test_synthetic_predicates_depend_on_geometry(synthetic):
    scenes, names = synthetic.split("train"), synthetic.vocabulary
    subjects, objects = scenes.relation_boxes().T
    hats = scenes.labels[objects] == names.classes.index("hat")
    worn = scenes.relations[hats, 2] == names.predicates.index("wearing")
    person, hat = scenes.boxes[subjects[hats]], scenes.boxes[objects[hats]]
    on_top = hat[:, 1] - person[:, 1] < 0.2 * (person[:, 3] - person[:, 1])
    assert 0.5 < worn.mean() < 0.95
    assert (worn == on_top).all()


def test_a_list_of_graphs_is_no_split():
    with pytest.raises(DataError, match=r"train split: .*Scenes\.from_graphs"):
        Dataset(SMALL.vocabulary, {"train": GRAPHS})
