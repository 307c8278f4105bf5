"""Formats with one JSON file for each split, whose members are its images."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.readers.folders import files_by_split
from sgg_backbone.data.readers.free_text import Collector
from sgg_backbone.data.readers.records import ImageRecord
from sgg_backbone.data.readers.source import Source
from sgg_backbone.io.errors import located
from sgg_backbone.io.json_members import json_members


def read_image_lists(
    image: Callable[[int | str, Any, Collector], ImageRecord],
    photo_folders: Sequence[str],
    files: list[Path],
    source: Source,
) -> Dataset:
    """Read each split's file, one image at a time.

    Args:
        image: Reads one member, given its index or key and its content.
        photo_folders: Where photos may lie, beside the file. ``{split}`` is the split's name.
        files: One for each split.
        source: What the user named.
    """
    found = Collector(source.path)
    for split, file in files_by_split(files).items():
        found.split = split
        with located(file):
            images = [image(*each, found) for each in json_members(file)]
            places = [file.parent / name.format(split=split) for name in photo_folders]
            found.add_split(images, places)
    return found.dataset()
