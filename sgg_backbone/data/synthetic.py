"""Generated street and garden scenes, for demonstrations and tests."""

from typing import NamedTuple

import numpy as np

from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.vocabulary import Vocabulary
from sgg_backbone.graphs import SceneGraph

SIZE = (640, 480)

_SIDES = {
    "person": (60, 150), "dog": (70, 50), "horse": (150, 120), "bike": (110, 70),
    "car": (170, 80), "table": (140, 70), "bench": (130, 50), "tree": (130, 260),
    "hat": (36, 22), "shirt": (54, 56), "cup": (20, 24), "book": (34, 22), "bag": (34, 40),
    "umbrella": (100, 50), "kite": (50, 50), "bird": (30, 22), "wheel": (38, 38),
}  # fmt: skip
_STANDING = {"person": 8, "table": 3, "car": 3, "tree": 3, "bench": 2, "bike": 2, "horse": 1.5}


class _Rule(NamedTuple):
    """A relation that may add an object (the companion) to one on the ground (the host)."""

    predicate: str
    companions: tuple[str, ...]
    hosts: tuple[str, ...]
    chance: float
    offset: tuple[float, float]  # Of the companion's centre from the host's, in host sides.
    host_is_subject: bool = False


# Most pairs of classes come under several rules, so that only geometry tells the predicate.
_RULES = (
    _Rule("wearing", ("shirt",), ("person",), 0.6, (0, -0.12), True),
    _Rule("wearing", ("hat",), ("person",), 0.35, (0, -0.5), True),
    _Rule("holding", ("cup", "book", "hat", "umbrella"), ("person",), 0.25, (0.65, 0), True),
    _Rule("carrying", ("bag", "book", "shirt"), ("person",), 0.1, (0.6, 0.3), True),
    _Rule("flying", ("kite",), ("person",), 0.04, (1.2, -1.2), True),
    _Rule("walking", ("dog",), ("person",), 0.06, (1.5, 0.35), True),
    _Rule("has", ("wheel",), ("car", "bike"), 0.7, (0.3, 0.35), True),
    _Rule("on", ("cup", "book", "bag", "hat"), ("table", "bench"), 0.9, (0.25, -0.7)),
    _Rule("on", ("bird", "bag", "book"), ("table", "car", "horse"), 0.45, (-0.3, -0.65)),
    _Rule("under", ("dog", "bag", "book"), ("table", "bench", "tree"), 0.22, (0.1, 0.4)),
    _Rule("riding", ("person",), ("horse", "bike"), 0.3, (0, -0.65)),
    _Rule("sitting on", ("person", "dog"), ("bench",), 0.25, (-0.25, -0.8)),
    _Rule("in", ("bird", "kite"), ("tree",), 0.12, (0.15, -0.25)),
    _Rule("above", ("bird", "kite", "umbrella"), ("person", "car", "table"), 0.04, (0, -1.4)),
    _Rule("feeding", ("person",), ("horse",), 0.1, (0.65, -0.1)),
)
_PREDICATES = (*dict.fromkeys(rule.predicate for rule in _RULES), "next to", "behind")
_VOCABULARY = Vocabulary.from_names(_SIDES, _PREDICATES)


def synthetic_dataset(num_images: int = 1000, seed: int = 0) -> Dataset:
    """Return made-up scenes, split 70 : 10 : 20 into train, val and test.

    Predicates are long-tailed and follow from labels and geometry together: a hat on a person's
    head is worn, and one at their side is held. Figures on these scenes say nothing of real ones.
    """
    if num_images < 3:
        raise ValueError(f"Three splits need at least 3 images, but num_images is {num_images}.")
    random = np.random.default_rng(seed)
    scenes = Scenes.from_graphs(
        (_scene(random) for _ in range(num_images)),
        sizes=np.tile(SIZE, (num_images, 1)),
        names=[f"synthetic-{image}" for image in range(num_images)],
    )
    test_start = num_images - max(num_images // 5, 1)
    val_start = test_start - max(num_images // 10, 1)
    parts = np.split(np.arange(num_images), [val_start, test_start])
    splits = dict(zip(("train", "val", "test"), map(scenes.select, parts), strict=True))
    return Dataset(_VOCABULARY, splits, "The synthetic data")


def _scene(random: np.random.Generator) -> SceneGraph:
    weights = np.array(list(_STANDING.values()))
    relations: list[tuple[int, int, str]] = []
    while not relations:
        names = random.choice(list(_STANDING), random.integers(2, 6), p=weights / weights.sum())
        feet = random.uniform((70, 330), (570, 470), (len(names), 2))
        scales = feet[:, 1] / 420  # What stands farther back looks smaller.
        sides = [_sides(name, scale, random) for name, scale in zip(names, scales, strict=True)]
        centres = [foot - (0, side[1] / 2) for foot, side in zip(feet, sides, strict=True)]
        labels, relations = list(names), _neighbours(feet)
        for host, name in enumerate(names):
            for rule in _RULES:
                if name not in rule.hosts or random.random() >= rule.chance:
                    continue
                ends = (host, len(labels)) if rule.host_is_subject else (len(labels), host)
                relations.append((*ends, rule.predicate))
                labels.append(rule.companions[random.integers(len(rule.companions))])
                offset = random.normal(rule.offset, 0.06) * (random.choice((-1, 1)), 1)
                centres.append(centres[host] + offset * sides[host])
                sides.append(_sides(labels[-1], scales[host], random))
    half = np.array(sides) / 2
    middle = np.clip(centres, half, SIZE - half)
    return SceneGraph(
        boxes=np.hstack([middle - half, middle + half]).round(),
        labels=np.array([_VOCABULARY.classes.index(label) for label in labels]),
        relations=np.array([(s, o, _VOCABULARY.predicates.index(p)) for s, o, p in relations]),
    )


def _sides(name: str, scale: float, random: np.random.Generator) -> np.ndarray:
    return _SIDES[name] * random.uniform(0.85, 1.15, 2) * scale


def _neighbours(feet: np.ndarray) -> list[tuple[int, int, str]]:
    """Relate the standing objects by where they touch the ground."""
    across, back = (feet[None] - feet[:, None]).transpose(2, 0, 1)
    masks = {
        "next to": (across > 0) & (across < 170) & (np.abs(back) < 35),
        "behind": (np.abs(across) < 70) & (back >= 50),
    }
    return [(s, o, name) for name, mask in masks.items() for s, o in np.argwhere(mask).tolist()]
