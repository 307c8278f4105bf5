"""Finding a detector's class names in a vocabulary."""

from collections.abc import Iterable

import numpy as np

from sgg_backbone.data.vocabulary import Vocabulary, index_of, name_key

# What scene-graph data sets call the classes of COCO, on which most detectors are trained.
_OTHER_NAMES = {
    "airplane": ("plane", "aeroplane"),
    "backpack": ("bag",),
    "baseball bat": ("bat",),
    "baseball glove": ("glove",),
    "bicycle": ("bike",),
    "cell phone": ("phone",),
    "couch": ("sofa",),
    "dining table": ("table",),
    "fire hydrant": ("hydrant",),
    "handbag": ("bag",),
    "motorcycle": ("motorbike",),
    "potted plant": ("plant",),
    "skis": ("ski",),
    "sports ball": ("ball",),
    "stop sign": ("sign",),
    "suitcase": ("luggage",),
    "tennis racket": ("racket",),
    "tv": ("television", "monitor", "screen"),
    "wine glass": ("glass",),
}


def labels_named(names: Iterable[str], vocabulary: Vocabulary) -> np.ndarray:
    """Return the label with each name, or with a usual other name for it; 0 where there is none."""
    index = index_of(vocabulary.classes)
    choices = ((key, *_OTHER_NAMES.get(key, ())) for key in map(name_key, names))
    return np.array([next(filter(None, map(index.get, keys)), 0) for keys in choices], np.int64)
