"""Finding a photo's boxes with a pretrained detector."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgg_backbone.features import networks
from sgg_backbone.features.networks import NetworkName
from sgg_backbone.io.photos import Photo, scaled

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
MAX_CANDIDATES = 100

# The least short side that DETR was trained on. Its usual 800 takes three times as long.
_SHORT_SIDE = 480
_LONGEST = 5 / 3
_ADVICE = "Give an object detector on the hub, a local folder, or a JSON file of detections."


class Detections(NamedTuple):
    """One image's ``boxes[n, 4]``, with a class name ("" for none) and a score for each."""

    boxes: np.ndarray
    names: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Detector:
    """An object detector of Transformers, with its image processor.

    Attributes:
        side: The short side of its input, unless the long one would pass `long_side`.
    """

    network: Any
    processor: Any
    side: int

    @property
    def long_side(self) -> int:
        """The largest long side of its input."""
        return round(_LONGEST * self.side)

    @property
    def classes(self) -> list[str]:
        """The name of each class number."""
        names = self.network.config.id2label
        return [names.get(number, "") for number in range(max(names) + 1)]

    def prepare(self, photo: Photo) -> Tensor:
        """Return the network's input."""
        size = self.processor.size
        if size.get("height") and size.get("width"):  # Such a network knows one size only.
            sides = size["width"], size["height"]
        else:
            factor = min(self.side / min(photo.size), self.long_side / max(photo.size))
            sides = scaled(photo.size, factor, 32)
        return networks.as_input(photo, sides, networks.normalisation(self.processor.to_dict()))

    @torch.inference_mode()
    def candidates(self, pixels: Tensor) -> np.ndarray:
        """Return the best rows of (x1, y1, x2, y2, score, class), with boxes scaled to 0–1.

        There are always `MAX_CANDIDATES` rows; unused ones have a score of 0.
        """
        outputs = self.network(pixel_values=pixels.to(self.network.device))
        (found,) = self.processor.post_process_object_detection(outputs, threshold=0.0)
        rows = torch.column_stack([found["boxes"].clamp(0, 1), found["scores"], found["labels"]])
        best = rows[found["scores"].argsort(descending=True, stable=True)[:MAX_CANDIDATES]]
        return np.pad(best.numpy(force=True), ((0, MAX_CANDIDATES - len(best)), (0, 0)))

    def detect(self, photo: Photo) -> Detections:
        """Return all candidates, in the photo's pixels."""
        return as_detections(self.candidates(self.prepare(photo)), self.classes, photo.size)


def as_detections(candidates: np.ndarray, classes: list[str], size: Any) -> Detections:
    """Name the rows of `Detector.candidates`, and scale them to a width and height."""
    rows = candidates[candidates[:, 4] > 0]
    names = np.array([classes[int(number)] for number in rows[:, 5]], object)
    return Detections(rows[:, :4] * np.tile(size, 2).astype(np.float32), names, rows[:, 4])


def load_detector(
    name: str | Path = DEFAULT_DETECTOR, device: torch.device | str = "cpu"
) -> Detector:
    """Load a detector from the hub, or from a folder that Transformers saved."""
    parsed = NetworkName.parse(name)
    with networks.loading(parsed, _ADVICE):
        from transformers import AutoImageProcessor

        source = parsed.folder or parsed.source
        network = networks.from_transformers("AutoModelForObjectDetection", parsed)
        processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    return Detector(network.to(device), processor, parsed.side or _SHORT_SIDE)
