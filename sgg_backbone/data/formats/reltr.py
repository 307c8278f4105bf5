"""RelTR's layout (Cong et al., TPAMI 2023): a plain COCO file for each split, and ``rel.json``."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NotRequired

from typing_extensions import TypedDict

from sgg_backbone.data.dataset import SPLITS, Dataset
from sgg_backbone.data.formats.coco import read_coco
from sgg_backbone.data.readers.folders import child, files_by_split, named, visible
from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.records import Id, Name, check_ends, look_up, validated
from sgg_backbone.data.readers.source import Source
from sgg_backbone.io.errors import DataError, located

_RELATIONS_FILE, _SPLIT_FILES = "rel.json", r"(train|val|test)\.json"
_Relations = dict[Id, list[tuple[int, int, int]]]
"""By image id: subject and object among the image's annotations, and the predicate, all from 0."""


class _File(TypedDict):
    rel_categories: list[Name]
    train: NotRequired[_Relations]
    val: NotRequired[_Relations]
    test: NotRequired[_Relations]


class _Image(TypedDict):
    id: Id


class _Annotation(_Image):
    image_id: Id


class _Ids(TypedDict):
    images: list[_Image]
    annotations: list[_Annotation]


def _is_relations(content: Any) -> bool:
    return (
        isinstance(content, dict) and "rel_categories" in content and bool(content.keys() & SPLITS)
    )


def _find(source: Source) -> list[Path]:
    """Return ``rel.json`` and then the COCO files, given either of them or their folder."""
    path = source.path
    splits = named(source.entries, _SPLIT_FILES)
    if path.is_dir() or splits:
        relations = child(path if path.is_dir() else path.parent, _RELATIONS_FILE)
        fits = relations and _is_relations(source.json_start(relations))
        return [relations, *splits] if relations and fits else []
    if source.json_files(_is_relations):
        return [path, *named(visible(path.parent), _SPLIT_FILES)]
    return []


def _with_relations(listed: Any, source: Source, split: str, file: Path) -> Any:
    """Return a COCO file's content, with the split's relations added as COCO has them."""
    content = source.pop_json(file)
    ids, boxes = validated(content, _Ids), defaultdict(list)
    for box in ids["annotations"]:
        boxes[box["image_id"]].append(box["id"])
    names, rows = dict(enumerate(listed["rel_categories"])), []
    for id_ in (image["id"] for image in ids["images"]):
        with located(f"image {id_!r} of {split!r} in {_RELATIONS_FILE}"):
            if (relations := listed.get(split, {}).get(id_)) is None:
                raise DataError("there is no such entry. Give it an empty list for no relations.")
            check_ends(relations, len(boxes[id_]))
            for subject, object_, predicate in relations:
                look_up(names, predicate, "predicate")
                ends = {"subject_id": boxes[id_][subject], "object_id": boxes[id_][object_]}
                rows.append({"image_id": id_, "predicate_id": predicate, **ends})
    categories = [{"id": id_, "name": name} for id_, name in names.items()]
    return content | {"rel_categories": categories, "rel_annotations": rows}


def _read(found: list[Path], source: Source) -> Dataset:
    relations, *files = found
    with located(relations):
        if not files:
            raise DataError(
                "the boxes are in train.json, val.json and test.json. Put them beside it."
            )
        listed = validated(source.pop_json(relations), _File)
    return read_coco(files_by_split(files), partial(_with_relations, listed, source), source.path)


FORMAT = Format("RelTR's rel.json, with its COCO files", _find, _read, priority=-2)
