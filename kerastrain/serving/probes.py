"""Requests for every signature, with the answers that Keras gives for them."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image, features

from kerastrain.config.serving import ServingConfig
from kerastrain.inference.predictor import Predictor
from kerastrain.pipeline.preprocess import fit_to_input, normalise
from kerastrain.records.example import KEYS
from kerastrain.serving.loader import Request


@dataclass(frozen=True)
class Probe:
    request: Request
    logits: np.ndarray
    probabilities: np.ndarray


@dataclass(frozen=True)
class Probes:
    warmup: list[Probe]  # each signature at its smallest batch
    batched: list[Probe]
    example: bytes  # a JPEG


def make_probes(predictor: Predictor, config: ServingConfig) -> Probes:
    files, pixels = zip(*_pictures(config.serving_max_pixels), strict=True)
    settings = predictor.preprocessing
    # Not on a GPU, which may multiply float32 at reduced precision.
    with tf.device("/CPU:0"):
        images = normalise(tf.stack([fit_to_input(tf.constant(one), settings) for one in pixels]), settings)
        logits = predictor.keras_model(images, training=False)
        expected = predictor.task.outputs(logits)["probabilities"].numpy()
    normalised = images.numpy().transpose(0, 3, 1, 2) if config.inference_channels_first else images.numpy()

    def probe(signature: str, key: str, values: np.ndarray, count: int) -> Probe:
        rows = np.arange(count) % len(values)
        return Probe(Request(signature, {key: values[rows]}), logits.numpy()[rows], expected[rows])

    def every_signature(file_count: int, count: int) -> list[Probe]:
        return [
            probe("serving_default", "image_bytes", np.array(files, object), file_count),
            probe("pixels", "pixels", np.stack(pixels[:2]), count),
            probe("inference", "image", normalised, config.inference_batch_size or count),
            probe("classify", "inputs", np.array([_example(file) for file in files], object), count),
        ]

    return Probes(every_signature(1, 1), every_signature(len(files), 2), files[0])


def _pictures(max_pixels: int) -> list[tuple[bytes, np.ndarray]]:
    """A file of each format with its upright pixels. The first two have the same shape."""
    height = min(48, math.isqrt(max_pixels))
    width = min(64, max_pixels // height)
    random = np.random.default_rng(0)

    def blotches(height: int, width: int) -> np.ndarray:
        coarse = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8))
        return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))

    sideways = Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    jpeg = _encode(blotches(width, height), "JPEG", exif=sideways)
    # Decoded as evaluation would: Pillow may be built on another JPEG library.
    upright = np.rot90(tf.io.decode_jpeg(jpeg, dct_method="INTEGER_ACCURATE").numpy(), -1)
    wide, tall = blotches(height, width), blotches(width, height)
    grey = blotches(height, height)[..., :1]
    alpha = np.where(grey > 128, 255, 0).astype(np.uint8)
    pictures = [
        (jpeg, upright),
        (_encode(wide, "BMP"), wide),
        (_encode(np.dstack([grey, alpha]), "PNG"), np.where(alpha, grey, 255).astype(np.uint8)),
        (_encode(grey[..., 0], "GIF"), grey),
    ]
    if features.check("webp"):
        pictures.append((_encode(tall, "WEBP", lossless=True), tall))
    return pictures


def _encode(pixels: np.ndarray, file_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, **options)
    return buffer.getvalue()


def _example(file: bytes) -> bytes:
    example = tf.train.Example()
    example.features.feature[KEYS["encoded"]].bytes_list.value.append(file)
    return example.SerializeToString()
