"""QPredSGG's features: one ``.npz`` file for each image, with or without boxes."""

import logging
import re
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgg_backbone.data.dataset import Dataset, Omission
from sgg_backbone.data.formats.vg150 import DICTIONARY_NAME, STORE_NAME, read_dictionary, read_vg150
from sgg_backbone.data.readers.folders import child, folder_split, named, visible
from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.source import Source
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.vocabulary import Vocabulary
from sgg_backbone.graphs import SceneGraph, placeholder_boxes
from sgg_backbone.io.arrays import as_floats, as_integers, refuse
from sgg_backbone.io.errors import DataError, located, printable
from sgg_backbone.io.files import writing

MAX_UNNAMED = 10_000
"""The largest label or predicate in files that come with no dictionary."""

_KEYS = ("features", "obj_labels", "rel_pairs", "rel_labels")
_BOXES = "boxes"

_log = logging.getLogger(__name__)


class _Image(NamedTuple):
    graph: SceneGraph
    features: np.ndarray
    has_boxes: bool
    unread: list[str]


def _read(files: list[Path], source: Source) -> Dataset:
    """Read the files; names and splits come from VG150's files in the folder or its parent."""
    folder = (source.path if source.path.is_dir() else source.path.parent).absolute()
    neighbours = visible(folder) + visible(folder.parent)
    listed = _listed_splits(neighbours)
    groups = defaultdict(list)
    for file in files:
        split = folder_split(file.parent) or listed.get(file.stem)
        if listed and not split:
            raise DataError(f"{file} is named after no image_id of image_data.json.")
        groups[split or "train"].append(file)
    splits, omissions, examples = {}, [], dict[bool, Path]()
    for split, group in groups.items():
        splits[split], unread = _scenes(group, examples)
        omissions += [Omission(split, "arrays", n, f"are named {k!r}") for k, n in unread.items()]
    if len(examples) > 1:
        raise DataError(
            f"{examples[True]} has an array of boxes, but {examples[False]} has none. Give every "
            "file its boxes, or none."
        )
    splits = {split: replace(s, has_boxes=True in examples) for split, s in splits.items()}
    for reason in dict.fromkeys(each.reason for each in omissions):
        _log.warning(printable(f"{source.path}: the arrays that {reason} are not used."))
    dictionaries = named(named(neighbours, DICTIONARY_NAME), ".*sgg.*")
    vocabulary = read_dictionary(dictionaries[0]) if dictionaries else _numbered(splits, source)
    return Dataset(vocabulary, splits, str(source.path), tuple(omissions))


def _listed_splits(neighbours: list[Path]) -> dict[str, str]:
    stores = named(neighbours, STORE_NAME)
    if not stores or not child(stores[0].parent, "image_data.json"):
        return {}
    splits = read_vg150(stores[0], with_photos=False).splits
    return {name.removesuffix(".jpg"): split for split in splits for name in splits[split].names}


def _scenes(files: list[Path], examples: dict[bool, Path]) -> tuple[Scenes, Counter[str]]:
    """Return one split, and how many of its files hold each array that is not read.

    ``examples`` gets the first file with boxes under True, and the first without under False.
    """
    graphs, width, unread = [], None, Counter[str]()
    # All of VG150's features take 4.5 GB, so they are mapped from a file.
    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as store:
        for file in files:
            with located(file):
                graph, features, has_boxes, others = _image(file, width)
            graphs.append(graph)
            unread.update(others)
            if len(features):
                examples.setdefault(has_boxes, file)
                width = features.shape[1]
                store.write(features.tobytes())
        store.flush()
        mapped = np.memmap(store, np.float32, "r").reshape(-1, width) if width else None
    return Scenes.from_graphs(graphs, features=mapped, names=[f.stem for f in files]), unread


def _image(file: Path, width: int | None) -> _Image:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            arrays = {key: np.asarray(archive[key]) for key in (*_KEYS, _BOXES) if key in archive}
            unread = [key for key in archive if key not in arrays]
    except Exception as error:  # zipfile, its codecs and NumPy's parser share no narrower class.
        raise DataError(f"not an .npz file of plain arrays, or cut off: {error}") from None
    if missing := [key for key in _KEYS if key not in arrays]:
        raise DataError(f"needs the arrays {', '.join(_KEYS)}, but lacks {', '.join(missing)}.")
    labels = as_integers(arrays["obj_labels"], "obj_labels", (None,))
    features = as_floats(arrays["features"], "features", (len(labels), width), np.float32)
    refuse(~np.isfinite(features), lambda i: f"the features of box {i} are not finite.")
    pairs = as_integers(arrays["rel_pairs"], "rel_pairs", (None, 2))
    predicates = as_integers(arrays["rel_labels"], "rel_labels", (len(pairs),))
    if _BOXES in arrays:
        boxes = as_floats(arrays[_BOXES], _BOXES, (len(labels), 4))
    elif others := [key for key in unread if re.search("box|^rois?$", key, re.IGNORECASE)]:
        raise DataError(
            f"boxes are read from an array named {_BOXES!r}, with rows of (x1, y1, x2, y2), but "
            f"the file has {others[0]!r}. Save it in that form, or remove it."
        )
    else:
        boxes = placeholder_boxes(np.arange(len(labels)))
    relations = np.column_stack([pairs, predicates])[predicates != 0]
    return _Image(SceneGraph(boxes, labels, relations), features, _BOXES in arrays, unread)


def _numbered(splits: dict[str, Scenes], source: Source) -> Vocabulary:
    classes = max(scenes.labels.max(initial=0) for scenes in splits.values())
    predicates = max(scenes.relations[:, 2].max(initial=0) for scenes in splits.values())
    if max(classes, predicates) > MAX_UNNAMED:
        raise DataError(
            f"{source.path}: with no dictionary, labels and predicates may reach {MAX_UNNAMED}, "
            f"but they reach {classes} and {predicates}."
        )
    return Vocabulary.from_names(
        (f"class {i + 1}" for i in range(classes)),
        (f"predicate {i + 1}" for i in range(predicates)),
    )


FORMAT = Format("per-image .npz", lambda source: source.files(r".*\.npz"), _read, priority=-5)
