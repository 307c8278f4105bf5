"""Reading a file of predictions, and matching its entries to a split's images."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any, TextIO

import numpy as np

from sgg_backbone.data import Scenes, Vocabulary
from sgg_backbone.data.images.alignment import with_photo_sizes
from sgg_backbone.data.readers.records import validated
from sgg_backbone.data.vocabulary import name_key
from sgg_backbone.graphs import Prediction
from sgg_backbone.inference.files.benchmark import RESIZE, is_benchmark, read_benchmark, resized
from sgg_backbone.inference.files.records import Entry, Header
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.io.files import open_text, parse_json, read_json

_OVERRUN = 1.02


class PredictionFile:
    """qphead's own JSON or JSON Lines, or Scene-Graph-Benchmark's ``custom_prediction.json``.

    JSON Lines are read one image at a time, and so only once.

    Args:
        path: The file. One of JSON Lines ends in ``.jsonl``.
        resize: For Scene-Graph-Benchmark, the short side and the longest side that it resized the
            photos to; by default 600 and 1000. ``(0, 0)`` means that boxes were not resized.
    """

    def __init__(self, path: str | Path, resize: tuple[int, int] | None = None) -> None:
        self.path, self._resize = Path(path).expanduser(), None
        lines = self.path.suffix.lower() == ".jsonl"
        content = _lines(open_text(self.path)) if lines else read_json(self.path)
        with located(self.path):
            if is_benchmark(content):
                self.header, self._entries = read_benchmark(content, self.path)
                self._resize = _checked_resize(resize or RESIZE)
            elif resize:
                raise DataError('resize is for Scene-Graph-Benchmark. Give each image a "size".')
            else:
                header, records = _split_lines(content) if lines else _split_json(content)
                self.header, self._entries = validated(header, Header), _entries(records)

    def matched(self, scenes: Scenes, vocabulary: Vocabulary) -> Iterator[tuple[int, Prediction]]:
        """Yield the number of each image that has an entry, and its prediction in its coordinates.

        An entry belongs to the image whose name has the longest ending of the entry's path, with
        or without the extension. Entries for other images are passed over.
        """
        if scenes.photos and not scenes.has_size.all():
            scenes, _ = with_photo_sizes(scenes)
        images, has_size, taken = _ImageNames(scenes.names), scenes.has_size, dict[int, str]()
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
            return size / np.array(entry.size, np.float32)
        if size is None:
            raise DataError(
                "Scene-Graph-Benchmark's boxes lie in a resized photo, so the data must give each "
                "image's size or its photo, but has neither for this one."
            )
        frame = resized(size, *self._resize)
        reach = np.reshape(entry.boxes, (-1, 2)).max(0, initial=0)
        if (reach > _OVERRUN * frame).any():
            raise DataError(
                "its boxes must lie in a photo resized to {:g} × {:g}, but reach {:.0f} × {:.0f}. "
                "Give the run's MIN_SIZE_TEST and MAX_SIZE_TEST as --resize SHORT LONG, or 0 0 if "
                "the boxes are in the annotations' coordinates.".format(*frame, *reach)
            )
        return size / frame


class _ImageNames:
    """Finds images by a name that another tool gave them."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._endings: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for image, name in enumerate(names):
            self._exact[name.strip()].append(image)
            for ending in dict.fromkeys(_endings(name)):
                self._endings[ending].append(image)

    def fitting(self, name: str) -> list[int]:
        """Return the images of that name. There are several only if the data repeats it."""
        if name in self._exact:
            return self._exact[name]
        found = next(filter(None, map(self._endings.get, _endings(name))), [])
        if len(names := dict.fromkeys(self._names[i] for i in found)) > 1:
            raise DataError(f"it could be {' or '.join(list(names)[:3])}. Use the data's name.")
        return found


def _endings(name: str) -> list[tuple[str, ...]]:
    """Return a path's last parts, from all to one, each with and without an extension."""
    path = PureWindowsPath(name_key(name))
    stem = path.stem if path.suffix[1:].isalpha() else path.name  # "frame.001" has none.
    folders = path.parts[:-1]
    return [(*folders[i:], last) for i in range(len(folders) + 1) for last in (path.name, stem)]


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


def _split_json(content: Any) -> tuple[Any, Iterator[tuple[str, Any]]]:
    if isinstance(content, list):
        content = {"images": content}
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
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
