"""Aligning boxes with their photos: the scale between them, and any EXIF rotation."""

import logging
import struct
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgg_backbone.data.scenes import Scenes
from sgg_backbone.graphs import box_extents
from sgg_backbone.io.cache import read_once
from sgg_backbone.io.errors import DataError, listing, printable
from sgg_backbone.io.photos import is_sideways, photo_size

# As a share of the long side. A resized photo's sides are rounded, and so are listed sizes.
_TOLERANCE = 0.02
_SIZE = struct.Struct("<2d")

_log = logging.getLogger(__name__)


class Alignment(NamedTuple):
    """How to map the boxes of I images onto their photos.

    Attributes:
        pixels: ``[I, 2]``: the photo's width and height, the same way up as the boxes. It is NaN
            where the photo is missing or broken.
        scales: ``[I]``: the photo's pixels for each unit of the boxes; 1 with no photo or no size.
        upright: ``[I]``: whether the boxes follow the photo as its EXIF tag turns it.
    """

    pixels: np.ndarray
    scales: np.ndarray
    upright: np.ndarray


def align_photos(scenes: Scenes) -> Alignment:
    """Compare each listed size with the photo's.

    A photo of the listed shape is a resized copy. If it has that shape only once its EXIF tag has
    turned it, the boxes were drawn on the upright photo.

    Raises:
        DataError: If a photo has another shape, and boxes that fit the listed size overrun it.
    """
    photos, upright = scenes.photos or (), np.zeros(len(scenes), bool)
    pixels = np.full((len(scenes), 2), np.nan)
    for image, packed in enumerate(read_once("sizes", photos, _packed_size, _SIZE.size)):
        if packed:
            pixels[image] = _SIZE.unpack(packed)
    compared = scenes.has_size & ~np.isnan(pixels[:, 0])
    scales = np.where(compared, pixels.max(1) / scenes.sizes.max(1), 1)
    listed = scenes.sizes * scales[:, None]
    misfit, turned_misfit = (np.abs(each - listed).max(1) for each in (pixels, pixels[:, ::-1]))
    slack = _TOLERANCE * pixels.max(1) + 1
    turned = compared & (turned_misfit < misfit) & (turned_misfit <= slack)
    for image in np.flatnonzero(turned).tolist():
        upright[image] = is_sideways(photos[image])
    pixels[upright] = pixels[upright, ::-1]

    def describe(image: int) -> str:
        sizes = ("{:g} × {:g}".format(*each[image]) for each in (pixels, scenes.sizes))
        return "{} is {}, but is listed as {}".format(photos[image], *sizes)

    reshaped = compared & ~upright & (misfit > slack)
    reach = box_extents(scenes.boxes, scenes.box_offsets) * scales[:, None] - slack[:, None]
    if len(wrong := np.flatnonzero(reshaped & (reach > pixels).any(1) & (reach <= listed).all(1))):
        raise DataError(
            f"A photo must have the shape of its listed size, but {len(wrong):,} do not, and their "
            "boxes would overrun them. Restore the photos that were annotated or, if the boxes "
            "are in these photos' pixels, remove the listed widths and heights:"
            + listing(list(map(describe, wrong.tolist())))
        )
    if reshaped.any():
        _log.warning(
            "%d photos have another shape than their listed size. Their boxes fit them, and are "
            "scaled by the long side. For example, %s.",
            reshaped.sum(),
            printable(describe(int(reshaped.argmax()))),
        )
    return Alignment(pixels, scales, upright)


def with_photo_sizes(scenes: Scenes) -> tuple[Scenes, Alignment]:
    """Return the scenes with their photos' sizes in place of unknown ones, and their alignment."""
    alignment = align_photos(scenes)
    if (found := ~scenes.has_size & ~np.isnan(alignment.pixels[:, 0])).any():
        scenes = replace(scenes, sizes=np.where(found[:, None], alignment.pixels, scenes.sizes))
    return scenes, alignment


def _packed_size(photo: Path) -> bytes | None:
    size = photo_size(photo)
    return None if np.isnan(size).any() else _SIZE.pack(*size)
