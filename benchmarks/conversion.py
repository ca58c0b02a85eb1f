"""Conversion by kerastrain and by a plain serial script. Imports are not timed. Needs Linux or macOS."""

import io
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from benchmarks.timing import Figures
from kerastrain.config.data import ConvertConfig
from kerastrain.runtime import load_tensorflow
from kerastrain.workflows import convert


def with_kerastrain(source: str) -> Figures:
    return _measured(Path(source), lambda output: convert.run(ConvertConfig(input=source, output=output)))


def with_a_serial_script(source: str) -> Figures:
    """What one would write by hand: shuffle, check that each image decodes, and store its bytes."""
    load_tensorflow()
    import tensorflow as tf

    def write(output: Path) -> None:
        paths = sorted(Path(source).glob("*/*.jpg"))
        classes = sorted({path.parent.name for path in paths})
        random.Random(0).shuffle(paths)
        with tf.io.TFRecordWriter(str(output)) as writer:
            for path in paths:
                content = path.read_bytes()
                Image.open(io.BytesIO(content)).load()
                example = tf.train.Example()
                fields = example.features.feature
                fields["image/encoded"].bytes_list.value.append(content)
                fields["image/class/label"].int64_list.value.append(classes.index(path.parent.name))
                writer.write(example.SerializeToString())

    return _measured(Path(source), write)


def _measured(source: Path, write: Callable[[Path], object]) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        write(Path(scratch, "output"))
        seconds = time.perf_counter() - started
    megabytes = _peak_bytes() / 1e6
    return {"images_per_second": len(list(source.glob("*/*.jpg"))) / seconds, "megabytes": megabytes}


def _peak_bytes() -> int:
    if sys.platform == "linux":  # There `ru_maxrss` starts from the parent's peak.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
