"""GQA's scene graphs (Hudson and Manning, CVPR 2019), in which an object lists its relations."""

from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator
from typing_extensions import TypedDict

from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.free_text import Collector, Rectangle, corners
from sgg_backbone.data.readers.image_lists import read_image_lists
from sgg_backbone.data.readers.records import Id, ImageRecord, has_record, validated
from sgg_backbone.io.errors import located


def _values(relations: Any) -> Any:
    """The published files have a list of relations, but their description shows them by id."""
    return list(relations.values()) if isinstance(relations, dict) else relations


class _Relation(TypedDict):
    name: str
    object: Id


class _Object(Rectangle):
    name: str
    relations: Annotated[list[_Relation], BeforeValidator(_values)]


class _Image(TypedDict):
    width: float
    height: float
    objects: dict[Id, _Object]


def _is_gqa(content: Any) -> bool:
    return isinstance(content, dict) and has_record(list(content.values()), "objects", "width")


def _image(key: int | str, content: Any, found: Collector) -> ImageRecord:
    id_ = str(key)
    with located(f"image {id_!r}"):
        record = validated(content, _Image)
    image = ImageRecord(f"{id_.strip()}.jpg", (record["width"], record["height"]))
    for identity, each in record["objects"].items():
        found.add_box(image, identity, corners(each), each["name"])
    for identity, each in record["objects"].items():
        for relation in each["relations"]:
            found.add_relation(image, identity, relation["name"], relation["object"])
    return image


FORMAT = Format(
    "GQA's SPLIT_sceneGraphs.json",
    lambda source: source.json_files(_is_gqa),
    partial(read_image_lists, _image, ["images"]),
    priority=-3,
)
