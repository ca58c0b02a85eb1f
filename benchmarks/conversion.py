"""Conversion's memory and time at ten times the images, and its speed against a plain serial script.

    python benchmarks/conversion.py [--images 2000] [--photos FOLDER]

Every measurement runs in a fresh process and leaves out the imports. Needs Linux or macOS.
"""

import argparse
import io
import json
import multiprocessing
import random
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from kerastrain.config.data import ConvertConfig
from kerastrain.workflows import convert


def make_photos(folder: Path, count: int, size: tuple[int, int]) -> Path:
    """Distinct JPEGs in ten class folders: smooth shapes under grain, which compress about as photos do."""
    generator = np.random.default_rng(0)
    grain = generator.integers(0, 32, (size[1], size[0], 3), np.uint8)
    for index in range(count):
        shapes = Image.fromarray(generator.integers(0, 200, (8, 8, 3), np.uint8)).resize(
            size, Image.Resampling.BILINEAR
        )
        path = folder / str(index % 10) / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(shapes) + grain).save(path, quality=90)
    return folder


def with_kerastrain(source: Path, output: Path) -> float:
    started = time.perf_counter()
    convert.run(ConvertConfig(input=str(source), output=output))
    return time.perf_counter() - started


def with_a_serial_script(source: Path, output: Path) -> float:
    """What one would write by hand: shuffle, check that each image decodes, and store its bytes."""
    from kerastrain.runtime import load_tensorflow

    load_tensorflow()
    import tensorflow as tf

    started = time.perf_counter()
    paths = sorted(source.glob("*/*.jpg"))
    classes = sorted({path.parent.name for path in paths})
    random.Random(0).shuffle(paths)
    with tf.io.TFRecordWriter(str(output)) as writer:
        for path in paths:
            content = path.read_bytes()
            Image.open(io.BytesIO(content)).load()
            example = tf.train.Example()
            example.features.feature["image/encoded"].bytes_list.value.append(content)
            example.features.feature["image/class/label"].int64_list.value.append(
                classes.index(path.parent.name)
            )
            writer.write(example.SerializeToString())
    return time.perf_counter() - started


def _with_peak(converter: Callable[[Path, Path], float], source: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        seconds = converter(source, Path(scratch, "output"))
    if sys.platform == "linux":  # There `ru_maxrss` starts from the parent's peak.
        status = Path("/proc/self/status").read_text()
        return seconds, int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _measure(converter: Callable[[Path, Path], float], source: Path) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, converter, source).result()


def scaling(images: int = 2000) -> dict[str, float]:
    """Aims: `memory_ratio` within 1.3, and `time_ratio` about 10."""
    figures = []
    for count in (images, 10 * images):
        with tempfile.TemporaryDirectory() as scratch:
            figures.append(_measure(with_kerastrain, make_photos(Path(scratch), count, (160, 120))))
    (seconds, peak), (seconds_10x, peak_10x) = figures
    return {
        "images": images,
        "seconds": seconds,
        "seconds_10x": seconds_10x,
        "peak_mb": peak,
        "peak_mb_10x": peak_10x,
        "time_ratio": seconds_10x / seconds,
        "memory_ratio": peak_10x / peak,
    }


def speed(images: int = 2000, photos: Path | None = None, rounds: int = 3) -> dict[str, float]:
    """Aim: a `speedup` of 1.7 on two cores. `photos` is a folder of class folders of .jpg files."""
    with tempfile.TemporaryDirectory() as scratch:
        source = photos or make_photos(Path(scratch), images, (500, 375))
        count = len(list(source.glob("*/*.jpg")))
        pairs = [
            (_measure(with_kerastrain, source)[0], _measure(with_a_serial_script, source)[0])
            for _ in range(rounds)
        ]
    return {
        "images": count,
        "images_per_second": count / statistics.median(ours for ours, _ in pairs),
        "serial_images_per_second": count / statistics.median(serial for _, serial in pairs),
        "speedup": statistics.median(serial / ours for ours, serial in pairs),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--photos", type=Path, help="your own class folders of .jpg files, for the speed")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(
        json.dumps(
            {"scaling": scaling(given.images), "speed": speed(given.images, given.photos, given.rounds)},
            indent=2,
        )
    )
