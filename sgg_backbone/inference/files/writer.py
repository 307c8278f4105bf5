"""Writing a split's predictions to one file, an image at a time."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import orjson

from sgg_backbone.data import Scenes
from sgg_backbone.graphs import Prediction
from sgg_backbone.inference.files.records import FORMAT, Header
from sgg_backbone.io.files import atomic_write

_START = f'{{"format":"{FORMAT}"'.encode()


def check_target(path: str | Path) -> Path:
    """Return a path to write predictions to, which may replace only earlier ones."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".json", ".jsonl"):
        raise ValueError(f"Predictions need a file that ends in .json or .jsonl, not {path}.")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_START)) != _START:
                raise FileExistsError(f"The predictions would replace {path}. Choose another file.")
    return path


@contextmanager
def prediction_writer(
    path: str | Path, header: Header, scenes: Scenes
) -> Iterator[Callable[[Prediction], None]]:
    """Yield a function that takes the prediction of each image of ``scenes``, in order.

    The file is JSON Lines if it ends in ``.jsonl``, and otherwise JSON. It appears only if the
    block succeeds.
    """
    path = check_target(path)
    lines = path.suffix.lower() == ".jsonl"
    head = json.dumps(header.model_dump() | {"format": FORMAT}, separators=(",", ":"))
    numbers, has_size = count(), scenes.has_size
    with atomic_write(path) as temporary, temporary.open("w") as file:

        def write(prediction: Prediction) -> None:
            image = next(numbers)
            entry = {
                "name": orjson.Fragment(json.dumps(scenes.names[image])),  # It may not be UTF-8.
                "size": scenes.sizes[image] if has_size[image] else None,
                "boxes": prediction.boxes,
                "labels": prediction.labels,
                "scores": prediction.label_scores,
                "pairs": prediction.pairs,
                "predicate_scores": prediction.predicate_scores,
            }
            # The shortest decimals that keep each float32, and so every rank and tie.
            text = orjson.dumps(entry, np.ascontiguousarray, orjson.OPT_SERIALIZE_NUMPY).decode()
            file.write(("\n" if lines or not image else ",\n") + text)

        file.write(head if lines else head.removesuffix("}") + ',"images":[')
        yield write
        file.write("\n" if lines else "\n]}\n")
