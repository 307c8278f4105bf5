"""Visual Genome's own ``relationships.json`` (Krishna et al., IJCV 2017), with free-text names."""

from functools import cache
from pathlib import Path
from typing import Any, NotRequired

from typing_extensions import TypedDict

from sgg_backbone.data.dataset import Dataset, Omission
from sgg_backbone.data.formats.vg150 import image_listing, photo_folders, photo_paths
from sgg_backbone.data.readers.folders import child, files_by_split
from sgg_backbone.data.readers.format import Format
from sgg_backbone.data.readers.records import Id, ImageRecord, join_records, validated
from sgg_backbone.data.readers.source import Source
from sgg_backbone.data.vocabulary import BACKGROUND, Vocabulary, name_key
from sgg_backbone.io.errors import DataError, located


class _Object(TypedDict):
    object_id: Id
    x: float
    y: float
    w: float
    h: float
    name: NotRequired[str]
    names: NotRequired[list[str]]


class _Relation(TypedDict):
    subject: _Object
    predicate: str
    object: _Object


class _Image(TypedDict):
    image_id: int
    relationships: list[_Relation]


class _Numbering:
    """Numbers names from 1 as they are met, in lower case and with single spaces."""

    def __init__(self) -> None:
        self.classes = {BACKGROUND: 0}
        self.predicates = {BACKGROUND: 0}
        self._key = cache(name_key)

    def add(self, relation: _Relation, image: ImageRecord) -> bool:
        """Add a relation to its image, unless one of its names is blank."""
        ends = relation["subject"], relation["object"]
        names = [self._key(end.get("name") or next(iter(end.get("names", ())), "")) for end in ends]
        predicate = self._key(relation["predicate"])
        if not (predicate and all(names)):
            return False
        for end, name in zip(ends, names, strict=True):
            if end["object_id"] not in image.places:
                box = (end["x"], end["y"], end["x"] + end["w"], end["y"] + end["h"])
                label = self.classes.setdefault(name, len(self.classes))
                image.add_box(end["object_id"], box, label)
        subject, object_ = (image.places[end["object_id"]] for end in ends)
        number = self.predicates.setdefault(predicate, len(self.predicates))
        image.relations.append((subject, object_, number))
        return True


def _is_visual_genome(content: Any) -> bool:
    return isinstance(content, list) and any(
        isinstance(image, dict) and "relationships" in image for image in content
    )


def _read(files: list[Path], source: Source) -> Dataset:
    """Read the files, keeping every name. An object id keeps the box and name that it first has."""
    numbering = _Numbering()
    splits, omissions = {}, []
    for split, file in files_by_split(files).items():
        listing = child(file.parent, "image_data.json")
        sizes = image_listing(listing) if listing else {}
        images: dict[int, ImageRecord] = {}
        blank = 0
        with located(file):
            # One image at a time, so that the parsed file is not held twice.
            for row, content in enumerate(source.pop_json(file)):
                with located(f"image {row}"):
                    record = validated(content, _Image)
                    if (id_ := record["image_id"]) in images:
                        raise DataError(f"the image_id {id_} is repeated.")
                image = images[id_] = ImageRecord(f"{id_}.jpg", sizes.get(id_))
                blank += sum(not numbering.add(r, image) for r in record["relationships"])
            records, places = list(images.values()), photo_folders(file.parent)
            if photos := photo_paths(places, [image.name for image in records]):
                for image, photo in zip(records, photos, strict=True):
                    image.photo = photo
            splits[split] = join_records(records, source.path, *places)
        if blank:
            omissions.append(Omission(split, "relations", blank, "have a blank name"))
    vocabulary = Vocabulary(tuple(numbering.classes), tuple(numbering.predicates))
    return Dataset(vocabulary, splits, str(source.path), omissions=tuple(omissions))


FORMAT = Format(
    "Visual Genome's relationships.json",
    lambda source: source.json_files(_is_visual_genome),
    _read,
    priority=-2,
)
