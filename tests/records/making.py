"""Small generated sources, and a reader of converted data that does not use our own."""

import gzip
import io
import struct
import zlib

import numpy as np
import pydicom
from PIL import Image

import kerastrain


def picture(seed, height=12, width=10, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def photo(seed, height=96, width=128):
    """Smooth, as photographs are, so that a resized copy looks the same."""
    return Image.fromarray(picture(seed, 5, 6)).resize((width, height), Image.Resampling.BICUBIC)


def detailed(seed):
    """A `photo` with enough detail to be known from a part of it."""
    grain = Image.fromarray(picture(seed, 18, 24)).resize((128, 96), Image.Resampling.BICUBIC)
    return Image.blend(photo(seed), grain, 0.4)


def encoded(image, format="PNG", **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png(width, height, depth, colour_type, rows, extra=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + extra
        + png_chunk(b"IDAT", zlib.compress(rows))
        + png_chunk(b"IEND", b"")
    )


def dicom(samples, **tags):
    """A grey DICOM file of 16-bit `[H, W]` or `[frames, H, W]`."""
    file = pydicom.Dataset()
    file.set_pixel_data(samples, "MONOCHROME2", 16)
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    for name, value in tags.items():
        setattr(file, name, value)
    content = io.BytesIO()
    file.save_as(content, enforce_file_format=True)
    return content.getvalue()


def fixed_camera(kind, count):
    """Files of two classes. `still` is one scene with sensor noise, in which a `film` moves a shadow."""
    files = {}
    for n in range(count):
        pixels = np.asarray(photo(0, 80, 80)) // 2 + 60 + picture(n, 80, 80) // 64
        if n % 2 and kind == "factory":
            top, left = np.random.default_rng(n).integers(4, 70, 2)
            pixels[top : top + 3, left : left + 3] = 0
        elif n % 2:
            pixels = np.asarray(photo(n, 80, 80))
        elif kind == "film":
            pixels[30:50, n // 3 : n // 3 + 20] -= 40
        files[f"{'other' if n % 2 else 'still'}/{n}.png"] = encoded(pixels)
    return files


def put(folder, files):
    """Writes `{name: bytes or text}`; a list of names gets a different PNG for each."""
    if not isinstance(files, dict):
        files = {name: encoded(picture(seed)) for seed, name in enumerate(files)}
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def idx(array, packed=False):
    content = (
        struct.pack(f">BBBB{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()
    )
    return gzip.compress(content) if packed else content


def convert(source, **flags):
    """Converts into a fresh folder beside the source, without a validation split unless asked."""
    number = len(list(source.parent.glob(".out-*")))
    return kerastrain.convert(source, source.parent / f".out-{number}", **{"val_fraction": 0, **flags})


def examples(data):
    """`(split, features)` of every record, as TensorFlow reads them."""
    import tensorflow as tf

    for split in data.manifest.splits:
        for content in tf.data.TFRecordDataset(list(map(str, data.shard_paths(split)))).as_numpy_iterator():
            features = tf.train.Example.FromString(content).features.feature
            yield split, {key: getattr(f, f.WhichOneof("kind")).value[0] for key, f in features.items()}


def pixels_of(features):
    import tensorflow as tf

    shape = [features[f"image/{side}"] for side in ("height", "width", "channels")]
    content, format = features["image/encoded"], features["image/format"]
    if format == b"raw":
        return np.frombuffer(content, np.uint8).reshape(shape)
    if format == b"jpeg":
        pixels = tf.io.decode_jpeg(content, shape[2], dct_method="INTEGER_ACCURATE")
    else:
        pixels = tf.io.decode_png(content)
    return tf.ensure_shape(pixels, shape).numpy()


def pixels(data):
    return {features["image/filename"].decode(): pixels_of(features) for _, features in examples(data)}


def placed(data):
    """`{file name: (split, class)}`."""
    return {
        record.filename: (split, data.manifest.classes[record.label])
        for split in data.manifest.splits
        for record in data.iter_records(split)
    }


def labels(data):
    return {name: label for name, (_, label) in placed(data).items()}


def warnings(data):
    return "\n".join(data.manifest.conversion.warnings)
