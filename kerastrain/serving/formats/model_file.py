"""What ONNX and LiteRT have in common: one file, from uint8 pixels to all that a predictor computes.

Only converting a model imports TensorFlow. Running a file does not.
"""

import abc
import pkgutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import FILE_FORMATS
from kerastrain.errors import InputError, require_extra
from kerastrain.inference.predictor import Arrays, Predictor
from kerastrain.runtime import cores
from kerastrain.serving.description import Description

INPUT = "pixels"
_TIMED_RUNS, _TIMED_SECONDS = 5, 0.2  # at least


class ModelFile(abc.ABC):
    """A model's bytes, and the runtime that runs them."""

    resizes: ClassVar[bool] = False  # whether it takes images of any size
    outputs: ClassVar[tuple[str, ...]] = ()  # those of `Predictor.forward` that it gives, if not all

    def __init__(self, content: bytes, settings: Preprocessing, threads: int | None = None) -> None:
        self.content, self.settings, self.threads = content, settings, threads or cores()

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker opens a session of its own, on its one core."""
        return type(self), (self.content, self.settings, 1)

    @classmethod
    def held(cls, predictor: Predictor) -> Predictor:
        """Returns as much of the model as this format holds."""
        return predictor

    @classmethod
    @abc.abstractmethod
    def convert(cls, predictor: Predictor) -> Self:
        """Writes the predictor in this format's standard operators."""

    @abc.abstractmethod
    def quantized(self, predictor: Predictor, precision: str, samples: Iterable[np.ndarray]) -> Self:
        """Returns this file, made from `predictor`, in int8 or float16. The samples are typical batches."""

    @property
    @abc.abstractmethod
    def session(self) -> Any:
        """The file, loaded in its runtime."""

    @property
    @abc.abstractmethod
    def runtime(self) -> str:
        """Names the runtime and its version."""

    @abc.abstractmethod
    def run(self, pixels: np.ndarray) -> Arrays:
        """Returns the outputs for a batch of images, given as a client would give them."""

    def fit(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the pixels that the network gets to see of these images."""
        return pixels

    def run_fitted(self, pixels: np.ndarray) -> Arrays:
        """Does what `run` does, for images that have been fitted to the network."""
        return self.run(pixels)

    def forward(self, images: Any) -> Arrays:
        """Acts as a `Predictor`'s `forward`, image by image, since int8 answers can depend on the batch."""
        rows = [self.run_fitted(pixels[None]) for pixels in to_pixels(images, self.settings)]
        return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}

    def seconds_for_one(self) -> float:
        """Returns the time for one image of the network's size, on one thread."""
        alone = type(self)(self.content, self.settings, threads=1)
        pixels = np.random.default_rng(0).integers(0, 256, (1, *self.settings.shape), np.uint8)
        return processor_seconds(lambda: alone.run(pixels))

    @staticmethod
    def _traced(predictor: Predictor) -> Any:
        """Returns the function that a file holds, for images of the network's size."""
        import tensorflow as tf

        from kerastrain.pipeline.preprocess import normalise

        settings = predictor.preprocessing
        spec = tf.TensorSpec([None, *settings.shape], tf.uint8, INPUT)
        return tf.function(
            lambda pixels: predictor.forward(normalise(pixels, settings)), [spec], autograph=False
        )


def processor_seconds(function: Callable[[], object]) -> float:
    """Returns the least processor time of a call, since other work on the machine can only add to it."""
    times: list[float] = []
    while len(times) < _TIMED_RUNS or sum(times) < _TIMED_SECONDS:
        started = time.process_time()
        function()
        times.append(time.process_time() - started)
    return min(times)


def to_pixels(images: Any, settings: Preprocessing) -> np.ndarray:
    """Undoes `normalise`, exactly."""
    scaled = (np.asarray(images) * settings.std + settings.mean) * 255
    return np.rint(scaled).clip(0, 255).astype(np.uint8)


def file_type(name: str) -> type[ModelFile]:
    """Imports a format's libraries, which are optional."""
    return pkgutil.resolve_name(f"kerastrain.serving.formats.{FILE_FORMATS[name].implementation}")


def open_model_file(name: str, path: Path) -> Predictor:
    """Loads a file into its runtime. Its description lies beside it, and may correct the format's `name`."""
    description = Description.read(path.parent)
    name = description.signatures.get("export_format", name)
    require_extra(str(path), FILE_FORMATS[name].extra, FILE_FORMATS[name].modules[0])
    try:
        file = file_type(name)(path.read_bytes(), description.preprocessing)
        file.session  # noqa: B018 (it loads the file)
    except Exception as error:  # Each runtime has exceptions of its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{path} is damaged ({cause}). Export the run again.") from error
    return description.predictor(file.forward, path.parent)
