"""Feature extraction for all of a photo's boxes, in one pass of a frozen pretrained network."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from sgg_backbone.data.batches.box_means import pool_boxes
from sgg_backbone.features import networks
from sgg_backbone.features.networks import NetworkName, Normalisation
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import read_json
from sgg_backbone.io.photos import Photo, scaled

DEFAULT_EXTRACTOR = "dinov2"
GRID = 8
"""The rows, and the columns, of the coarse map that union boxes are pooled from."""

# Long sides in pixels. A convolutional map has a cell for every 32 pixels, so it needs more.
_TRANSFORMER_SIDE, _CONVOLUTION_SIDE, _RCNN_SIDE = 336, 640, 1024
_ADVICE = "Give dinov2, timm/NAME, torchvision/NAME, a vision model on the hub, or a local folder."

Run = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Maps pixels and boxes, scaled to 0–1, to box features and a feature map (rows, columns, C)."""


@dataclass(frozen=True, eq=False)
class Extractor:
    """A pretrained network, with the size and normalisation of its input.

    Attributes:
        side: The long side of its input.
        multiple: What both sides are rounded to. If it is ``side``, the input is square.
    """

    network: nn.Module
    run: Run
    normalisation: Normalisation
    side: int
    multiple: int = 32

    def prepare(self, photo: Photo) -> Tensor:
        """Return the network's input."""
        size = scaled(photo.size, self.side / max(photo.size), self.multiple)
        return networks.as_input(photo, size, self.normalisation)

    @torch.inference_mode()
    def describe(self, pixels: Tensor, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return box features ``[n, D]`` and a map ``[GRID, GRID, C]``, as float16.

        Args:
            pixels: From `prepare`.
            boxes: ``[n, 4]`` as fractions of the photo's sides.
        """
        device = next(self.network.parameters()).device
        shares = torch.as_tensor(boxes, dtype=torch.float32, device=device)
        features, fine = self.run(pixels.to(device), shares)
        corners = torch.cartesian_prod(*[torch.arange(GRID, device=device)] * 2).flip(1)
        coarse = pool_boxes(fine, torch.hstack([corners, corners + 1]) / GRID)
        features, coarse = features.half(), coarse.half().unflatten(0, (GRID, GRID))
        if not (features.isfinite().all() and coarse.isfinite().all()):
            raise DataError("The extractor gives features that are not finite in float16.")
        return features.numpy(force=True), coarse.numpy(force=True)

    @cached_property
    def probe(self) -> tuple[np.ndarray, np.ndarray]:
        """What `describe` gives for one box on a fixed pattern."""
        pattern = (np.arange(16 * 48 * 3) ** 2 % 251).astype(np.uint8).reshape(16, 48, 3)
        pixels = self.prepare(Photo(Image.fromarray(pattern), (48, 16)))
        return self.describe(pixels, np.array([[0.1, 0.1, 0.9, 0.9]]))

    @property
    def signature(self) -> list[float]:
        """A fingerprint of the weights: 16 numbers, stable across devices and library versions."""
        return [part.sum().item() for part in np.array_split(self.probe[0][0].astype(float), 16)]


def same_signature(first: Any, second: Any) -> bool:
    """Whether two signatures differ by no more than rounding can explain."""
    return bool(np.linalg.norm(np.subtract(first, second)) <= 0.02 * np.linalg.norm(first))


def load_extractor(
    name: str | Path = DEFAULT_EXTRACTOR, device: torch.device | str = "cpu"
) -> Extractor:
    """Load a network by name, or from a folder that Transformers or timm saved."""
    parsed = NetworkName.parse(name)
    library, _, model = parsed.source.rpartition("/")
    with networks.loading(parsed, _ADVICE):
        if parsed.folder and "architecture" in read_json(parsed.folder / "config.json"):
            # Without this file, timm would unpickle whatever else it finds.
            if not (parsed.folder / "model.safetensors").is_file():
                raise DataError(f"{parsed.folder} needs its weights as model.safetensors.")
            extractor = _timm(f"local-dir:{parsed.folder}", parsed.side)
        elif library == "torchvision" or (not library and model.startswith("fasterrcnn")):
            extractor = _torchvision(model, parsed.side)
        elif library == "timm" or (not library and not parsed.folder):
            if ":" in model:  # timm would take "local-dir:" or "hf-hub:" as another source.
                raise DataError(f"{model!r} is not a name in timm. {_ADVICE}")
            extractor = _timm(model, parsed.side)
        else:
            extractor = _transformers(parsed)
        extractor.network.eval().requires_grad_(False).to(device)
        extractor.probe  # noqa: B018  A network that gives no map is refused here.
    return extractor


def _transformers(name: NetworkName) -> Extractor:
    model = networks.from_transformers("AutoModel", name)
    model = getattr(model, "vision_model", model)
    accepted = inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in accepted else {}
    # Networks in stages, such as ConvNeXt and Swin, have a patch size for their first stage only.
    patch = None if hasattr(model.config, "depths") else getattr(model.config, "patch_size", None)
    run = _pooling(lambda x: model(pixel_values=x, **options).last_hidden_state, patch or 32)
    side = name.side or (_TRANSFORMER_SIDE if patch else _CONVOLUTION_SIDE)
    normalisation = networks.normalisation(networks.preprocessing(name))
    return Extractor(model, run, normalisation, side, patch or 32)


def _timm(name: str, side: int | None) -> Extractor:
    import timm

    model: Any = timm.create_model(name, pretrained=True, num_classes=0)
    settings = model.pretrained_cfg
    channels_last = getattr(model, "output_fmt", None) == "NHWC"
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", (32,))
    run = _pooling(model.forward_features, np.ravel(patch)[0], channels_last)
    normalisation = settings["mean"], settings["std"]
    if not settings.get("fixed_input_size"):
        return Extractor(model, run, normalisation, side or _CONVOLUTION_SIDE)
    fixed = settings["input_size"][-1]
    if side not in (None, fixed):
        raise DataError(f"{name} takes {fixed} pixels only. Leave out @{side}.")
    return Extractor(model, run, normalisation, fixed, fixed)


def _torchvision(name: str, side: int | None) -> Extractor:
    from torchvision import models

    classifier = name in models.list_models(models)
    if name.startswith("fasterrcnn"):
        return _faster_rcnn(models.get_model(name, weights="DEFAULT"), side or _RCNN_SIDE)
    if not classifier or name.startswith(("vit", "swin", "maxvit", "inception", "googlenet")):
        raise DataError(
            f"From torchvision, Faster R-CNN and plain convolutional classifiers such as vgg16 and "
            f"resnext101_32x8d can be used, but not {name!r}. timm/NAME has the others."
        )
    parts = models.get_model(name, weights="DEFAULT").named_children()
    before_pooling = takewhile(lambda part: part[0] not in ("avgpool", "classifier", "fc"), parts)
    trunk = nn.Sequential(*(module for _, module in before_pooling))
    preset = models.get_model_weights(name)["DEFAULT"].transforms()
    normalisation = tuple(preset.mean), tuple(preset.std)
    return Extractor(trunk, _pooling(trunk, 32), normalisation, side or _CONVOLUTION_SIDE)


def _faster_rcnn(model: Any, side: int) -> Extractor:
    """Describe a box as the detector's second stage does, and unions by a level of its pyramid."""

    def run(pixels: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        height, width = pixels.shape[2:]
        levels = model.backbone(pixels)
        corners = boxes.clamp(0, 1) * boxes.new_tensor([width, height] * 2)
        crops = model.roi_heads.box_roi_pool(levels, [corners], [(height, width)])
        return model.roi_heads.box_head(crops), [*levels.values()][-2][0].permute(1, 2, 0)

    return Extractor(model, run, (model.transform.image_mean, model.transform.image_std), side)


def _pooling(forward: Callable[[Tensor], Tensor], patch: int, channels_last: bool = False) -> Run:
    """Describe a box by its mean over the last map, or over the patches' tokens."""

    def run(pixels: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        fine = forward(pixels)[0]
        if fine.ndim == 2:
            rows, columns = (side // patch for side in pixels.shape[2:])
            # Class and register tokens come first.
            fine = fine[-rows * columns :].unflatten(0, (rows, columns))
        elif not channels_last:
            fine = fine.permute(1, 2, 0)
        return pool_boxes(fine, boxes), fine

    return run
