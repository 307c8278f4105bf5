"""Opening a feature file. Its features are memory-mapped, and all else is checked at once."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

import numpy as np
from pydantic import Field, Json
from safetensors import SafetensorError, safe_open
from typing_extensions import TypedDict

from sgg_backbone.data.readers.records import Name, validated
from sgg_backbone.data.stored import StoredRows, UnionRows
from sgg_backbone.features.detectors import Detections
from sgg_backbone.graphs import box_extents, check_boxes
from sgg_backbone.io.arrays import as_floats, as_integers, offsets_of, refuse
from sgg_backbone.io.errors import DataError, located

FORMAT = "qphead-features-1"

_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I16": "<i2", "I32": "<i4", "I64": "<i8"}
_REQUIRED = ("sizes", "box_counts", "boxes", "features")
_OPTIONAL = ("detection_counts", "scores", "labels", "maps", "union_features")


class _Metadata(TypedDict):
    format: Literal["qphead-features-1"]
    extractor: Name
    images: Json[list[Name]]
    classes: NotRequired[Json[list[str]]]
    signature: NotRequired[Json[Annotated[list[float], Field(min_length=16, max_length=16)]]]


class FeatureFile:
    """The boxes of I images: each image's annotated boxes, followed by its detections.

    Attributes:
        extractor: The name of the network that computed the features.
        signature: Tells that network from others, as `Extractor.signature` does.
        names: One for each image.
        sizes: ``[I, 2]``: width and height, in the boxes' coordinates.
        boxes: ``[B, 4]``.
        box_offsets: ``[I + 1]``: where each image's boxes start.
        first_detections: ``[I]``: where its detections start.
        features: ``[B, D]``, with any union features.
        maps: ``[I, rows, columns, C]``, or None.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        with located(self.path):
            metadata, arrays = _mapped(self.path)
            self.extractor, self.names = metadata["extractor"], metadata["images"]
            self.signature = metadata.get("signature") or _signature_of(self.extractor)
            self._read_boxes(arrays)
            self._read_detections(arrays, metadata.get("classes", []))
            self._read_features(arrays)

    @property
    def has_detections(self) -> bool:
        """Whether it serves SGDet."""
        return len(self._scores) > 0

    def detections(self, image: int) -> Detections:
        """Return an image's detections, which are the rows from ``first_detections[image]``."""
        rows = slice(*self._detection_offsets[image : image + 2])
        boxes = self.boxes[self.first_detections[image] : self.box_offsets[image + 1]]
        return Detections(boxes, self._classes[self._labels[rows]], self._scores[rows])

    def _read_boxes(self, arrays: dict[str, np.ndarray]) -> None:
        self.sizes = as_floats(arrays["sizes"], "sizes", (len(self.names), 2), np.float32)
        refuse(
            ~((self.sizes > 0) & np.isfinite(self.sizes)),
            lambda i: f"image {self.names[i]!r} needs a positive size, not {self.sizes[i]}.",
        )
        self.boxes = np.array(as_floats(arrays["boxes"], "boxes", (None, 4), np.float32))
        self.box_offsets = self._offsets(arrays["box_counts"], "box_counts", len(self.boxes))

        def describe(row: int) -> str:
            image = self.box_offsets.searchsorted(row, "right") - 1
            return f"image {self.names[image]!r}, box {row - self.box_offsets[image]}"

        check_boxes(self.boxes, describe)
        # Torch gives a size as height and width. Some real boxes overrun, so the majority decides.
        reach = box_extents(self.boxes, self.box_offsets)
        fit, fit_swapped = ((reach <= 1.02 * s).all(1) for s in (self.sizes, self.sizes[:, ::-1]))
        if fit_swapped.sum() > fit.sum():
            image = int((fit_swapped & ~fit).argmax())
            raise DataError(
                f"a size is a width and then a height, but the boxes fit them only the other way "
                f"round. Image {self.names[image]!r} has the size {self.sizes[image].tolist()}, "
                f"and boxes that reach {reach[image].tolist()}."
            )

    def _read_detections(self, arrays: dict[str, np.ndarray], classes: list[str]) -> None:
        scores = np.array(as_floats(arrays.get("scores", []), "scores", (None,), np.float32))
        refuse(~((scores >= 0) & (scores <= 1)), lambda i: f"scores[{i}] is not in 0 to 1.")
        labels = np.array(as_integers(arrays.get("labels", []), "labels", (len(scores),)))
        refuse(
            (labels < 0) | (labels >= len(classes)),
            lambda i: f"labels[{i}] is {labels[i]}, but {len(classes)} classes are listed, from 0.",
        )
        counts = arrays.get("detection_counts", np.zeros(len(self.names)))
        self._detection_offsets = self._offsets(counts, "detection_counts", len(scores))
        self._scores, self._labels, self._classes = scores, labels, np.array(classes, object)
        self.first_detections = self.box_offsets[1:] - np.diff(self._detection_offsets)
        refuse(
            self.first_detections < self.box_offsets[:-1],
            lambda i: f"image {self.names[i]!r} has more detections than boxes.",
        )

    def _read_features(self, arrays: dict[str, np.ndarray]) -> None:
        def stored(name: str, *shape: int | None) -> Any:
            if (array := arrays.get(name)) is None:
                return None
            if array.dtype.kind != "f" or 0 in array.shape[1:]:
                raise DataError(f"{name} needs floats, but has {array.dtype} of {array.shape}.")
            return as_floats(array, name, shape)

        counts = np.diff(self.box_offsets)
        maps = stored("maps", len(self.names), None, None, None)
        unions = stored("union_features", int(counts @ counts), None)
        if maps is not None and unions is not None:
            raise DataError("maps and union_features both describe union boxes. Keep one.")
        self.maps = None if maps is None else StoredRows(maps)
        self.features = StoredRows(
            stored("features", len(self.boxes), None),
            unions=None if unions is None else UnionRows(StoredRows(unions), counts),
        )

    def _offsets(self, given: np.ndarray, name: str, total: int) -> np.ndarray:
        counts = as_integers(given, name, (len(self.names),))
        if (counts < 0).any() or (counts > total).any() or counts.sum() != total:
            raise DataError(f"{name} must be counts that add up to {total}, but is {counts}.")
        return offsets_of(counts)


def _mapped(path: Path) -> tuple[_Metadata, dict[str, np.ndarray]]:
    """Return a safetensors file's metadata, and its arrays as read-only memory maps."""
    if not path.is_file():
        raise DataError("there is no such file. If it has moved, give its place with --features.")
    try:
        with safe_open(path, "np") as file:  # It checks that the header fits the file.
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise DataError(f"not a whole safetensors file: {error}") from None
    if "format" not in metadata or not metadata["format"].startswith("qphead-features"):
        raise DataError(
            f"a feature file has the format {FORMAT!r} in its metadata. Write one with "
            "sgg_backbone.features.write_features. For a network's weights, give their folder."
        )
    checked = validated(metadata, _Metadata)
    # The library's own arrays are copies in memory.
    content = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    header, arrays = json.loads(content[8:start].tobytes()), {}
    del header["__metadata__"]
    if not set(_REQUIRED) <= header.keys() <= {*_REQUIRED, *_OPTIONAL}:
        raise DataError(
            f"needs the arrays {', '.join(_REQUIRED)}, and may have {', '.join(_OPTIONAL)}, but "
            f"has {', '.join(list(header)[:12])}."
        )
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise DataError(f"{name} is {entry['dtype']}. Save it as one of {', '.join(_DTYPES)}.")
        raw = content[start:][slice(*entry["data_offsets"])]
        arrays[name] = raw.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return checked, arrays


def _signature_of(extractor: str) -> list[float]:
    """Return numbers that differ widely for any other name."""
    return [byte - 127.5 for byte in hashlib.sha256(extractor.encode()).digest()[:16]]
