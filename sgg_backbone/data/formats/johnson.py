"""The real-world scene graphs of Johnson et al. (CVPR 2015), whose photos VRD also uses."""

import re
from functools import partial
from typing import Any

from typing_extensions import TypedDict

from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.free_text import Collector, Named, Rectangle, corners, first_name
from sgg_backbone.data.readers.image_lists import read_image_lists
from sgg_backbone.data.readers.records import ImageRecord, Name, check_ends, has_record, validated
from sgg_backbone.io.errors import located

# A number after a name tells an image's objects apart: "truck 2" is a truck.
_INSTANCE = re.compile(r"(?<=\S)\s+\d+\s*$")


class _Object(Named):
    bbox: Rectangle


class _Relation(TypedDict):
    objects: tuple[int, int]
    relationship: str


class _Image(TypedDict):
    filename: Name
    width: float
    height: float
    objects: list[_Object]
    relationships: list[_Relation]


def _image(row: int | str, content: Any, found: Collector) -> ImageRecord:
    with located(f"image {row}"):
        record = validated(content, _Image)
        check_ends([each["objects"] for each in record["relationships"]], len(record["objects"]))
    image = ImageRecord(record["filename"], (record["width"], record["height"]))
    for place, each in enumerate(record["objects"]):
        found.add_box(image, place, corners(each["bbox"]), _INSTANCE.sub("", first_name(each)))
    for relation in record["relationships"]:
        subject, object_ = relation["objects"]
        found.add_relation(image, subject, relation["relationship"], object_)
    return image


FORMAT = Format(
    "Johnson et al.'s sg_SPLIT_annotations.json",
    lambda source: source.json_files(lambda each: has_record(each, "filename", "relationships")),
    partial(read_image_lists, _image, ["sg_{split}_images", "images"]),
    priority=-3,
)
