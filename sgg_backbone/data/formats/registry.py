"""Telling a data set's format from its files."""

from pathlib import Path
from typing import Any

from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.formats.coco import read_coco
from sgg_backbone.data.formats.folders import child, folder_split, named, split_named, visible
from sgg_backbone.data.formats.npz import read_npz
from sgg_backbone.data.formats.vg150 import DICTIONARY_NAME, STORE_NAME, read_dictionary, read_vg150
from sgg_backbone.data.formats.visual_genome import read_visual_genome
from sgg_backbone.data.formats.vrd import read_vrd
from sgg_backbone.data.vocabulary import Vocabulary
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import read_json

_HDF5, _NPZ = r".*\.(h5|hdf5)", r".*\.npz"
_COCO_KEYS = {"images", "annotations", "categories", "rel_categories", "rel_annotations"}
_COMPANIONS = r"(objects|predicates|categories|image_data|.*_image_metadata|.*dicts.*)\.json"
_JSON_READERS = {"COCO": read_coco, "VRD": read_vrd, "Visual Genome": read_visual_genome}
_FORMATS = "VRD JSON, VG150 HDF5, COCO with relations, relationships.json or per-image .npz"


def load_dataset(path: str | Path) -> Dataset:
    """Read a file or a folder of scene graphs, telling the format from the files.

    Raises:
        DataError: Naming the file, the record and the cause.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a file or a folder of {_FORMATS}.")
    files = _annotation_files(path) if path.is_dir() else [path]
    if named(files[:1], _HDF5):
        return read_vg150(files[0])
    if named(files[:1], _NPZ):
        return read_npz(files, path)
    contents = {file: read_json(file) for file in files}
    formats = {file: _json_format(content, file) for file, content in contents.items()}
    if len(set(formats.values())) > 1:
        listing = ", ".join(f"{file.name} is {found}" for file, found in formats.items())
        raise DataError(f"{path} mixes formats: {listing}. Pass one file.")
    return _JSON_READERS[formats[files[0]]](contents, path)


def load_vocabulary(path: str | Path) -> Vocabulary:
    """Read the vocabulary of a VG150 dictionary, or of any data set."""
    path = Path(path).expanduser()
    return (
        read_dictionary(path) if named([path], DICTIONARY_NAME) else load_dataset(path).vocabulary
    )


def _annotation_files(folder: Path) -> list[Path]:
    entries = visible(folder)
    # Visual Genome folders often hold imdb_1024.h5, the photos, beside the annotations.
    if stores := named(entries, STORE_NAME) or named(entries, _HDF5):
        # The two published files differ only in attributes, which are not read.
        if len({store.name.lower().replace("-with-attri", "") for store in stores}) > 1:
            raise DataError(f"{folder} holds {', '.join(s.name for s in stores)}. Pass one file.")
        return stores[-1:]
    if raw := child(folder, "relationships.json"):
        return [raw]
    if vrd := named(entries, r"annotations_[a-z]+\.json"):
        return vrd
    splits = [visible(entry) for entry in entries if folder_split(entry) and entry.is_dir()]
    for groups in (splits, [entries]):
        if files := [file for group in groups for file in _json_files(group)]:
            return files
        if files := [file for group in groups for file in named(group, _NPZ)]:
            return files
    raise DataError(f"{folder} holds no annotations in {_FORMATS}.")


def _json_files(entries: list[Path]) -> list[Path]:
    """Return the JSON files that may be annotations, preferring those whose names say so."""
    files = [file for file in named(entries, r".*\.json") if not named([file], _COMPANIONS)]
    telling = [f for f in files if named([f], ".*(coco|annotation).*") or split_named(f.stem)]
    return telling or ([] if named(entries, _NPZ) else files)


def _json_format(content: Any, file: Path) -> str:
    if isinstance(content, dict):
        if _COCO_KEYS & content.keys():
            return "COCO"
        if not content or any(isinstance(value, list) for value in content.values()):
            return "VRD"
    if isinstance(content, list) and any(
        isinstance(image, dict) and "relationships" in image for image in content
    ):
        return "Visual Genome"
    raise DataError(f"{file} does not hold annotations in {_FORMATS}.")
