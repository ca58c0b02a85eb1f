"""Writes a backbone's features of some image files, through the cache that training uses."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain import storage
from kerastrain.config.evaluation import EmbedConfig
from kerastrain.config.model import DEFAULT_WEIGHTS, ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.evaluation.inputs import input_files
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.images import ImageLike, read_batches
from kerastrain.inference.predictor import Predictor
from kerastrain.models.build import build_network
from kerastrain.models.network import Network
from kerastrain.models.precision import on_cpu
from kerastrain.models.pretrained import describe_pretrained, load_pretrained
from kerastrain.pipeline.preprocess import normalise
from kerastrain.records.example import content_digest
from kerastrain.records.images import FULL_RANGE, Range, content_or_fault, read_image_file
from kerastrain.runs.folder import RunFolder
from kerastrain.selection.settings import fastest_precision
from kerastrain.storage import Location

log = logging.getLogger(__name__)

_ERRORS_LOGGED = 5


@dataclass(frozen=True)
class Embeddings:
    filenames: np.ndarray = field(repr=False)
    embeddings: np.ndarray = field(repr=False)  # float32, a row for each file name
    errors: dict[str, str]  # why each of the other files could not be read
    output: Path | None


def run(config: EmbedConfig, model: Any = None, *, exact: bool = True) -> Embeddings:
    """Unless `exact`, published weights compute at training's precision, which then finds them cached."""
    files = input_files(config.input)
    if config.run_dir is None:
        embedder, pixel_range, basic_dicom = _of_weights(config, exact), FULL_RANGE, False
    else:
        folder = RunFolder(config.run_dir)
        predictor, architecture = Predictor.of_run(folder, model=model), folder.read_record().config.model
        assert isinstance(predictor.model, Network)
        embedder = Embedder(predictor.model, architecture, predictor.preprocessing)
        pixel_range, basic_dicom = predictor.pixel_range, predictor.basic_dicom
    result = Embeddings(*_of_files(embedder, files, pixel_range, basic_dicom), config.output)
    for name, reason in list(result.errors.items())[:_ERRORS_LOGGED]:
        log.warning("Leaving out %s: %s.", name, reason)
    if not len(result.filenames):
        raise InputError("--input: no file could be read as an image. Name image files or folders of them.")
    if config.output is not None:
        with storage.publishing(config.output) as partial, partial.open("wb") as file:
            np.savez(file, filenames=result.filenames, embeddings=result.embeddings)
            config.require_free_output()  # Something else may have made it meanwhile.
    return result


def _of_weights(config: EmbedConfig, exact: bool) -> Embedder:
    source = config.pretrained or DEFAULT_WEIGHTS
    if RunFolder(Location.of(source)).holds_run():
        raise InputError(f"--pretrained={source} is a run. Give it as --run_dir.")
    brought = describe_pretrained(source).settings
    if "model" not in brought:
        raise InputError(
            f"--pretrained={source} does not say which network it is for. Train with it and --model, and "
            "give that run as --run_dir."
        )
    settings = brought | {"resize": "squash", "crop_fraction": 1.0}
    settings |= {"image_size": config.image_size} if config.image_size else {}
    architecture, preprocessing = ModelConfig.pick(settings), Preprocessing.pick(settings)
    policy = "float32" if exact else fastest_precision(architecture, preprocessing, gpu=not on_cpu())
    network = build_network(architecture, preprocessing.shape, 2, policy)
    load_pretrained(network, source)
    return Embedder(network, architecture, preprocessing)


def _of_files(
    embedder: Embedder, files: Sequence[Path], pixel_range: Range, basic_dicom: bool
) -> tuple[np.ndarray, np.ndarray, dict[str, str]]:
    errors: dict[str, str] = {}
    digests: dict[Path, int] = {}
    # These change a file's pixels.
    salt = b"" if pixel_range == FULL_RANGE and not basic_dicom else repr((pixel_range, basic_dicom)).encode()
    for path in files:
        try:
            digests[path] = content_digest(read_image_file(path) + salt)
        except ValueError as error:
            errors[f"{path}"] = str(error)
    found = [path for path in files if path in digests]
    features, faults = embedder.of_digests(
        np.array([digests[path] for path in found], np.uint64),
        lambda positions: [content_or_fault(found[at]) for at in positions],
        functools.partial(_decoded, embedder.preprocessing, pixel_range, basic_dicom),
    )
    errors |= {f"{found[at]}": why for at, why in faults.items()}
    kept = ~np.isnan(features[:, 0])
    return (
        np.array([f"{path}" for path in found], str)[kept],
        features if kept.all() else features[kept],
        errors,
    )


def _decoded(
    settings: Preprocessing, pixel_range: Range, basic_dicom: bool, images: Sequence[ImageLike]
) -> dict[str, Any]:
    (batch,) = read_batches(images, settings, pixel_range, len(images), basic_dicom=basic_dicom)
    readable = [image for image in batch if not isinstance(image, str)]
    faults = [image if isinstance(image, str) else "" for image in batch]
    return {"images": normalise(np.stack(readable), settings) if readable else (), "faults": faults}
