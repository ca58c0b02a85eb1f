"""Encoded files to pixels inside the graph, by the same rules as `records.images.decode_pixels`."""

import functools
from collections.abc import Callable

import tensorflow as tf

from kerastrain.config.data import FULL_RANGE
from kerastrain.records.depth import Range
from kerastrain.serving.decoding.binary import byte_values, numbers, part, require, require_size
from kerastrain.serving.decoding.bmp import decode_bmp
from kerastrain.serving.decoding.gif import decode_gif
from kerastrain.serving.decoding.orientation import find_exif, read_orientation, turn_upright
from kerastrain.serving.decoding.png import decode_png

# An APP14 segment that names no colour transform.
_ADOBE_SEGMENT = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"
_WEBP_ANIMATION, _WEBP_ALPHA = 0x02, 0x10


@functools.lru_cache(maxsize=4)
def decoder(max_pixels: int, pixel_range: Range = FULL_RANGE) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a function from a file, or its first frame, to upright, opaque uint8 `[H, W, 1 or 3]`."""

    def decode_file(content: tf.Tensor) -> tf.Tensor:  # `saved_graph` finds it by this name.
        return _decode(content, max_pixels, pixel_range)

    return tf.function(decode_file, autograph=False).get_concrete_function(tf.TensorSpec([], tf.string))


def _decode(content: tf.Tensor, max_pixels: int, pixel_range: Range) -> tf.Tensor:
    decoders = [
        lambda: _jpeg(content, max_pixels),
        lambda: decode_png(content, max_pixels, pixel_range),
        lambda: _webp(content, max_pixels),
        lambda: decode_gif(content, max_pixels),
        lambda: decode_bmp(content, max_pixels),
        lambda: _refuse(content),
    ]
    index = _match(content, _SERVED)
    pixels = tf.switch_case(index, decoders)
    return turn_upright(flatten_alpha(pixels), read_orientation(find_exif(content, index)))


def flatten_alpha(pixels: tf.Tensor) -> tf.Tensor:
    """Lays pixels with 2 or 4 channels over white."""

    def over_white() -> tf.Tensor:
        colour, alpha = tf.split(tf.cast(pixels, tf.uint16), [-1, 1], axis=-1)
        return tf.cast((colour * alpha + 255 * (255 - alpha) + 127) // 255, tf.uint8)

    return tf.cond(tf.equal(tf.shape(pixels)[-1] % 2, 0), over_white, lambda: pixels)


def _jpeg(content: tf.Tensor, max_pixels: int) -> tf.Tensor:
    height, width, channels = tf.unstack(tf.image.extract_jpeg_shape(content), 3)
    content = require_size(height, width, max_pixels, content)
    # Pillow takes all CMYK to be inverted; TensorFlow only after Adobe's segment. The file's own prevails.
    marked = tf.where(tf.equal(channels, 4), b"\xff\xd8" + _ADOBE_SEGMENT, b"\xff\xd8")
    return tf.io.decode_jpeg(marked + tf.strings.substr(content, 2, -1), dct_method="INTEGER_ACCURATE")


def _webp(content: tf.Tensor, max_pixels: int) -> tf.Tensor:
    head = byte_values(content, 0, 30)
    packed = tf.squeeze(numbers(head, [(21, 4)]))
    sizes = [
        numbers(head, [(26, 2), (28, 2)]) % 2**14,
        packed // tf.constant([1, 2**14], tf.int64) % 2**14 + 1,
        numbers(head, [(24, 3), (27, 3)]) + 1,  # the extended format's canvas
    ]
    kind = _match(content, [(12, b"VP8 "), (12, b"VP8L")])
    width, height = tf.unstack(tf.gather(sizes, kind))
    content = require_size(height, width, max_pixels, content)
    # TensorFlow 2.21 writes four channels for any animation, but makes room for three when the file
    # declares no alpha, which corrupts the server's memory. So every animation declares alpha.
    is_animation = tf.equal(kind, 2) & (tf.bitwise.bitwise_and(head[20], _WEBP_ANIMATION) > 0)
    flags = tf.where(is_animation, bytes([_WEBP_ANIMATION | _WEBP_ALPHA]), part(content, 20, 1))
    content = tf.strings.join(["RIFF", part(content, 4, 16), flags, part(content, 21, -1)])
    pixels = tf.raw_ops.DecodeImage(contents=content, channels=0, expand_animations=False)
    # Evaluation believes an animation that declares no alpha, even where its frame leaves the canvas bare.
    is_opaque = is_animation & tf.equal(tf.bitwise.bitwise_and(head[20], _WEBP_ALPHA), 0)
    return tf.ensure_shape(pixels, [None, None, None])[..., : tf.where(is_opaque, 3, 4)]


def _refuse(content: tf.Tensor) -> tf.Tensor:
    index = _match(content, [(offset, magic) for offset, magic, _ in _REFUSED])
    causes = [f"{name} files cannot be served." for _, _, name in _REFUSED]
    cause = tf.gather([*causes, "The bytes are not an image in a known format."], index)
    message = cause + " Send a JPEG, PNG, BMP, GIF or WebP file."
    return require(index < 0, message, tf.zeros([1, 1, 1], tf.uint8))


def _match(content: tf.Tensor, magics: list[tuple[int, bytes]]) -> tf.Tensor:
    """Returns the index of the first (offset, magic) that fits, or their count when none does."""
    offsets, texts = map(list, zip(*magics, (0, b""), strict=True))
    head = tf.strings.substr(content, 0, 132) + "\0" * 132
    found = tf.equal(tf.strings.substr(head, offsets, [len(text) for text in texts]), texts)
    return tf.reduce_min(tf.where(found, list(range(len(texts))), len(magics)))


# JPEG, PNG, WebP, GIF and BMP. The first three are in the order that `find_exif` expects.
_SERVED = [(0, b"\xff\xd8\xff"), (0, b"\x89PNG\r\n\x1a\n"), (8, b"WEBPVP8"), (0, b"GIF8"), (0, b"BM")]
_REFUSED = [
    (128, b"DICM", "DICOM"),
    (0, b"II*\0", "TIFF"),
    (0, b"MM\0*", "TIFF"),
    (0, b"II+\0", "TIFF"),
    (0, b"MM\0+", "TIFF"),
    (4, b"ftypavi", "AVIF"),
    (4, b"ftyphe", "HEIC"),
    (4, b"ftypmif1", "HEIC"),
    (4, b"ftypmsf1", "HEIC"),
    (0, b"\xff\x0a", "JPEG XL"),
    (4, b"JXL ", "JPEG XL"),
]
