"""Writing a feature file, one image at a time."""

import json
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from sgg_backbone.features.files.reader import FORMAT, FeatureFile
from sgg_backbone.features.networks import FEATURE_FILE_SUFFIX
from sgg_backbone.io.arrays import Shape, as_floats
from sgg_backbone.io.errors import DataError, located
from sgg_backbone.io.files import atomic_write

_TRIAL_IMAGES = 100


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """One image's n boxes: the annotated ones, followed by d detections. Arrays may be tensors.

    Attributes:
        name: The image's file name in the annotations.
        size: The width and height that the boxes refer to, such as the detector's input size.
        boxes: ``[n, 4]`` rows of (x1, y1, x2, y2).
        features: ``[n, D]``. Half precision is kept.
        scores: ``[d]``, from 0 to 1.
        labels: The detector's name for the class of each of the d detections.
        union_features: ``[n, n, C]``, by subject and object.
        feature_map: ``[rows, columns, C]``, to pool union features from. It is far smaller.
    """

    name: str
    size: Any
    boxes: Any
    features: Any
    scores: Any = ()
    labels: Sequence[str] = ()
    union_features: Any = None
    feature_map: Any = None


class _Spool:
    """An array that grows on disk. Its first rows set the shape and precision of all."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._empty: np.ndarray | None = None

    def add(self, given: Any, name: str, leading: tuple[int, ...], axes: int) -> None:
        """Add ``given``, whose ``leading`` axes count rows and are followed by ``axes`` more."""
        if 0 in leading:
            return
        trailing: Shape = (None,) * axes if self._empty is None else self._empty.shape[1:]
        rows = as_floats(given, name, leading + trailing)
        if self._empty is None:
            half = str(getattr(given, "dtype", "")) in ("float16", "torch.float16")
            dtype = np.float16 if half else np.float32
            self._empty = np.empty((0, *rows.shape[len(leading) :]), dtype)
        rows = as_floats(rows, name, rows.shape, self._empty.dtype)
        if not rows.size or not np.isfinite(rows).all():
            raise DataError(f"{name} must be finite in {rows.dtype}, and not empty.")
        self._file.write(rows.tobytes())

    def array(self) -> np.ndarray | None:
        if self._empty is None:
            return None
        self._file.flush()
        return np.memmap(self._file, self._empty.dtype, "r").reshape(-1, *self._empty.shape[1:])


def new_feature_file(path: str | Path) -> Path:
    """Return the path, if a feature file can be written there."""
    path = Path(path).expanduser()
    if path.suffix.lower() != FEATURE_FILE_SUFFIX or path.exists():
        raise DataError(f"{path} must be a new file whose name ends in {FEATURE_FILE_SUFFIX}.")
    return path


def write_features(
    path: str | Path,
    images: Iterable[ImageFeatures],
    extractor: str,
    signature: Sequence[float] | None = None,
) -> None:
    """Write a feature file, which ``--features`` reads in place of the photos.

    One image is held in memory at a time. The file appears only when it is complete, and until
    then takes twice its size on disk.

    Args:
        path: A new file that ends in ``.safetensors``.
        images: Those of all splits, in any order.
        extractor: A name for the network and its weights. A run refuses files with another name.
        signature: For one of qphead's extractors, its signature, which then counts instead.
    """
    names, classes = list[str](), dict[str, int]()
    small: dict[str, list[np.ndarray]] = {key: [] for key in ("sizes", "boxes", "scores", "labels")}
    with atomic_write(new_feature_file(path)) as temporary, ExitStack() as stack:
        large = {
            key: _Spool(stack.enter_context(tempfile.TemporaryFile(dir=temporary.parent)))
            for key in ("features", "union_features", "maps")
        }

        def save() -> None:
            lists = {"images": names, "classes": list(classes), "signature": signature}
            metadata = {key: json.dumps(each) for key, each in lists.items() if each}
            _save(
                path, temporary, small, large, {"format": FORMAT, "extractor": extractor} | metadata
            )

        kinds = set()
        for image in images:
            with located(f"Image {image.name!r}"):
                kinds.add((image.union_features is None, image.feature_map is None))
                if len(kinds) > 1 or (False, False) in kinds:
                    raise DataError("all images need union_features, or a feature_map, or neither.")
                _add(image, small, large, classes)
            names.append(str(image.name))
            # A mistake that all images share should not wait for hours of extraction to end.
            if len(names) == _TRIAL_IMAGES and any(map(len, small["boxes"])):
                save()
        save()


def _save(
    path: str | Path,
    temporary: Path,
    small: dict[str, list[np.ndarray]],
    large: dict[str, _Spool],
    metadata: dict[str, str],
) -> None:
    """Write the images so far to ``temporary``, and check them by opening it."""
    arrays = {key: rows for key, each in large.items() if (rows := each.array()) is not None}
    if "features" not in arrays:
        raise DataError(f"{path} needs some boxes, but its {len(small['boxes'])} images have none.")
    arrays |= {key: np.concatenate(parts) for key, parts in small.items()}
    arrays["box_counts"] = np.array(list(map(len, small["boxes"])))
    arrays["detection_counts"] = np.array(list(map(len, small["scores"])))
    temporary.touch()
    mode = temporary.stat().st_mode  # The library would let only the owner read it.
    try:
        save_file(arrays, temporary, metadata)
    except SafetensorError as error:
        raise OSError(f"{path} could not be written: {error}") from None
    temporary.chmod(mode)
    try:
        FeatureFile(temporary)
    except DataError as error:
        raise DataError(str(error).replace(str(temporary), str(path))) from None


def _add(
    image: ImageFeatures,
    small: dict[str, list[np.ndarray]],
    large: dict[str, _Spool],
    classes: dict[str, int],
) -> None:
    boxes = as_floats(image.boxes, "boxes", (None, 4), np.float32)
    if not all(isinstance(label, str) for label in image.labels):
        raise DataError("labels must be the names of classes, not their numbers.")
    labels = [classes.setdefault(label, len(classes)) for label in image.labels]
    # Copies, since a caller may fill the same arrays again for the next image.
    small["boxes"].append(boxes.copy())
    small["sizes"].append(as_floats(image.size, "size", (2,), np.float32)[None].copy())
    small["scores"].append(as_floats(image.scores, "scores", (len(labels),), np.float32).copy())
    small["labels"].append(np.array(labels, np.int64))
    large["features"].add(image.features, "features", (len(boxes),), 1)
    if image.union_features is not None:
        large["union_features"].add(image.union_features, "union_features", (len(boxes),) * 2, 1)
    if image.feature_map is not None:
        large["maps"].add(image.feature_map, "feature_map", (), 3)
