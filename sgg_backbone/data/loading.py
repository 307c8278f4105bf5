"""Telling a data set's format from its files."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sgg_backbone.data.coco import read_coco
from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.records import split_named, visible
from sgg_backbone.data.vg150 import read_vg150
from sgg_backbone.data.vrd import read_vrd
from sgg_backbone.errors import DataError
from sgg_backbone.files import read_json

_HDF5 = r".*\.(h5|hdf5)"
_COCO_KEYS = {"images", "annotations", "categories", "rel_categories", "rel_annotations"}
_COMPANIONS = r"(objects|predicates|categories|image_data|.*_image_metadata|.*dicts.*)\.json"
_FORMATS = "VRD JSON, VG150 HDF5 or COCO with relations"


def load_dataset(path: str | Path) -> Dataset:
    """Read a file or a folder of scene graphs, telling the format from the files.

    Raises:
        DataError: Naming the file, the record and the cause.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a file or a folder of {_FORMATS}.")
    files = _annotation_files(path) if path.is_dir() else [path]
    if _named(files, _HDF5):
        return read_vg150(files[0])
    contents = {file: read_json(file) for file in files}
    formats = {file: _json_format(content) for file, content in contents.items()}
    for file, found in formats.items():
        if found is None:
            raise DataError(f"{file} does not hold annotations in {_FORMATS}.")
    if len(set(formats.values())) > 1:
        listing = ", ".join(f"{file.name} is {found}" for file, found in formats.items())
        raise DataError(f"{path} mixes formats: {listing}. Pass one file.")
    return read_coco(contents, path) if formats[files[0]] == "COCO" else read_vrd(contents, path)


def _annotation_files(folder: Path) -> list[Path]:
    entries = visible(folder)
    # Visual Genome folders often hold imdb_1024.h5, the photos, beside the annotations.
    if stores := _named(entries, r".*sgg.*\.h5") or _named(entries, _HDF5):
        # The two published files differ only in attributes, which are not read.
        if len({store.name.lower().replace("-with-attri", "") for store in stores}) > 1:
            raise DataError(f"{folder} holds {', '.join(s.name for s in stores)}. Pass one file.")
        return stores[-1:]
    if vrd := _named(entries, r"annotations_[a-z]+\.json"):
        return vrd
    splits = [entry for entry in entries if entry.is_dir() and split_named(entry.name)]
    nested = [file for split in splits for file in _json_files(visible(split))]
    if files := nested or _json_files(entries):
        return files
    raise DataError(f"{folder} holds no annotations in {_FORMATS}.")


def _json_files(entries: list[Path]) -> list[Path]:
    """Return the JSON files that may be annotations, preferring those whose names say so."""
    files = [file for file in _named(entries, r".*\.json") if not _named([file], _COMPANIONS)]
    telling = _named(files, r".*(coco|annotation).*")
    return [file for file in files if file in telling or split_named(file.stem)] or files


def _named(paths: Iterable[Path], pattern: str) -> list[Path]:
    return [path for path in paths if re.fullmatch(pattern, path.name, re.IGNORECASE)]


def _json_format(content: Any) -> str | None:
    if not isinstance(content, dict):
        return None
    if _COCO_KEYS & content.keys():
        return "COCO"
    return "VRD" if not content or any(isinstance(v, list) for v in content.values()) else None
