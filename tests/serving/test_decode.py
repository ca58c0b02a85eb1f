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
        *[("JPEG", "RGB", {name: True}) for name in ("progressive", "keep_rgb", "restart_marker_rows")],
        *[("JPEG", "RGB", {"subsampling": kind}) for kind in ("4:4:4", "4:2:2")],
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
        bmp(8)[:46] + struct.pack("<I", 100) + bmp(8)[50:],  # with fewer colours than its pixels use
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


def test_exif_that_a_webp_does_not_declare_turns_nothing():
    content = encode(noise(), "WEBP", exif=exif(6))
    assert difference(content[:20] + b"\0" + content[21:]) == 0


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
        (bmp(8)[:10] + struct.pack("<I", 54) + bmp(8)[14:], "header is damaged"),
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
    assert {name for name, gap in gaps.items() if gap} == set()


@pytest.mark.shared
def test_real_deep_files_equal_the_converter_in_a_narrow_range(shared_data):
    files = [path.read_bytes() for path in (shared_data / "formats/pngsuite/valid").glob("*16.png")]
    assert len(files) > 30
    for content in files:
        ours = decoder(LIMIT, (5000, 40000))(tf.constant(content)).numpy()
        assert (ours == decode_pixels(content, (5000, 40000))).all()


def keyed_png(samples, bits, key):
    """Pillow cannot write most of these depths."""
    height, width, channels = samples.shape
    digits = (samples.reshape(height, -1, 1) >> np.arange(bits)[::-1] & 1).reshape(height, -1)
    rows = np.pad(np.packbits(digits, 1), [(0, 0), (1, 0)])
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, height, bits, channels - 1),
        b"tEXt": b"Comment\0tRNS",
        b"tRNS": struct.pack(f">{channels}H", *key),
        b"IDAT": zlib.compress(rows.tobytes()),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks.items())


@pytest.mark.parametrize(("channels", "bits"), [(1, 1), (1, 2), (1, 4), (1, 8), (1, 16), (3, 8), (3, 16)])
def test_a_pngs_transparent_colour_is_white(channels, bits):
    values = np.array([0, 1, 2**bits // 3, 2**bits - 1])
    samples = np.random.default_rng(0).choice(values, (HEIGHT, WIDTH, channels))
    for key in samples[0, :6]:
        content, is_key = keyed_png(samples, bits, key), (samples == key).all(-1)
        assert (served(content)[is_key] == 255).all()
        assert difference(content) == 0


def gif_on_a_canvas(frame, screen, corner, **options):
    content = encode(frame, "GIF", **options)
    start = content.index(b"," + struct.pack("<4H", 0, 0, *frame.size))
    parts = content[:6], struct.pack("<HH", *screen), content[10 : start + 1], struct.pack("<HH", *corner)
    return b"".join(parts) + content[start + 5 :]


def test_a_gifs_canvas_is_kept_and_its_transparent_pixels_are_white():
    frame = Image.frombytes("P", (2, 1), bytes([1, 2]))
    frame.putpalette([10, 11, 12, 20, 21, 22, 30, 31, 32])
    first, second, third, white = [10, 11, 12], [20, 21, 22], [30, 31, 32], [255] * 3
    opaque = gif_on_a_canvas(frame, (3, 2), (1, 0), optimize=False)
    assert served(opaque).tolist() == [[first, second, third], [first] * 3]
    transparent = gif_on_a_canvas(frame, (3, 2), (1, 0), optimize=False, transparency=2)
    assert served(transparent).tolist() == [[white, second, white], [white] * 3]


@settings(max_examples=120)
@given(
    mode=st.sampled_from(["1", "L", "P"]),
    colours=st.sampled_from([2, 5, 256]),
    screen=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    corner=st.tuples(st.integers(0, 9), st.integers(0, 9)),
    transparency=st.sampled_from([{}, {"transparency": 0}, {"transparency": 1}, {"transparency": 200}]),
    switches=st.fixed_dictionaries(
        dict.fromkeys(["interlace", "optimize", "include_color_table"], st.booleans())
    ),
)
def test_any_gif_equals_the_converter(mode, colours, screen, corner, transparency, switches):
    frame = noise(size=(17, 19)).quantize(colours).convert(mode)
    assert difference(gif_on_a_canvas(frame, screen, corner, **transparency, **switches)) == 0


@pytest.mark.parametrize("declares_alpha", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_an_animated_webp_whose_frame_is_smaller_than_its_canvas(mode, declares_alpha):
    content = bytearray(encode(noise(mode), "WEBP", save_all=True, append_images=[noise(mode, seed=1)]))
    content[20], content[24], content[27] = 0x12 if declares_alpha else 0x02, 29, 19
    assert served(bytes(content)).shape == (20, 30, 3)
    assert difference(bytes(content)) == 0
