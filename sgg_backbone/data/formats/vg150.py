"""VG150 in HDF5, as prepared by Xu et al. (CVPR 2017)."""

import math
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from typing_extensions import TypedDict

from sgg_backbone.data.dataset import MAX_VALIDATION_IMAGES, SPLITS, Dataset, Omission
from sgg_backbone.data.readers.confinement import confined
from sgg_backbone.data.readers.folders import child, named, photo_paths, visible
from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.records import Name, read_records
from sgg_backbone.data.readers.source import Source
from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.vocabulary import BACKGROUND, Vocabulary
from sgg_backbone.graphs import box_extents
from sgg_backbone.io.arrays import as_floats, as_integers, offsets_of, ranges, refuse
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.io.photos import photo_size

LONG_SIDE = 1024
CORRUPT_IDS = (1592, 1722, 4616, 4617)
"""Photos that the official ``image_data.json`` lists and the HDF5 file has no row for."""
PHOTO_FOLDERS = ("VG_100K", "VG_100K_2")
DICTIONARY_NAME = r".*dict.*\.json"
STORE_NAME = r".*sgg.*\.(h5|hdf5)"
MAX_TABLE_BYTES = 2**31
"""A hundred times the largest published table. A small file can claim a table of any size."""

_RANGES = ("img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")
_TABLES = ("split", "boxes_1024", "labels", "relationships", "predicates", *_RANGES)


class _Dictionary(TypedDict):
    label_to_idx: dict[Name, int]
    predicate_to_idx: dict[Name, int]


class _Listing(TypedDict):
    image_id: int
    width: float
    height: float


def _find(source: Source) -> list[Path]:
    # Visual Genome folders often hold imdb_1024.h5, the photos, beside the annotations.
    stores = named(source.entries, STORE_NAME) or named(source.entries, r".*\.(h5|hdf5)")
    # The two published files differ only in attributes, which are not read.
    if len({store.name.lower().replace("-with-attri", "") for store in stores}) > 1:
        raise DataError(f"{source.path} holds {', '.join(s.name for s in stores)}. Pass one file.")
    return stores[-1:]


def read_vg150(file: Path, with_photos: bool = True) -> Dataset:
    """Read the HDF5 file, with its dictionary and, if present, ``image_data.json`` and photos."""
    with located(file):
        tables = _tables(file)
        scenes, codes = _scenes(tables)
    vocabulary = read_dictionary(_dictionary_beside(file))
    if listing := child(file.parent, "image_data.json"):
        scenes = _with_listing(scenes, listing, with_photos)
    related = np.flatnonzero((codes == 0) & (scenes.relation_counts > 0))
    # The usual split holds out 5,000 images, which would leave a small file too few to train on.
    if not (codes == 1).any() and len(related) >= 2 * MAX_VALIDATION_IMAGES:
        codes[related[:MAX_VALIDATION_IMAGES]] = 1
    splits = {SPLITS[code]: scenes.select(codes == code) for code in np.unique(codes)}
    # An excerpt may be cut in the middle of an image. Its spare rows count with the last split.
    last, reason = SPLITS[codes[-1]], "belong to no image"
    omissions = (
        Omission(last, "boxes", len(tables["labels"]) - len(scenes.labels), reason),
        Omission(last, "relations", len(tables["predicates"]) - len(scenes.relations), reason),
    )
    return Dataset(vocabulary, splits, str(file), omissions=tuple(o for o in omissions if o.number))


def image_listing(file: Path) -> dict[int, tuple[float, float]]:
    """Return the width and height of each image id in ``image_data.json``, in the file's order."""
    rows = read_records(file, list[_Listing])
    return {row["image_id"]: (row["width"], row["height"]) for row in rows}


def photo_folders(folder: Path) -> list[Path]:
    """Return the folders of Visual Genome's photos that exist in ``folder``."""
    nested = (folder, folder / "images", folder / "images2")
    places = [base / name for base in nested for name in PHOTO_FOLDERS] + [folder / "images"]
    return [place for place in places if place.is_dir()]


def _tables(file: Path) -> dict[str, np.ndarray]:
    try:
        with h5py.File(file, "r") as store:
            return {key: _table(store, key) for key in _TABLES}
    except (OSError, KeyError, RuntimeError, TypeError) as error:
        raise DataError(f"not an HDF5 file, or cut off: {error}") from None


def _table(store: h5py.File, key: str) -> np.ndarray:
    # Links and external storage would let a stranger's file read other files.
    table = store[key] if isinstance(store.get(key, getlink=True), h5py.HardLink) else None
    if not isinstance(table, h5py.Dataset) or table.external or table.is_virtual:
        raise DataError(f"VG150 needs the table {key!r}, but the file holds {list(store)[:20]}.")
    if table.shape and math.prod(table.shape) * table.dtype.itemsize > MAX_TABLE_BYTES:
        raise DataError(f"the table {key!r} of shape {table.shape} is past the limit of 2 GiB.")
    values = np.asarray(table[()])
    return values[:, 0] if values.shape[1:] == (1,) else values


def _scenes(tables: dict[str, np.ndarray]) -> tuple[Scenes, np.ndarray]:
    """Return all images as one split, and the split code of each."""
    codes = as_integers(tables["split"], "split", (None,))
    if not len(codes):
        raise DataError("the file holds no images.")
    refuse(
        (codes < 0) | (codes > 2),
        lambda i: f"split[{i}] is {codes[i]}, not 0 (train), 1 (val) or 2 (test).",
    )
    centred = as_floats(tables["boxes_1024"], "boxes_1024", (None, 4), np.float32)
    labels = as_integers(tables["labels"], "labels", (len(centred),))
    ends = as_integers(tables["relationships"], "relationships", (None, 2))
    predicates = as_integers(tables["predicates"], "predicates", (len(ends),))
    first_box, box_counts = _spans(tables, "box", len(codes), len(centred))
    first_relation, relation_counts = _spans(tables, "rel", len(codes), len(ends))
    boxes, relations = ranges(first_box, box_counts), ranges(first_relation, relation_counts)
    centres, sides = np.hsplit(centred[boxes], 2)
    local_ends = ends[relations] - np.repeat(first_box, relation_counts)[:, None]
    with np.errstate(invalid="ignore", over="ignore"):  # Scenes names a box that is not finite.
        corners = np.hstack([centres - sides / 2, centres + sides / 2])
    scenes = Scenes(
        boxes=corners,
        labels=labels[boxes],
        box_offsets=offsets_of(box_counts),
        relations=np.column_stack([local_ends, predicates[relations]]),
        relation_offsets=offsets_of(relation_counts),
        sizes=np.full((len(codes), 2), np.nan),
        names=tuple(f"row {row}" for row in range(len(codes))),
    )
    return scenes, codes


def _spans(
    tables: dict[str, np.ndarray], kind: str, num_images: int, total: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's first row and number of rows. Any negative first row means none."""
    keys = f"img_to_first_{kind}", f"img_to_last_{kind}"
    first, last = (as_integers(tables[key], key, (num_images,)) for key in keys)
    counts = np.where(first < 0, 0, last - first + 1)
    refuse(
        (first >= 0) & ((counts < 0) | (last >= total)),
        lambda i: (
            f"{keys[0]}[{i}] and {keys[1]}[{i}] span {first[i]} to {last[i]} of {total} rows."
        ),
    )
    if counts.sum() > total:
        raise DataError(f"{keys[0]} and {keys[1]} give some of the {total} rows to two images.")
    return first, counts


def _dictionary_beside(file: Path) -> Path:
    stem = file.stem.lower()
    names = f"{stem}-dicts.json", stem.replace("sgg", "sgg-dicts") + ".json"
    if exact := child(file.parent, *names):
        return exact
    found = named(visible(file.parent), DICTIONARY_NAME)
    if len(found) != 1:
        raise DataError(
            f"{file} needs one dictionary beside it, but there are {len(found)}. "
            f"Name it {file.stem}-dicts.json."
        )
    return found[0]


def read_dictionary(file: Path) -> Vocabulary:
    """Read ``VG-SGG-dicts.json``."""
    dictionary = read_records(file, _Dictionary)
    with located(file):
        return Vocabulary.from_names(
            _in_order(dictionary["label_to_idx"], "label_to_idx"),
            _in_order(dictionary["predicate_to_idx"], "predicate_to_idx"),
        )


def _in_order(indices: dict[str, int], key: str) -> list[str]:
    names = sorted((name for name in indices if name != BACKGROUND), key=indices.__getitem__)
    for needed, name in enumerate(names, 1):
        if indices[name] != needed:
            raise DataError(
                f"{key} must count 1, 2, 3, …, but gives {name!r} {indices[name]}, not {needed}."
            )
    return names


def _with_listing(scenes: Scenes, file: Path, with_photos: bool) -> Scenes:
    listing = image_listing(file)
    listed = len(listing)
    if listed != len(scenes):
        listing = {id_: size for id_, size in listing.items() if id_ not in CORRUPT_IDS}
    if len(listing) != len(scenes):
        raise DataError(
            f"{file} lists {listed} images, but the HDF5 file has {len(scenes)} rows, so photos "
            "cannot be lined up with them. Use the matching list, or remove this one."
        )
    names = [f"{id_}.jpg" for id_ in listing]
    places = photo_folders(file.parent) if with_photos else []
    photos = confined(photo_paths(places, names), file, *places) or None
    sizes = _scaled(np.array(list(listing.values())).reshape(-1, 2))
    # A listed size that the boxes overrun is wrong, so the photo's own size is used.
    overrun = ~(box_extents(scenes.boxes, scenes.box_offsets) <= sizes + 2).all(1)
    if photos:
        for image in np.flatnonzero(overrun):
            real = _scaled(np.array([photo_size(photos[image])]))[0]
            sizes[image] = sizes[image] if np.isnan(real).any() else real
    return replace(scenes, sizes=sizes, names=tuple(names), photos=photos)


def _scaled(sizes: np.ndarray) -> np.ndarray:
    sizes = np.where((sizes > 0) & np.isfinite(sizes), sizes, np.nan)
    return sizes / sizes.max(1, keepdims=True) * LONG_SIDE


FORMAT = Format(
    "VG150 HDF5",
    _find,
    lambda files, _: read_vg150(files[0]),
    priority=-1,
    read_vocabulary=lambda path: read_dictionary(path) if named([path], DICTIONARY_NAME) else None,
)
