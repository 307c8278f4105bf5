import io
import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from sgg_backbone import DataError
from sgg_backbone.io import photos
from sgg_backbone.io.photos import check_photos, photo_size, read_photo

GREY = np.repeat(np.arange(0, 240, 5, dtype=np.uint8)[None], 32, axis=0)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.PNG"),
        ("LA", "a.png"),
        ("P", "a.gif"),
        ("RGBA", "a.png"),
        ("CMYK", "a.JPG"),
        ("I;16", "a.png"),
        ("I;16B", "a.tif"),
        ("F", "a.tiff"),
    ],
)
def test_every_mode_gives_the_same_pixels(tmp_path, mode, name):
    deep = {"I;16": GREY * np.uint16(257), "F": GREY / np.float32(255)}
    deep["I;16B"] = deep["I;16"].astype(">u2")
    image = Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(GREY).convert(mode)
    image.save(tmp_path / name)
    photo = read_photo(tmp_path / name, 100)
    assert photo.size == (48, 32)
    np.testing.assert_allclose(np.asarray(photo.pixels, int), np.dstack([GREY] * 3), atol=3)


def test_arrays_and_tensors_in_either_order():
    pixels = np.dstack([GREY, GREY // 2, GREY // 3])
    for source in (pixels, pixels / 255, torch.tensor(pixels).permute(2, 0, 1) / 255):
        np.testing.assert_array_equal(read_photo(source, 100).pixels, pixels)
    for wrong in (pixels - 0.5, np.zeros((9, 9, 9)), [], b"bytes"):
        with pytest.raises(DataError):
            read_photo(wrong, 100)


def test_transparent_parts_are_white():
    assert read_photo(Image.new("RGBA", (4, 4)), 4).pixels.getpixel((0, 0)) == (255, 255, 255)


def test_exif_turns_a_photo_only_when_asked(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(GREY).save(tmp_path / "a.jpg", exif=exif)
    raw, upright = (read_photo(tmp_path / "a.jpg", 100, upright=flag) for flag in (False, True))
    assert (raw.size, upright.size) == ((48, 32), (32, 48))
    np.testing.assert_array_equal(upright.pixels, np.rot90(raw.pixels, -1))


def test_large_photos_are_reduced_whatever_pillows_limit(tmp_path, monkeypatch):
    Image.new("L", (4000, 2000)).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    photo = read_photo(tmp_path / "a.jpg", 300)
    assert (photo.size, photo.pixels.size) == ((4000, 2000), (500, 250))
    assert Image.MAX_IMAGE_PIXELS == 1000
    monkeypatch.setattr(photos, "MAX_PIXELS", 1000)
    with pytest.raises(DataError, match="pixel limit"):
        read_photo(tmp_path / "a.jpg", 300)


def test_all_bad_photos_are_named_together(tmp_path):
    Image.effect_noise((200, 200), 50).save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:3000])
    (tmp_path / "text.jpg").write_text("not a photo")
    with pytest.raises(DataError, match=r"(?s)\(3\).*cut.jpg.*gone.jpg.*text.jpg") as error:
        check_photos(tmp_path / f"{name}.jpg" for name in ("cut", "gone", "good", "text"))
    assert "good.jpg" not in str(error.value)


def test_postscript_is_never_rendered(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(DataError, match=r"a\.jpg: EPS files are not read"):
        read_photo(tmp_path / "a.jpg", 100)


def test_a_files_name_stays_text_in_a_message(tmp_path):
    with pytest.raises(DataError) as caught:
        check_photos([tmp_path / "é\x1b[2J.jpg"])
    assert "é\\x1b[2J.jpg" in str(caught.value)


def sideways(kind):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.XResolution: 72.0})
    Image.fromarray(GREY).save(content := io.BytesIO(), kind, exif=exif.tobytes())
    return content.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
def test_an_upright_photos_size_is_that_of_its_pixels(tmp_path, kind):
    (tmp_path / "a").write_bytes(sideways(kind))
    photo = read_photo(tmp_path / "a", 100, upright=True)
    assert photo.size == photo.pixels.size == (32, 48)
    np.testing.assert_allclose(np.asarray(photo.pixels, int)[..., 1], np.rot90(GREY, -1), atol=8)


def test_a_damaged_tag_does_not_keep_a_photo_from_turning(tmp_path):
    resolution, content = b"\x01\x1a\x00\x05", sideways("JPEG")
    assert resolution in content
    (tmp_path / "a").write_bytes(content.replace(resolution, b"\x01\x00\x00\x05"))
    assert read_photo(tmp_path / "a", 100, upright=True).size == (32, 48)


def test_a_large_tiff_is_read_whatever_pillows_limit(tmp_path, monkeypatch):
    Image.new("L", (400, 200)).save(tmp_path / "a.tif", compression="tiff_lzw")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert read_photo(tmp_path / "a.tif", 20).size == (400, 200)


def test_a_pipe_is_never_opened(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    assert np.isnan(photo_size(tmp_path / "a.jpg")).all()
    with pytest.raises(DataError, match="not a file"):
        read_photo(tmp_path / "a.jpg", 100)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "JPEG2000", "PNG", "WEBP", "AVIF", "GIF", "TIFF"])
@given(place=st.integers(0, 330), byte=st.sampled_from([0, 1, 2, 5, 7, 255]))
def test_a_damaged_header_gives_a_photo_or_names_the_file(tmp_path_factory, kind, place, byte):
    content, file = bytearray(sideways(kind)), tmp_path_factory.getbasetemp() / "damaged.jpg"
    content[place % len(content)] = byte
    file.write_bytes(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(photos, "MAX_PIXELS", 10**6)
        try:
            outcome = read_photo(file, 32, upright=True).pixels.mode
        except DataError as error:
            outcome = str(error)
    assert outcome == "RGB" or "damaged.jpg" in outcome
