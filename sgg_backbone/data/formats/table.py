"""CSV tables with one relation a row, in Open Images' columns or plainer ones."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from pathlib import Path

import numpy as np

from sgg_backbone.data.dataset import SPLITS, Dataset
from sgg_backbone.data.readers.columns import Columns, Layout, Numbers, is_header, missing_words
from sgg_backbone.data.readers.confinement import confined
from sgg_backbone.data.readers.folders import (
    files_by_split,
    find_photos,
    folder_split,
    named,
    photo_paths,
    split_named,
    visible,
)
from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.free_text import Collector
from sgg_backbone.data.readers.records import Box, ImageRecord
from sgg_backbone.data.readers.source import Source
from sgg_backbone.data.vocabulary import name_key
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.io.photos import SUFFIXES, photo_size
from sgg_backbone.io.tables import Table, find_table

NOMINAL_SIDE = 1024
"""The width and height of an image whose boxes are fractions, and whose size is unknown."""

_CLASS_ID = re.compile(r"/[mg]/\w+")


def _find(source: Source) -> list[Path]:
    if source.path.is_dir():
        files = filter(Path.is_file, source.files(r".*\.[ct]sv"))
        return [file for file in files if find_table(file, is_header)]
    if find_table(source.path, is_header):
        return [source.path]
    if near := find_table(source.path, lambda cells: len(missing_words(cells)) == 1):
        raise DataError(
            f"{source.path} needs the columns image, subject, predicate and object, but has no "
            f"{missing_words(near.header)[0]}."
        )
    return []


def _class_names(folder: Path) -> dict[str, str]:
    """Return the names of Open Images' class ids. Older lists of them have no header."""
    names: dict[str, str] = {}
    for file in named(visible(folder), r".*class.descriptions.*\.csv"):
        if table := find_table(file, lambda cells: len(cells) > 1):
            rows = [table.header, *(cells for _, cells in table.rows())]
            names |= {id_.strip(): name for id_, name, *_ in rows if _CLASS_ID.match(id_.strip())}
    return names


def _typed_name(cell: str) -> str:
    """Return a name without what typing adds: full-width letters, and a full stop."""
    return name_key(unicodedata.normalize("NFKC", cell)).rstrip(". ")


def _box(values: Sequence[float], layout: Layout) -> Box:
    x, y, w, h = values
    if layout == "centre":
        return x - w / 2, y - h / 2, x + w / 2, y + h / 2
    return (x, y, x + w, y + h) if layout == "size" else (x, y, w, h)


def _file_name(cell: str) -> tuple[str, str]:
    """Return the photo's name, and a key that is the same however it was typed."""
    name = cell if cell.lower().endswith(SUFFIXES) else f"{cell}.jpg"
    return name, name_key(name).replace("\\", "/")


def _read_rows(table: Table, default_split: str, found: Collector) -> dict[str, list[ImageRecord]]:
    """Return the images of each split. An object is one distinct name and box in its image."""
    with located(table.path):
        columns = Columns.of(table.header)
    names = _class_names(table.path.parent) if columns.open_images else {}
    numbers, key, photo = Numbers(table.separator), cache(_typed_name), cache(_file_name)
    words_of, numbers_of = itemgetter(*columns.words), itemgetter(*columns.numbers)
    images: dict[tuple[str, str], ImageRecord] = {}
    other_names: dict[tuple[str, str, int], str] = {}
    for line, cells in table.rows():
        try:
            name, subject, predicate, object_ = words = list(map(str.strip, words_of(cells)))
            if not all(words):
                raise DataError(f"{table.header[columns.words[words.index('')]]} is empty.")
            found.split = default_split if columns.split is None else _split(cells[columns.split])
            if columns.open_images and key(predicate) == "is":
                found.omit("relations", "give an attribute, with the predicate 'is'")
                continue
            values = numbers.read(numbers_of(cells), line)
            size = (values[8], values[9]) if len(values) > 8 else None
            file_name, photo_key = photo(name)
            if (image := images.get((found.split, photo_key))) is None:
                image = images[found.split, photo_key] = ImageRecord(file_name, size)
            for column in columns.other_names:
                other, place = key(cells[column]), (found.split, photo_key, column)
                if other and other != other_names.setdefault(place, other):
                    raise DataError(
                        f"image {name!r} had another {table.header[column]} above. Give each image "
                        f"its own {table.header[columns.words[0]]}, with its folder if need be."
                    )
            if size != image.size:
                raise DataError(f"image {name!r} has the size {size}, but had {image.size} above.")
        except DataError as error:
            raise DataError(f"{table.path}, line {line}: {error}") from None
        first = key(names.get(subject, subject)), _box(values[:4], columns.layouts[0])
        second = key(names.get(object_, object_)), _box(values[4:8], columns.layouts[1])
        for end in (first, second):
            found.add_box(image, end, end[1], end[0])
        found.add_relation(image, first, key(predicate), second)
    splits: dict[str, list[ImageRecord]] = {}
    for (split, _), image in images.items():
        splits.setdefault(split, []).append(image)
    with located(table.path):
        numbers.require_unambiguous()
        if not splits:
            raise DataError("the table lists no relation.")
        if columns.layouts == ["size", "size"]:
            _refuse_centres(np.array([box for image in images.values() for box in image.boxes]))
    return splits


def _refuse_centres(boxes: np.ndarray) -> None:
    """Refuse YOLO's boxes, whose x and y are not the top left corner that they were read as."""
    boxes = boxes.reshape(-1, 4)
    centred = boxes - np.tile(boxes[:, 2:] - boxes[:, :2], 2) / 2
    if (boxes > 1.02).any() and (np.abs(centred - 0.5) <= 0.52).all():
        raise DataError(
            "x and y are a box's top left corner, but these boxes fit their images only if they "
            "are its centre. Name the columns subject_cx, subject_cy, object_cx and object_cy."
        )


def _split(cell: str) -> str:
    if not (split := split_named(cell)):
        raise DataError(f"the split must be one of {', '.join(SPLITS)}, but is {cell!r}.")
    return split


def _photo_folders(folder: Path, split: str, images: list[ImageRecord]) -> list[Path]:
    """Return the folders that have any of the images' photos."""
    own = [each for each in visible(folder) if folder_split(each) == split]
    names = [image.name for image in images]
    return [each for each in (*own, folder / "images", folder) if any(find_photos([each], names))]


def _scale_fractions(images: list[ImageRecord], source: Path, places: list[Path]) -> None:
    """Turn boxes into pixels of the listed size, or else the photo's, or else a nominal one."""
    photos = confined(photo_paths(places, [image.name for image in images]), source, *places)
    for number, image in enumerate(images):
        size = image.size or (photo_size(photos[number]) if photos else (np.nan, np.nan))
        w, h = image.size = (NOMINAL_SIDE, NOMINAL_SIDE) if np.isnan(size[0]) else size
        image.boxes = [(x1 * w, y1 * h, x2 * w, y2 * h) for x1, y1, x2, y2 in image.boxes]


def _read(files: list[Path], source: Source) -> Dataset:
    found, origins = Collector(source.path), dict[str, Path]()
    for default_split, file in files_by_split(files).items():
        table = find_table(file, is_header)
        assert table is not None
        splits = _read_rows(table, default_split, found)
        boxes = (box for images in splits.values() for image in images for box in image.boxes)
        fractions = all(max(box) < 2 for box in boxes)  # Rounding takes some a little past 1.
        for split, images in splits.items():
            found.split = split
            with located(file):
                if origins.setdefault(found.split, file) != file:
                    raise DataError(f"{origins[found.split]} has the {found.split} split too.")
                places = _photo_folders(file.parent, found.split, images)
                if fractions:
                    _scale_fractions(images, source.path, places)
                found.add_split(images, places)
    return found.dataset()


FORMAT = Format(
    "a CSV table with the columns image, subject, predicate, object and boxes, or Open Images'",
    _find,
    _read,
    priority=-6,
)
