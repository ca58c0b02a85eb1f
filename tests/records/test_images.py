import contextlib
import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.encoding import store
from kerastrain.records.images import decode_pixels
from tests.records.making import (
    convert,
    encoded,
    examples,
    photo,
    picture,
    pixels,
    pixels_of,
    png,
    png_chunk,
    put,
)


def with_orientation(image, orientation, format="JPEG", **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(image, format, exif=exif, **options)


@pytest.mark.parametrize("side", [20, 70])
def test_lossless_formats_keep_their_pixels_whatever_the_extension(tmp_path, side):
    colour, grey = picture(0, side, side + 1), picture(1, side, side + 1, 1)
    palette = Image.fromarray(colour).quantize(16)
    expected = {
        "a/png-named.jpg": (encoded(colour), colour),
        "a/UPPER.PNG": (encoded(grey), grey),
        "a/no-extension": (encoded(colour), colour),
        "a/x.bmp": (encoded(colour, "BMP"), colour),
        "a/x.ppm": (encoded(colour, "PPM"), colour),
        "b/x.tif": (encoded(colour, "TIFF", compression="tiff_lzw"), colour),
        "b/x.webp": (encoded(colour, "WEBP", lossless=True), colour),
        "b/x.gif": (encoded(palette, "GIF"), np.reshape(palette.getpalette(), (-1, 3))[np.asarray(palette)]),
    }
    data = convert(put(tmp_path / "in", {name: content for name, (content, _) in expected.items()}))
    np.testing.assert_equal(pixels(data), {name: wanted for name, (_, wanted) in expected.items()})
    assert {features["image/format"] for _, features in examples(data)} == {b"raw" if side <= 64 else b"png"}
    assert data.manifest.channels == 3
    assert data.manifest.raw_shape is None


@pytest.mark.parametrize(
    ("mode", "options"), [("RGB", {}), ("RGB", {"progressive": True}), ("L", {}), ("CMYK", {})]
)
@pytest.mark.parametrize("side", [30, 300])
def test_jpegs_keep_their_bytes_and_tensorflow_agrees(tmp_path, mode, options, side):
    content = encoded(photo(0, side, side + 8).convert(mode), "JPEG", **options)
    ((_, features),) = examples(convert(put(tmp_path / "in", {"a/x.jpg": content})))
    assert features["image/encoded"] == content
    assert np.abs(pixels_of(features).astype(int) - decode_pixels(content)).max() <= 1


def test_alpha_goes_over_white():
    rgba = np.array([[[10, 20, 30, 255], [10, 20, 30, 0], [0, 100, 200, 128]]], np.uint8)
    assert decode_pixels(encoded(rgba)).tolist() == [[[10, 20, 30], [255, 255, 255], [127, 177, 227]]]
    assert decode_pixels(encoded(rgba[..., [1, 3]])).tolist() == [[[20], [255], [177]]]


def test_a_transparent_colour_is_matched_at_its_own_depth():
    key = png_chunk(b"tRNS", struct.pack(">H", 2))
    assert decode_pixels(png(2, 1, 4, 0, b"\x00\x23", key)).ravel().tolist() == [255, 51]
    key = png_chunk(b"tRNS", struct.pack(">3H", 0x1000, 0x2000, 0x3000))
    row = b"\x00" + struct.pack(">6H", 0x1000, 0x2000, 0x3000, 0x4000, 0x5000, 0x6000)
    assert decode_pixels(png(2, 1, 16, 2, row, key)).ravel().tolist() == [255, 255, 255, 0x40, 0x50, 0x60]


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bits_are_rescaled_not_clamped(format):
    deep = Image.fromarray(np.array([[0, 300, 0x8000, 0xFFFF]], np.uint16))
    assert decode_pixels(encoded(deep, format)).ravel().tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(format, orientation):
    upright = np.asarray(photo(1, 80, 100))
    sideways = upright.transpose(1, 0, 2)
    saved = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    saved += [sideways, sideways[::-1], sideways[::-1, ::-1], sideways[:, ::-1]]
    stored = store(with_orientation(saved[orientation - 1].copy(), orientation, format))
    assert (stored.height, stored.width) == (80, 100)
    assert np.abs(tf.io.decode_image(stored.encoded).numpy().astype(int) - upright).mean() < 4


def test_a_large_rotated_photo_stays_a_jpeg():
    stored = store(with_orientation(photo(0, 1000, 1100), 6))
    assert (stored.format, stored.height, stored.width) == ("jpeg", 1100, 1000)
    assert not Image.open(io.BytesIO(stored.encoded)).getexif()


@pytest.mark.parametrize(("orientation", "shape"), [(1, (75, 100)), (6, (100, 75))])
def test_max_side_shrinks_only_larger_images(orientation, shape):
    stored = store(with_orientation(photo(0, 600, 800), orientation), max_side=100)
    expected = np.rot90(np.asarray(photo(0, 75, 100)), -1 if orientation == 6 else 0)
    assert (stored.format, stored.height, stored.width) == ("jpeg", *shape)
    assert np.abs(decode_pixels(stored.encoded).astype(int) - expected).mean() < 3
    small = encoded(photo(0, 60, 100), "JPEG")
    assert store(small, max_side=100).encoded == small


def test_heic_with_and_without_the_extra(monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    file = io.BytesIO()
    pillow_heif.from_pillow(photo(0, 64, 80)).save(file, quality=95)
    assert np.abs(decode_pixels(file.getvalue()).astype(int) - np.asarray(photo(0, 64, 80))).mean() < 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match="pip install pillow-heif"):
        decode_pixels(file.getvalue())


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF"])
def test_truncated_files_are_refused(format):
    content = encoded(photo(0, 300, 400), format)
    for length in (20, len(content) // 2, len(content) * 9 // 10):
        with pytest.raises(InputError, match="damaged"):
            store(content[:length])


def test_a_jpeg_is_kept_only_if_tensorflow_can_decode_it():
    content = encoded(photo(0, 300, 400), "JPEG")
    middle = len(content) // 2
    damaged = [content[:-cut] for cut in (1, 2, 3, 8)] + [
        content + b"trailer",
        content[:middle] + b"\xff\xd9",
    ]
    damaged += [
        content[:middle] + fill + content[middle + 8 :]
        for fill in (bytes(8), b"\xff\xc4" * 4, b"\xff\xd8" * 4)
    ]
    kept = []
    for variant in damaged:
        with contextlib.suppress(InputError):
            kept.append(store(variant).encoded)
    assert {tuple(tf.io.decode_image(content).shape) for content in kept} == {(300, 400, 3)}


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize(
    "ending", [bytes(64), b"\0\0SEFH maker" * 8, b"\0" * 70_000 + b"\xff\xd8\xff\xd9"], ids=len
)
def test_a_jpeg_without_its_end_marker_is_mended_or_named(ending, options):
    content = encoded(photo(0, 90, 120), "JPEG", **options)
    assert store(content + ending).encoded == content + ending
    if options.get("progressive"):  # Without the marker, more scans may be missing.
        with pytest.raises(InputError, match="damaged"):
            store(content[:-2] + ending)
    else:
        stored = store(content[:-2] + ending)
        assert stored.changes[0] == "end marker was missing"
        np.testing.assert_equal(tf.io.decode_image(stored.encoded).numpy(), decode_pixels(content))


def test_half_a_download_in_a_file_of_full_size_is_refused():
    content = encoded(photo(0, 300, 400), "JPEG")
    with pytest.raises(InputError, match="truncated"):
        store(content[: len(content) // 2].ljust(4 * len(content), b"\0"))


@pytest.mark.parametrize("chunk", [b"iCCP", b"zTXt"])
def test_large_metadata_is_no_damage(chunk):
    large = png_chunk(chunk, b"name\0\0" + zlib.compress(bytes(3 << 20)))
    content = png(70, 1, 8, 0, bytes([0, *range(70)]), large)
    assert tf.io.decode_png(store(content).encoded).numpy().ravel().tolist() == list(range(70))


def tiff(bands, bits, photometric=1, sample_format=1, planar=1):
    tags = {256: 2, 257: 2, 258: bits, 259: 1, 262: photometric, 273: 8, 277: bands, 278: 2}
    tags |= {279: (size := 4 * bands * bits // 8), 284: planar, 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return (
        b"II*\0"
        + struct.pack("<I", 8 + size)
        + bytes(size)
        + struct.pack("<H", len(tags))
        + entries
        + bytes(4)
    )


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (tiff(13, 16), "13 band"),
        (tiff(4, 8, planar=2), "4 band"),
        (tiff(3, 32, photometric=2, sample_format=3), "of 32 bits"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (b"\xff\x0a" + bytes(40), "JPEG XL"),
        (b"\n<!DOCTYPE html><title>404", "web page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_we_do_not_read_is_named_and_not_called_damaged(content, named):
    with pytest.raises(InputError, match=named) as refusal:
        store(content)
    assert "damaged" not in str(refusal.value)


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_transparency_costs_one_more_copy_and_large_images_take_turns(tmp_path):
    side = 6000
    content = png(side, side, 8, 6, bytes(side * (1 + 4 * side)))
    source = put(tmp_path / "in", {f"a/{number}.png": content for number in (0, 8)})
    put(source, [f"a/{number}.png" for number in range(1, 8)])  # so that another thread gets the second
    script = (
        "import sys, kerastrain; kerastrain.convert(*sys.argv[1:], val_fraction=0, max_side=64);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    command = [sys.executable, "-c", script, source, tmp_path / "out"]
    peak = 1024 * int(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert peak < 2 * 4 * side**2 + (160 << 20)


def test_too_little_memory_names_the_image(tmp_path, monkeypatch):
    def refuse(*_):
        raise MemoryError

    source = put(tmp_path / "in", {"a/clear.png": encoded(picture(0, channels=4))})
    monkeypatch.setattr(Image, "new", refuse)
    with pytest.raises(InputError, match=r"a/clear.png: there is too little memory"):
        convert(source)


def test_too_many_pixels_are_refused_from_the_header():
    with pytest.raises(InputError, match=f"{limits.MAX_PIXELS:,}"):
        decode_pixels(png(60_000, 60_000, 8, 0, bytes(100)))


def test_a_huge_file_is_refused_unread(tmp_path):
    source = put(tmp_path / "in", ["a/good.png"])
    with (source / "a/huge.jpg").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match=r"a/huge.jpg: .* above the limit"):
        convert(source)
