"""Naming and loading pretrained networks, and preparing photos as their input."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sgg_backbone.io.errors import DataError, vision_extra
from sgg_backbone.io.photos import Photo

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
SIDES = range(64, 2049)
FEATURE_FILE_SUFFIX = ".safetensors"

_ALIASES = {"dinov2": "facebook/dinov2-small", "detr": "facebook/detr-resnet-50"}
_FILES = (".json", FEATURE_FILE_SUFFIX)

Normalisation = tuple[Sequence[float], Sequence[float]]
"""The mean and standard deviation of each channel."""


@dataclass(frozen=True)
class NetworkName:
    """``SOURCE`` or ``SOURCE@SIDE``: a name or an absolute path, and an input size in pixels."""

    source: str
    side: int | None = None

    @classmethod
    def parse(cls, text: str | Path) -> Self:
        """Parse a name into its canonical form, with aliases and relative paths resolved."""
        source, side = str(text).strip(), None
        if not Path(source).exists() and (match := re.fullmatch(r"(.+)@(\d+)", source)):
            source, side = match[1], int(match[2])
            if side not in SIDES:
                raise ValueError(f"The size in {text} must be from {SIDES[0]} to {SIDES[-1]}.")
        if not source:
            raise ValueError("A network's name or folder is needed, but the name is empty.")
        if source.lower() in _ALIASES:
            return cls(_ALIASES[source.lower()], side)
        path = Path(source).expanduser()
        if path.exists() or source.startswith((".", "~")) or path.suffix.lower() in _FILES:
            return cls(str(path.resolve()), side)
        return cls(re.sub(r"^(timm|torchvision):", r"\1/", source), side)

    def __str__(self) -> str:
        return self.source if self.side is None else f"{self.source}@{self.side}"

    @property
    def is_feature_file(self) -> bool:
        """Whether it names a file of features, in place of a network."""
        return self.source.lower().endswith(FEATURE_FILE_SUFFIX)

    @property
    def folder(self) -> Path | None:
        """The local folder, if the name is a path."""
        path = Path(self.source)
        if path.is_absolute() and not path.is_dir():
            raise DataError(
                f"{path} is not a folder. Copy the network there, or name its new place."
            )
        return path if path.is_absolute() else None


@contextmanager
def loading(name: NetworkName, advice: str) -> Iterator[None]:
    """Turn a library's failure to load a network into one message. Restore torch's RNG state."""
    with vision_extra(name), torch.random.fork_rng([]):
        try:
            yield
        except (DataError, ImportError):
            raise
        # The hub's client, three model libraries and safetensors share no narrower class.
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise DataError(f"{name} could not be loaded: {cause} {advice}") from error


def from_transformers(auto_class: str, name: NetworkName) -> Any:
    """Load a model of Transformers, with no pickle, no code from the hub and no random weight."""
    import transformers

    verbosity = transformers.logging.get_verbosity()
    bars = transformers.logging.is_progress_bar_enabled()
    # Its report lists each weight that we have no use for, such as a classifier's.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = getattr(transformers, auto_class).from_pretrained(
            name.source,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation=None,  # A model's settings could name a kernel on the hub.
            dtype=torch.float32,
            output_loading_info=True,
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise DataError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return model.eval()


def preprocessing(name: NetworkName) -> dict[str, Any]:
    """Return the settings of a Transformers model's image processor; a folder may have none."""
    from transformers import ImageProcessingMixin

    if name.folder and not any(name.folder.glob("*processor_config.json")):
        return {}
    return ImageProcessingMixin.get_image_processor_dict(name.source)[0]


def normalisation(settings: dict[str, Any]) -> Normalisation:
    """Return what an image processor's settings normalise by; by default ImageNet's values."""
    if not settings.get("do_normalize", True):
        return (0, 0, 0), (1, 1, 1)
    return settings.get("image_mean", IMAGENET[0]), settings.get("image_std", IMAGENET[1])


def as_input(photo: Photo, size: tuple[int, int], normalised_by: Normalisation) -> Tensor:
    """Return the whole photo, resized and never cropped, as ``(1, 3, height, width)``."""
    pixels = np.asarray(photo.pixels.resize(size, Image.Resampling.BICUBIC), np.float32)
    mean, deviation = 255 * np.array(normalised_by, np.float32)
    return torch.as_tensor((pixels - mean) / deviation)[None].permute(0, 3, 1, 2)
