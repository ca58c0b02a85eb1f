"""What ONNX and LiteRT have in common: one file, from uint8 pixels to all that a predictor computes."""

import abc
import pkgutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from kerastrain.config.extras import require_extra
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import FILE_FORMATS
from kerastrain.errors import InputError
from kerastrain.inference.predictor import Arrays, Predictor
from kerastrain.pipeline.preprocess import normalise
from kerastrain.serving.description import Description

INPUT = "pixels"


class ModelFile(abc.ABC):
    """A model's bytes, and the runtime that runs them."""

    resizes: ClassVar[bool] = False  # whether it takes images of any size

    def __init__(self, content: bytes, settings: Preprocessing) -> None:
        self.content, self.settings = content, settings

    @classmethod
    @abc.abstractmethod
    def convert(cls, predictor: Predictor) -> Self:
        """Writes the predictor in this format's standard operators."""

    @abc.abstractmethod
    def quantized(self, predictor: Predictor, samples: Iterable[np.ndarray]) -> Self:
        """Returns this file, made from `predictor`, in int8. The samples are batches of typical pixels."""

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

    def forward(self, images: tf.Tensor) -> Arrays:
        """Acts as a `Predictor`'s `forward`, image by image, since int8 answers can depend on the batch."""
        rows = [self.run_fitted(pixels[None]) for pixels in to_pixels(images, self.settings)]
        return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}


def to_pixels(images: tf.Tensor, settings: Preprocessing) -> np.ndarray:
    """Undoes `normalise`, exactly."""
    scaled = (np.asarray(images) * settings.std + settings.mean) * 255
    return np.rint(scaled).clip(0, 255).astype(np.uint8)


def file_type(name: str) -> type[ModelFile]:
    """Imports a format's libraries, which are optional."""
    return pkgutil.resolve_name(f"kerastrain.serving.formats.{FILE_FORMATS[name].implementation}")


def from_pixels(predictor: Predictor) -> Any:
    """Returns the function that a file holds, for images of the network's size."""
    settings = predictor.preprocessing

    def function(pixels: tf.Tensor) -> Mapping[str, tf.Tensor]:
        return predictor.forward(normalise(pixels, settings))

    spec = tf.TensorSpec([None, *settings.shape], tf.uint8, INPUT)
    return tf.function(function, input_signature=[spec], autograph=False)


def open_model_file(name: str, path: Path) -> Predictor:
    """Loads a file of the format `name` into its runtime. Its description must lie beside it."""
    require_extra(str(path), name, *FILE_FORMATS[name].modules)
    description = Description.read(path.parent)
    try:
        file = file_type(name)(path.read_bytes(), description.preprocessing)
        file.run_fitted(np.zeros((1, *description.preprocessing.shape), np.uint8))
    except Exception as error:  # Each runtime has exceptions of its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{path} is damaged ({cause}). Export the run again.") from error
    return description.predictor(file.forward, path.parent)
