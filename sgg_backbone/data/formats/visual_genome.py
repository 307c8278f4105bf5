"""Visual Genome's own files (Krishna et al., IJCV 2017), with free-text names.

``relationships.json`` repeats both objects in each relation. ``scene_graphs.json`` lists each
image's objects, and its relations refer to them by id.
"""

from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.formats.vg150 import image_listing, photo_folders
from sgg_backbone.data.readers.folders import child, files_by_split
from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.free_text import Collector, Named, Rectangle, corners, first_name
from sgg_backbone.data.readers.records import Id, ImageRecord, has_record, validated
from sgg_backbone.data.readers.source import Source
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.io.json_members import json_members


class _Object(Rectangle, Named):
    object_id: Id


class _Relation(TypedDict):
    subject: _Object
    predicate: str
    object: _Object


class _Relations(TypedDict):
    image_id: int
    relationships: list[_Relation]


class _Edge(TypedDict):
    subject_id: Id
    predicate: str
    object_id: Id


class _Graph(TypedDict):
    image_id: int
    objects: list[_Object]
    relationships: list[_Edge]


def _add_relations(content: Any, image: ImageRecord, found: Collector) -> int:
    record = validated(content, _Relations)
    for relation in record["relationships"]:
        subject, object_ = ends = relation["subject"], relation["object"]
        if not all(map(found.key, (relation["predicate"], *map(first_name, ends)))):
            found.omit("relations", "have a blank name")
            continue
        for end in ends:
            found.add_box(image, end["object_id"], corners(end), first_name(end))
        found.add_relation(image, subject["object_id"], relation["predicate"], object_["object_id"])
    return record["image_id"]


def _add_graph(content: Any, image: ImageRecord, found: Collector) -> int:
    record = validated(content, _Graph)
    for each in record["objects"]:
        found.add_box(image, each["object_id"], corners(each), first_name(each))
    # The published file has relations to unlisted objects, which its own loader skips too.
    for edge in record["relationships"]:
        found.add_relation(image, edge["subject_id"], edge["predicate"], edge["object_id"])
    return record["image_id"]


def _refers_by_id(image: Any) -> bool:
    """Whether a record is one of ``scene_graphs.json``."""
    if not isinstance(image, dict):
        return False
    relations = image.get("relationships")
    return not has_record(relations, "subject") and (
        "objects" in image or has_record(relations, "subject_id")
    )


def _read(files: list[Path], source: Source) -> Dataset:
    found = Collector(source.path)
    for split, file in files_by_split(files).items():
        found.split = split
        listing = child(file.parent, "image_data.json")
        sizes = image_listing(listing) if listing else {}
        images: dict[int, ImageRecord] = {}
        with located(file):
            for row, content in json_members(file):
                add = _add_graph if _refers_by_id(content) else _add_relations
                with located(f"image {row}"):
                    id_ = add(content, image := ImageRecord(""), found)
                    if images.setdefault(id_, image) is not image:
                        raise DataError(f"the image_id {id_} is repeated.")
                image.name, image.size = f"{id_}.jpg", sizes.get(id_)
            found.add_split(list(images.values()), photo_folders(file.parent))
    return found.dataset()


FORMAT = Format(
    "Visual Genome's relationships.json or scene_graphs.json",
    lambda source: source.json_files(lambda each: has_record(each, "image_id", "relationships")),
    _read,
    priority=-3,
)
