"""The graph's decoder against the converter's, which is Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from kerastrain.errors import InputError
from kerastrain.records.images import decode_pixels
from kerastrain.serving.decoding.files import decoder

LIMIT = 4_000_000
HEIGHT, WIDTH = 7, 13


def served(content, limit=LIMIT):
    return decoder(limit)(tf.constant(content)).numpy()


def difference(content):
    """The largest gap between the two decoders. Grey equals the same grey in three channels."""
    ours, pillows = served(content), decode_pixels(content)
    assert ours.shape[:2] == pillows.shape[:2]
    assert ours.shape[2] in (1, 3)
    return np.abs(ours.astype(int) - pillows).max()


def noise(mode="RGB", size=(WIDTH, HEIGHT), seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 4), np.uint8)
    if mode == "I;16":
        return Image.fromarray(pixels.view(np.uint16)[..., 0])
    return Image.fromarray(pixels if "A" in mode else pixels[..., :3]).convert(mode)


def encode(image, file_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def exif(orientation, order=">", kind=3):
    value = struct.pack(order + ("H2x" if kind == 3 else "I"), orientation)
    make = struct.pack(order + "HHI4s", 0x010F, 2, 4, b"abc")
    head = (b"MM" if order == ">" else b"II") + struct.pack(order + "HIH", 42, 8, 2)
    return b"Exif\0\0" + head + make + struct.pack(order + "HHI", 0x0112, kind, 1) + value + bytes(4)


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def bmp(bits, *, masks=(), header=40, top_down=False, trailing=b"", compression=0):
    random = np.random.default_rng(bits)
    palette = random.bytes(4 << bits) if bits <= 8 else b""
    height, compression = -HEIGHT if top_down else HEIGHT, 3 if masks else compression
    info = struct.pack("<IiiHHI20x", header, WIDTH, height, 1, bits, compression)
    info = (info + struct.pack(f"<{len(masks)}I", *masks)).ljust(header, b"\0") + palette
    body = random.bytes((WIDTH * bits + 31) // 32 * 4 * HEIGHT) + trailing
    return b"BM" + struct.pack("<III", 14 + len(info) + len(body), 0, 14 + len(info)) + info + body


@pytest.mark.parametrize(
    ("file_format", "mode", "options"),
    [
        *[("JPEG", mode, {}) for mode in ("RGB", "L")],
        ("JPEG", "RGB", {"progressive": True}),
        *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")],
        ("PNG", "P", {"transparency": bytes(range(256))}),
        *[("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")],
        *[("GIF", mode, {"comment": "x" * 600}) for mode in ("L", "P")],
        *[("WEBP", mode, {"lossless": flag}) for mode in ("RGB", "RGBA") for flag in (False, True)],
        *[
            (name, "RGB", {"save_all": True, "append_images": [noise(seed=1), noise(seed=2)]})
            for name in ("GIF", "WEBP", "PNG", "MPO")
        ],
    ],
)
def test_equals_the_converter(file_format, mode, options):
    assert difference(encode(noise(mode), file_format, **options)) == 0


def test_alpha_goes_over_white():
    pixel = Image.new("RGBA", (1, 1), (200, 0, 100, 51))
    assert served(encode(pixel, "PNG")).tolist() == [[[244, 204, 224]]]


def test_cmyk_with_and_without_adobes_segment():
    marked = encode(noise("CMYK"), "JPEG")
    start = marked.index(b"\xff\xee\0\x0eAdobe")
    assert difference(marked) <= 1
    assert difference(marked[:start] + marked[start + 16 :]) <= 1


@pytest.mark.parametrize(
    "content",
    [
        *[bmp(bits) for bits in (1, 4, 8, 16, 24, 32)],
        bmp(24, top_down=True),
        bmp(24, trailing=b"\0\0"),
        bmp(8, header=124),
        bmp(16, masks=(0xF800, 0x07E0, 0x001F)),
        bmp(32, masks=(0xFF0000, 0xFF00, 0xFF)),
        bmp(32, masks=(0xFF0000, 0xFF00, 0xFF, 0xFF000000), header=124),
        bmp(32, masks=(0xFF000000, 0xFF0000, 0xFF00, 0xFF), header=56),
        bmp(32, masks=(0xFF000000, 0xFF0000, 0xFF00, 0), header=108),
    ],
    ids=lambda content: f"{content[28]}-bit",
)
def test_bmp_layouts(content):
    assert difference(content) == 0


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation(file_format, orientation):
    for block in (exif(orientation), exif(orientation, "<"), exif(orientation, "<", kind=4)):
        content = encode(noise(), file_format, exif=block)
        assert served(content).shape[0] == (WIDTH if 5 <= orientation <= 8 else HEIGHT)
        assert difference(content) == 0


def test_exif_is_found_wherever_it_may_lie():
    jpeg, png = encode(noise(), "JPEG"), encode(noise(), "PNG")
    segment = b"\xff\xe1" + struct.pack(">H", len(exif(6)) + 2) + exif(6)
    profile = (b"\xff\xe2\xff\xff" + bytes(0xFFFD)) * 3
    for content in (
        jpeg[:2] + profile + b"\xff\xff" + segment + jpeg[2:],
        png[:-12] + png_chunk(b"eXIf", exif(6)[6:]) + png[-12:],
        encode(noise(), "WEBP", exif=exif(6), icc_profile=b"odd"),
    ):
        assert served(content).shape == (WIDTH, HEIGHT, 3)
        assert difference(content) == 0


def test_an_embedded_picture_does_not_turn_the_main_one():
    inner = encode(noise(), "JPEG", exif=exif(6))
    for content in (encode(noise(), "JPEG", comment=inner), encode(noise(), "JPEG") + inner):
        assert served(content).shape == (HEIGHT, WIDTH, 3)


@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
@pytest.mark.parametrize("kept", range(6, 37, 2))
def test_exif_cut_before_the_value_leaves_a_good_picture(kept):
    plain = encode(noise(), "JPEG")
    content = plain[:2] + b"\xff\xe1" + struct.pack(">H", kept + 2) + exif(6)[:kept] + plain[2:]
    assert difference(content) == 0


@pytest.mark.parametrize(
    ("file_format", "options"),
    [
        *[(name, {}) for name in ("JPEG", "PNG", "BMP", "GIF", "WEBP")],
        ("WEBP", {"lossless": True}),
        ("WEBP", {"exif": exif(1)}),
    ],
)
def test_the_pixel_limit_is_exact_and_comes_before_decoding(file_format, options):
    assert served(encode(noise(size=(40, 30)), file_format, **options), 1200).shape == (30, 40, 3)
    # With its end missing, the file would fail in the decoder with another message.
    cut = encode(noise(size=(41, 30)), file_format, **options)[:-200]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"41 x 30 pixels.*--serving_max_pixels"):
        served(cut, 1200)


def test_a_gif_frame_larger_than_its_screen_counts():
    content = encode(noise(size=(41, 30)), "GIF")
    with pytest.raises(tf.errors.InvalidArgumentError, match="41 x 30 pixels"):
        served(content[:6] + struct.pack("<HH", 1, 1) + content[10:], 1200)


def test_sides_whose_product_overflows_are_refused():
    content = encode(noise(), "PNG")
    with pytest.raises(tf.errors.InvalidArgumentError, match="4294967295 x 4294967295"):
        served(content[:16] + b"\xff" * 8 + content[24:])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode(noise(), "TIFF"), "TIFF files cannot be served. Send a JPEG"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC files cannot be served"),
        (b"\0\0\0\x18ftypavif" + bytes(40), "AVIF files cannot be served"),
        (b"\xff\x0a" + bytes(40), "JPEG XL files cannot be served"),
        (bmp(8, compression=1), "Run-length"),
        (bmp(24)[:-1], "cut short"),
        (b"GIF89a", "holds no picture"),
        (b"", "not an image"),
        (b"<html>", "not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(content, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        served(content)


@settings(max_examples=150)
@given(
    st.sampled_from(["JPEG", "PNG", "BMP", "GIF", "WEBP"]),
    st.integers(0, 900),
    st.binary(max_size=4),
    st.booleans(),
)
def test_damage_gives_pixels_or_a_client_error(file_format, place, patch, cut):
    content = encode(noise(), file_format, exif=exif(6))
    place %= len(content)
    try:
        pixels = served(content[:place] + patch + (b"" if cut else content[place + len(patch) :]))
    except tf.errors.InvalidArgumentError:
        return
    assert pixels.shape[2] in (1, 3)


@pytest.mark.shared
def test_real_files_equal_the_converter(shared_data):
    gaps, refused = {}, set()
    for path in sorted((shared_data / "formats").rglob("*.*")):
        content = path.read_bytes()
        try:
            decode_pixels(content)
        except InputError:
            continue
        try:
            gaps[path.name] = difference(content)
        except tf.errors.InvalidArgumentError:
            refused.add(path.name)
    assert len(gaps) > 190
    assert {name for name in refused if ".tif" not in name} == {"hopper_rle8.bmp"}
    assert gaps.pop("pil_sample_cmyk.jpg") <= 1
    colour_keyed = {"tbbn0g04.png", "tbbn2c16.png", "tbgn2c16.png", "tbrn2c08.png"}
    assert {name for name, gap in gaps.items() if gap} <= colour_keyed | {"transparent.gif", "iss634.gif"}


def test_the_documented_limits():
    keyed = encode(Image.new("RGB", (2, 2), (9, 8, 7)), "PNG", transparency=(9, 8, 7))
    assert (served(keyed)[0, 0].tolist(), decode_pixels(keyed)[0, 0].tolist()) == ([9, 8, 7], [255] * 3)
    gif = encode(noise(), "GIF")
    on_a_canvas = gif[:6] + struct.pack("<HH", 20, 20) + gif[10:]
    assert (served(on_a_canvas).shape[:2], decode_pixels(on_a_canvas).shape[:2]) == (
        (HEIGHT, WIDTH),
        (20, 20),
    )
