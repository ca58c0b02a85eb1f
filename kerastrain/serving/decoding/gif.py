"""Decodes a GIF's first frame inside the graph.

TensorFlow's own decoder unpacks every frame, shows transparent pixels as black and drops the canvas. So it
gets the first frame alone, with a palette that yields the indices, and the colours are looked up here.
"""

import numpy as np
import tensorflow as tf

from kerastrain.serving.decoding.binary import byte_values, length, numbers, part, require, require_size

_EXTENSION, _FRAME, _GRAPHIC_CONTROL = 0x21, 0x2C, 0xF9
_SCREEN_HEADER, _FRAME_HEADER = 13, 10
_INTERLACED = 0x40
_GREYS = np.arange(256).repeat(3).reshape(256, 3)


def decode_gif(content: tf.Tensor, max_pixels: int) -> tf.Tensor:
    """Returns uint8 `[H, W, 3]`, with transparent pixels white."""
    screen = numbers(byte_values(content, 6, 5), [(0, 2), (2, 2), (4, 1)])
    screen_width, screen_height, screen_flags = tf.unstack(screen)
    frame, stop, transparent = _first_frame(content, _SCREEN_HEADER + 3 * _num_colours(screen_flags))
    frame = require(frame > 0, "The GIF file holds no picture.", frame)
    header = numbers(byte_values(content, frame, _FRAME_HEADER), [(1, 2), (3, 2), (5, 2), (7, 2), (9, 1)])
    left, top, width, height, flags = tf.unstack(header)
    right, bottom = tf.maximum(screen_width - left - width, 0), tf.maximum(screen_height - top - height, 0)
    content = require_size(top + height + bottom, left + width + right, max_pixels, content)

    own_colours = _num_colours(flags)
    data = frame + _FRAME_HEADER + 3 * own_colours
    indices = _indices(part(content, frame + 5, 4), flags, part(content, data, stop - data))
    # The canvas is transparent if anything is, and otherwise has the first colour.
    canvas = tf.pad(indices, [[top, bottom], [left, right]], constant_values=tf.maximum(transparent, 0))
    palette = _palette(
        content,
        tf.where(own_colours > 0, frame + _FRAME_HEADER, _SCREEN_HEADER),
        tf.where(own_colours > 0, own_colours, _num_colours(screen_flags)),
    )
    palette = tf.where(tf.equal(tf.range(256), transparent)[:, None], 255, palette)
    return tf.gather(tf.cast(palette, tf.uint8), canvas)


def _first_frame(content: tf.Tensor, first_block: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns where the frame starts (0 if there is none), where it ends, and its transparent index or -1."""
    end = length(content)

    def advance(start: tf.Tensor, in_data: tf.Tensor, frame: tf.Tensor, transparent: tf.Tensor) -> tuple:
        lead, label, _, control, _, _, index, _, _, flags = tf.unstack(byte_values(content, start, 10), 10)
        is_frame, is_extension = tf.equal(lead, _FRAME) & ~in_data, tf.equal(lead, _EXTENSION) & ~in_data
        header = tf.where(
            is_frame, _FRAME_HEADER + 1 + 3 * _num_colours(flags), 1 + tf.cast(is_extension, tf.int64)
        )
        names_index = is_extension & tf.equal(label, _GRAPHIC_CONTROL) & tf.equal(control % 2, 1)
        return (
            start + tf.where(in_data, lead + 1, header),
            tf.where(in_data, lead > 0, is_frame | is_extension),
            tf.where(is_frame, start, frame),
            tf.where(names_index, tf.cast(index, tf.int32), transparent),
        )

    stop, _, frame, transparent = tf.while_loop(
        lambda start, in_data, frame, _: (start < end) & (in_data | tf.equal(frame, 0)),
        advance,
        (first_block, tf.constant(False), tf.constant(0, tf.int64), tf.constant(-1)),
    )
    return frame, stop, transparent


def _indices(size: tf.Tensor, flags: tf.Tensor, data: tf.Tensor) -> tf.Tensor:
    """Unpacks a frame's data to int32 `[H, W]`, as a file of its own in which colour N is grey level N."""
    order = tf.where(tf.bitwise.bitwise_and(flags, _INTERLACED) > 0, bytes([_INTERLACED]), b"\0")
    screen = ["GIF89a", size, b"\xf7\0\0" + _GREYS.astype(np.uint8).tobytes()]
    still = tf.strings.join([*screen, bytes([_FRAME, 0, 0, 0, 0]), size, order, data, ";"])
    return tf.cast(tf.io.decode_gif(still)[0, :, :, 0], tf.int32)


def _palette(content: tf.Tensor, start: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Returns int32 `[256, 3]`. As in Pillow, a palette that is missing or counts up in grey goes on so."""
    stored = tf.reshape(byte_values(part(content, start, 3 * count), 0, _GREYS.size), _GREYS.shape)
    is_grey = tf.reduce_all(tf.equal(stored, _GREYS)[:count])
    return tf.cast(tf.where(is_grey, _GREYS, stored), tf.int32)


def _num_colours(flags: tf.Tensor) -> tf.Tensor:
    return flags // 128 * 2 ** (flags % 8 + 1)
