"""Well-formed and malformed requests for every signature."""

import functools
import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image, features

from kerastrain.config.data import FULL_RANGE
from kerastrain.config.serving import ServingConfig
from kerastrain.inference.predictor import Predictor
from kerastrain.pipeline.preprocess import fit_to_input, normalise
from kerastrain.records.depth import Range, narrowed
from kerastrain.records.example import KEYS
from kerastrain.serving.loader import Query
from kerastrain.serving.reference import Reference
from kerastrain.serving.signatures import input_specs


@dataclass(frozen=True)
class Probe:
    request: Query
    rows: np.ndarray  # the images of the reference that it sends


@dataclass(frozen=True)
class Probes:
    reference: Reference
    warmup: list[Probe]  # each signature at its smallest batch
    batched: list[Probe]
    malformed: list[Query]
    empty: list[Query]
    example: bytes  # a JPEG


def make_probes(predictor: Predictor, config: ServingConfig) -> Probes:
    files, pixels = zip(*_pictures(config.serving_max_pixels, predictor.pixel_range), strict=True)
    settings, specs = predictor.preprocessing, input_specs(predictor, config)
    with tf.device("/CPU:0"):
        fitted = tf.stack([fit_to_input(tf.constant(one), settings) for one in pixels])
        images = normalise(fitted, settings).numpy()
    inputs = {
        "serving_default": np.array(files, object),
        "pixels": np.stack(pixels[:2]),
        "inference": images.transpose(0, 3, 1, 2) if config.inference_channels_first else images,
        "classify": np.array([_example(file) for file in files], object),
    }

    def request(signature: str, values: np.ndarray) -> Query:
        return Query(signature, {specs[signature].name: values})

    def probe(signature: str, count: int) -> Probe:
        rows = np.arange(specs[signature].shape[0] or count) % len(inputs[signature])
        return Probe(request(signature, inputs[signature][rows]), rows)

    return Probes(
        Reference(predictor, images),
        warmup=[probe(name, 1) for name in specs],
        batched=[probe(name, len(files) if name == "serving_default" else 2) for name in specs],
        malformed=[
            request(name, np.resize(inputs[name][:1], shape))
            for name, spec in specs.items()
            for shape in _wrong_shapes(spec)
        ],
        empty=[request(name, inputs[name][:0]) for name in specs],
        example=files[0],
    )


def textures(height: int, width: int) -> list[np.ndarray]:
    """Makes two colour images larger than this, and a smaller grey one. Their grain shows any blur."""
    random = np.random.default_rng(0)

    def texture(rows: int, columns: int) -> np.ndarray:
        return _blotches(random, rows, columns) // 2 + random.integers(0, 128, (rows, columns, 3), np.uint8)

    large = [texture(height * 3 // 2 + 7, width * 2 + 13) for _ in range(2)]
    return [np.stack(large), texture(height * 2 // 3 + 1, width // 2 + 1)[None, ..., :1]]


def _blotches(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    coarse = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8))
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def _wrong_shapes(spec: tf.TensorSpec) -> list[list[int]]:
    """Lists every lower rank, one higher, and each fixed side off by one."""
    right = [1, *(side or 1 for side in spec.shape[1:])]
    fixed = [axis for axis in range(1, len(right)) if spec.shape[axis]]
    return [
        *([1] * rank for rank in range(len(right))),
        [1, *right],
        *([side + (axis == wrong) for axis, side in enumerate(right)] for wrong in fixed),
    ]


def _pictures(max_pixels: int, pixel_range: Range) -> list[tuple[bytes, np.ndarray]]:
    """Makes a file of each format with its upright pixels. The first two have the same shape."""
    height = min(48, math.isqrt(max_pixels))
    width = min(64, max_pixels // height)
    blotches = functools.partial(_blotches, np.random.default_rng(0))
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
    if pixel_range != FULL_RANGE:
        deep = np.interp(grey, (0, 255), pixel_range).clip(*FULL_RANGE).astype(np.uint16)
        pictures.append((_encode(deep[..., 0], "PNG"), narrowed(deep, pixel_range)))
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
