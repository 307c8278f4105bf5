"""Reading photos of any kind as 8-bit RGB, at no more than the size that is needed."""

import stat
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from sgg_backbone.io.errors import DataError, listing

MAX_PIXELS = 500_000_000
SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".webp", ".avif", ".bmp", ".gif",
    ".tif", ".tiff", ".ppm", ".pgm",
)  # fmt: skip

# Pillow goes by a file's content, and would hand PostScript named photo.jpg to Ghostscript.
_FORMATS = ("JPEG", "MPO", "JPEG2000", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "GIF", "TIFF", "PPM")
_ORIENTATION = ExifTags.Base.Orientation
_SIDEWAYS = (5, 6, 7, 8)  # The EXIF orientations that swap width and height.
_pillow_limit = threading.Lock()


@dataclass(frozen=True, eq=False)
class Photo:
    """RGB ``pixels``, perhaps reduced, and the full width and height, which boxes refer to."""

    pixels: Image.Image
    size: tuple[int, int]


def read_photo(source: Any, long_side: int, *, upright: bool = False) -> Photo:
    """Read a file, a Pillow image, or an array or tensor of pixels.

    Args:
        source: Transparent parts become white, and deeper samples are scaled to 8 bits.
        long_side: The pixels may be reduced as far as this; a JPEG is then decoded in part.
        upright: Turn the photo as its EXIF tag says. Pillow always turns a TIFF.
    """
    if isinstance(source, Photo):
        return source
    if not isinstance(source, str | Path):
        image = source if isinstance(source, Image.Image) else _from_array(source)
        return _converted(image, image.size, long_side, upright)
    with _opened(Path(source).expanduser()) as image:
        size = image.size
        image.draft(None, scaled(size, long_side / max(size)))
        if image.format == "TIFF":  # Its decoder looks at the limit once more.
            with _without_pillows_limit():
                image.load()
        return _converted(image, size, long_side, upright)


def check_photos(paths: Iterable[Path]) -> None:
    """Decode every photo at a small size, and name together all that are missing or broken."""

    def fault(path: Path) -> str | None:
        try:
            read_photo(path, 32)
        except DataError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(4) as pool:
        faults = list(filter(None, pool.map(fault, paths)))
    if faults:
        raise DataError(
            f"Missing or broken photos ({len(faults)}). Restore them, or leave them out:"
            + listing(faults)
        )


def photo_size(path: Path) -> tuple[float, float]:
    """Return the width and height in a photo's header, or NaNs where there is none to read."""
    # Annotations are of use without photos; code that needs the pixels reports the error.
    with suppress(DataError), _opened(path) as image:
        return image.size
    return np.nan, np.nan


def is_sideways(path: Path) -> bool:
    """Whether turning a photo upright by its EXIF tag swaps the sides that `photo_size` gives."""
    with suppress(DataError), _opened(path) as image:
        # Pillow always turns a TIFF, and gives its upright size.
        return image.format != "TIFF" and image.getexif().get(_ORIENTATION) in _SIDEWAYS
    return False


def photo_suffix(path: Path) -> str:
    """Return a photo's extension or, if that is not a photo's, its format's; "" if it has none."""
    if path.suffix.lower() in SUFFIXES:
        return path.suffix
    with suppress(DataError), _opened(path) as image:
        return ".jp2" if image.format == "JPEG2000" else f".{image.format}".lower()
    return ""


def scaled(size: tuple[int, int], factor: float, multiple: int = 1) -> tuple[int, int]:
    """Return a width and height times ``factor``, each the nearest positive ``multiple``."""
    width, height = (max(round(side * factor / multiple), 1) * multiple for side in size)
    return width, height


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Lift Pillow's decompression-bomb limit, which rejects 200-megapixel phone photos."""
    with _pillow_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Yield a photo that is not yet decoded, and name the file in any failure to decode it."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Reading a pipe or a device may never end.
            raise ValueError("not a file")
        # Given a name, Pillow maps raw pixels, and scrambles those of a TIFF that lies sideways.
        with path.open("rb") as file:
            with _without_pillows_limit():
                image = Image.open(file)
            if image.format not in _FORMATS:
                raise ValueError(f"{image.format} files are not read. Save it as JPEG or PNG")
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise ValueError(f"{width} × {height} is past the {MAX_PIXELS:,} pixel limit")
            yield image
    except UnidentifiedImageError:
        raise DataError(f"{path}: not a photo in a known format. Save it as JPEG or PNG") from None
    except Exception as error:  # On a damaged file, Pillow's decoders raise almost anything.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise DataError(f"{path}: {cause}") from None


def _converted(image: Image.Image, size: tuple[int, int], long_side: int, upright: bool) -> Photo:
    image.load()  # This turns a TIFF, and takes its tag away.
    orientation = image.getexif().get(_ORIENTATION) if upright else None
    if image.mode.startswith(("I", "F")):  # Pillow would clip these when it converts them.
        image = Image.fromarray(_as_bytes(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = image.convert("RGB").reduce(max(max(image.size) // (2 * long_side), 1))
    if orientation:
        # Pillow writes all tags anew when it turns a photo, and fails on any that is damaged.
        pixels.info.clear()
        pixels.getexif()[_ORIENTATION] = orientation
        ImageOps.exif_transpose(pixels, in_place=True)
    return Photo(pixels, size[::-1] if orientation in _SIDEWAYS else size)


def _from_array(source: Any) -> Image.Image:
    pixels = source.numpy(force=True) if hasattr(source, "detach") else np.asarray(source)
    if pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]:
        pixels = pixels.transpose(1, 2, 0)
    shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    if not shaped or not pixels.size or pixels.dtype.kind not in "iuf":
        raise DataError(
            "A photo must be a path, a Pillow image, or numbers of shape [height, width, channels] "
            f"or [channels, height, width], but is {pixels.dtype.name} of {list(pixels.shape)}."
        )
    return Image.fromarray(_as_bytes(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def _as_bytes(samples: np.ndarray) -> np.ndarray:
    """Scale samples to 8 bits from the smallest of 0–1, 0–255 and 0–65535 that holds them."""
    if samples.dtype == np.uint8:
        return samples
    if not samples.min() >= 0 or not np.isfinite(top := samples.max()):
        raise DataError("A photo's samples must be finite and not negative. Do not normalise it.")
    peak = min((p for p in (1, 255, 65535) if p >= top), default=top)
    return (samples * np.float32(255 / peak)).round().astype(np.uint8)
