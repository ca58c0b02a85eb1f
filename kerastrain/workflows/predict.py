"""Classifies image files, a batch at a time."""

import contextlib
import io
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from kerastrain import storage
from kerastrain.config.evaluation import PredictConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.evaluation import answers
from kerastrain.evaluation.answers import Choice, Prediction
from kerastrain.evaluation.classifier import Classifier
from kerastrain.evaluation.inputs import input_files
from kerastrain.pipeline import tuning
from kerastrain.pipeline.preprocess import fit_to_input, normalise
from kerastrain.progress import progress
from kerastrain.records.images import decode, decode_pixels, image_format, read_image_file
from kerastrain.workflows.classifier import load_classifier

log = logging.getLogger(__name__)

_ERRORS_LOGGED = 5


@dataclass(frozen=True)
class Predictions:
    num_files: int
    num_errors: int
    output: Path | None
    rows: list[Prediction] = field(repr=False)  # empty when they went to `output`


def run(config: PredictConfig) -> Predictions:
    files = input_files(config.input)
    classifier = load_classifier(config.classifier)
    top_k = min(config.top_k, len(classifier.classes))
    batch_size = config.classifier.batch_size or classifier.batch_size
    rows: list[Prediction] = []
    errors = 0
    with _writer(config, top_k, rows) as write, progress("Predicting", len(files)) as advance:
        for prediction in classify(classifier, files, top_k, batch_size):
            write(prediction)
            errors += prediction.error is not None
            if prediction.error and config.output and errors <= _ERRORS_LOGGED:
                log.warning("%s: %s", prediction.filename, prediction.error)
            advance()
    return Predictions(len(files), errors, config.output, rows)


def classify(
    classifier: Classifier, files: Sequence[Path], top_k: int, batch_size: int
) -> Iterator[Prediction]:
    """One prediction for each file, in order."""
    load = _loader(classifier.preprocessing)
    with ThreadPoolExecutor(tuning.batch_workers()) as pool:
        upcoming = pool.map(load, files[:batch_size])
        for start in range(0, len(files), batch_size):
            loaded, end = list(upcoming), start + batch_size
            upcoming = pool.map(load, files[end : end + batch_size])  # decoded while the network runs
            images = [image for image in loaded if not isinstance(image, str)]
            choices = _choices(classifier, images, top_k)
            for path, image in zip(files[start:end], loaded, strict=True):
                if isinstance(image, str):
                    yield Prediction(str(path), error=image)
                else:
                    yield Prediction(str(path), next(choices))


def _choices(classifier: Classifier, images: list[np.ndarray], top_k: int) -> Iterator[tuple[Choice, ...]]:
    batch = normalise(tf.constant(np.stack(images)), classifier.preprocessing)
    values, labels = tf.math.top_k(classifier.log_probabilities(batch), top_k)
    for row, probabilities in zip(labels.numpy().tolist(), np.exp(values, dtype=float).tolist(), strict=True):
        yield tuple(map(Choice, (classifier.classes[label] for label in row), row, probabilities))


def _loader(settings: Preprocessing) -> Callable[[Path], np.ndarray | str]:
    """Returns a function from a path to its pixels at the network's size, or to what is wrong with it."""
    fit = tf.function(lambda pixels: fit_to_input(pixels, settings), autograph=False)
    by_channels = {
        channels: fit.get_concrete_function(tf.TensorSpec((None, None, channels), tf.uint8))
        for channels in (1, 3)
    }

    def load(path: Path) -> np.ndarray | str:
        try:
            pixels = _pixels(read_image_file(path))
        except ValueError as error:  # an InputError, or a name that no file can have
            return str(error)
        return by_channels[pixels.shape[-1]](tf.constant(pixels)).numpy()

    return load


def _pixels(content: bytes) -> np.ndarray:
    pixels = decode_pixels(content)
    # Shards keep a CMYK JPEG's bytes, and TensorFlow rounds its colours one level apart from Pillow.
    cmyk = image_format(content) == "JPEG" and Image.open(io.BytesIO(content)).mode == "CMYK"
    if cmyk and decode(content, preview_side=1).portable:
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            return tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE").numpy()
    return pixels


@contextlib.contextmanager
def _writer(config: PredictConfig, top_k: int, rows: list[Prediction]) -> Iterator[answers.Write]:
    if config.output is None:
        yield rows.append
        return
    with storage.publishing(config.output) as partial:
        with answers.writing(partial, top_k) as write:
            yield write
        config.require_free_output()  # Something else may have made it meanwhile.
