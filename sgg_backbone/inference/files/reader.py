"""Reading a file of predictions, and matching its entries to a split's images."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path, PureWindowsPath
from typing import Any, TextIO

import numpy as np

from sgg_backbone.data import Dataset, Scenes, Vocabulary
from sgg_backbone.data.images.alignment import with_photo_sizes
from sgg_backbone.data.images.names import NameIndex
from sgg_backbone.data.readers.records import validated
from sgg_backbone.graphs import Prediction
from sgg_backbone.inference.files.benchmark import RESIZE, is_benchmark, read_benchmark, resized
from sgg_backbone.inference.files.records import Entry, Header
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.io.files import open_text, parse_json
from sgg_backbone.io.json_members import json_members

_SLACK = 1.02


class PredictionFile:
    """qphead's own JSON or JSON Lines, or Scene-Graph-Benchmark's ``custom_prediction.json``.

    It is read only once, and one image at a time unless it is one JSON object with a header.

    Args:
        path: The file. One of JSON Lines ends in ``.jsonl``.
        resize: For Scene-Graph-Benchmark, the short side and the longest side that it resized the
            photos to; by default 600 and 1000. ``(0, 0)`` means that boxes were not resized.
    """

    def __init__(self, path: str | Path, resize: tuple[int, int] | None = None) -> None:
        self.path, self._resize = Path(path).expanduser(), None
        lines = self.path.suffix.lower() == ".jsonl"
        with located(self.path):
            if not self.path.is_file():
                raise DataError("there is no such file.")
            content: Iterator[tuple[Any, Any]]
            content = _lines(open_text(self.path)) if lines else json_members(self.path)
            start = dict(islice(content, 1))
            content = chain(start.items(), content)
            if not lines and 0 not in start and any(map(is_benchmark, start.values())):
                self.header, self._entries = read_benchmark(content, self.path)
                self._resize = _checked_resize(resize or RESIZE)
            elif resize:
                raise DataError('resize is for Scene-Graph-Benchmark. Give each image a "size".')
            else:
                header: Any = {}
                if lines:
                    header, records = _split_lines(content)
                elif 0 in start:
                    records = ((f"[{i}]", record) for i, record in content)
                else:
                    header, records = _split_json(dict(content))
                self.header, self._entries = validated(header, Header), _entries(records)

    def left_out(self, dataset: Dataset, split: str) -> np.ndarray:
        """Return a mask of the split's images that the header says the model has seen."""
        seen = np.zeros(len(dataset.split(split)), bool)
        if self.header.left_out:
            images = _ImageNames(dataset, split, self.header.split or split)
            for name in self.header.left_out:
                with located(f"{self.path}: left_out has {name!r}"):
                    seen[images.fitting(name)] = True
        return seen

    def matched(
        self, dataset: Dataset, split: str, vocabulary: Vocabulary
    ) -> Iterator[tuple[int, Prediction]]:
        """Yield the number of each image that has an entry, and its prediction in its coordinates.

        An entry belongs to the image, of any split, whose path has the longest ending of its name.
        Entries for images outside ``split`` are passed over.
        """
        scenes = dataset.split(split)
        images = _ImageNames(dataset, split, self.header.split or split)
        if scenes.photos and not scenes.has_size.all():
            scenes, _ = with_photo_sizes(scenes)
        has_size, taken = scenes.has_size, dict[int, str]()
        with located(self.path):
            for entry in self._entries:
                with located(f"image {entry.name!r}"):
                    if not (fitting := images.fitting(entry.name)):
                        continue
                    # Images of one name take their entries in order.
                    image = next((i for i in fitting if i not in taken), fitting[0])
                    if image in taken:
                        raise DataError(
                            f"{scenes.names[image]!r} needs one entry, but has this and an earlier "
                            f"one, {taken[image]!r}. Remove one."
                        )
                    taken[image] = entry.name
                    size = scenes.sizes[image] if has_size[image] else None
                    prediction = entry.prediction(vocabulary, self._scale(entry, size))
                yield image, prediction

    def _scale(self, entry: Entry, size: np.ndarray | None) -> np.ndarray:
        """Return the factors from an entry's x and y to those of an image of this ``size``."""
        if not self._resize:
            if size is None or not entry.size:
                return np.ones(2)
            own = np.array(entry.size, np.float32)
            # Torch gives a size as height and width, which is no reason to stretch the boxes.
            scales, swapped = size / own, size / own[::-1]
            even = swapped.max() <= _SLACK * swapped.min()
            return swapped if even and np.ptp(swapped) < np.ptp(scales) else scales
        if size is None:
            raise DataError(
                "Scene-Graph-Benchmark's boxes lie in a resized photo, so the data must give each "
                "image's size or its photo, but has neither for this one."
            )
        frame = resized(size, *self._resize)
        reach = np.reshape(entry.boxes, (-1, 2)).max(0, initial=0)
        if (reach > _SLACK * frame).any():
            raise DataError(
                "its boxes must lie in a photo resized to {:g} × {:g}, but reach {:.0f} × {:.0f}. "
                "Give the run's MIN_SIZE_TEST and MAX_SIZE_TEST as --resize SHORT LONG, or 0 0 if "
                "the boxes are in the annotations' coordinates.".format(*frame, *reach)
            )
        return size / frame


class _ImageNames:
    """Finds the images of one split by a name that another tool gave them.

    Names may repeat across splits. An entry that fits several equally is of the ``likeliest``.
    """

    def __init__(self, dataset: Dataset, split: str, likeliest: str) -> None:
        if likeliest == "val" and "val" not in dataset.splits:
            likeliest = "train"  # It was held out of that.
        self._split, self._likeliest, self._names = split, likeliest, dataset.split(split).names
        self._images: list[tuple[str, int]] = []
        self._exact: dict[str, list[int]] = defaultdict(list)
        paths: list[str] = []
        for owner, scenes in dataset.splits.items():
            for image, name in enumerate(scenes.names):
                self._exact[name.strip()].append(len(paths))
                self._images.append((owner, image))
                paths.append(_path(scenes, image, owner))
        self._index = NameIndex(paths)

    def fitting(self, name: str) -> list[int]:
        """Return the images of that name. There are several only if the split repeats it."""
        images = [self._images[i] for i in self._exact.get(name) or self._index.nearest(name)]
        images = [each for each in images if each[0] == self._likeliest] or images
        found = [image for owner, image in images if owner == self._split]
        if len(names := dict.fromkeys(self._names[i] for i in found)) > 1:
            raise DataError(f"it could be {' or '.join(list(names)[:3])}. Use the data's name.")
        return found


def _path(scenes: Scenes, image: int, split: str) -> str:
    """Return an image's name, in the folders of its photo or else in one named after its split."""
    name, photo = scenes.names[image], scenes.photos and scenes.photos[image]
    depth = len(PureWindowsPath(name).parts)
    folder = photo.parents[depth - 1] if photo and 0 < depth <= len(photo.parents) else split
    return f"{folder}/{name}"


def _checked_resize(resize: tuple[int, int]) -> tuple[int, int] | None:
    if not any(resize):
        return None
    if not 0 < resize[0] <= resize[1]:
        raise DataError(f"resize needs a short and a long side, or 0 and 0, but is {resize}.")
    return resize


def _lines(file: TextIO) -> Iterator[tuple[str, Any]]:
    """Yield the place and the content of each line that is not blank."""
    with file:
        number = 0
        try:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield f"line {number}", parse_json(line)
        except UnicodeDecodeError:
            raise DataError("not Unicode text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise DataError(f"line {number} is not valid JSON, or is cut off: {error}.") from None


def _split_lines(lines: Iterator[tuple[str, Any]]) -> tuple[Any, Iterator[tuple[str, Any]]]:
    for place, first in lines:
        if isinstance(first, dict) and first.keys() & Entry.model_fields.keys():
            return {}, chain([(place, first)], lines)
        return first, lines
    raise DataError("it is empty.")


def _split_json(content: dict[str, Any]) -> tuple[Any, Iterator[tuple[str, Any]]]:
    if not isinstance(content.get("images"), list):
        raise DataError(
            'predictions need {"images": [{"name": "1.jpg", "boxes": [[x1, y1, x2, y2]], "labels": '
            '[], "relations": [[subject, object, predicate, score]]}]}, such images as the lines '
            "of a .jsonl file, or Scene-Graph-Benchmark's custom_prediction.json."
        )
    return content, ((f"images[{i}]", record) for i, record in enumerate(content.pop("images")))


def _entries(records: Iterator[tuple[str, Any]]) -> Iterator[Entry]:
    for place, record in records:
        with located(place):
            entry = validated(record, Entry)
        yield entry
